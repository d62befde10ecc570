"""The default prior's PyMC form is the distribution that its module describes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import digamma

import mops_ppl as mops
from mops_ppl.classes.tabular_prior import CONCENTRATION, _log_gamma, spread_prior
from tests.oracles import dirichlet_rows
from tests.samplers.small_case import LOG, A, H, S

INTERPRETED = {"mode": "FAST_COMPILE"}
GRID, STEP = np.linspace(-4, 14, 901, retstep=True)


def on_grid(z, shape, seen, *pin):
    """Return the density and log g at each row of z."""
    with pm.Model() as model:
        seen = pt.as_tensor(np.full(z.shape, seen))
        log_g = _log_gamma("z", np.array(shape), seen, *(np.full((len(z), 1), x) for x in pin))
    logp = pm.logp(model["z"], z).sum(axis=-1).eval(**INTERPRETED)
    return np.exp(logp), log_g.eval({model["z"]: z}, **INTERPRETED)


@pytest.mark.parametrize("seen", [0.0, 3.0])
@pytest.mark.parametrize("shape", [0.5, 7.0])
def test_the_coordinates_give_a_gamma(shape, seen):
    z = np.linspace(-8, 6, 1401)[:, None]
    density, log_g = on_grid(z, shape, seen)
    assert density.sum() * 0.01 == pytest.approx(1)
    assert density @ log_g[:, 0] * 0.01 == pytest.approx(digamma(shape))


@pytest.mark.parametrize(("shape", "pin"), [((0.05, 2.0), 0.0), ((0.3, 0.7), 5.0)])
def test_a_pin_leaves_the_dirichlet_alone(shape, pin):
    z = np.stack(np.meshgrid(GRID, GRID), axis=-1).reshape(-1, 2)
    with np.errstate(over="ignore"):
        density, log_g = on_grid(z, shape, 0.0, pin)
    log_share = log_g - np.logaddexp(*log_g.T)[:, None]
    assert density.sum() * STEP**2 == pytest.approx(1, rel=1e-4)
    exact = digamma(shape) - digamma(sum(shape))
    np.testing.assert_allclose(density @ log_share * STEP**2, exact, rtol=1e-4)


def described(size):
    rng = np.random.default_rng(0)
    concentration = CONCENTRATION[1] / rng.gamma(CONCENTRATION[0], size=(size, 1, 1, 1))
    least, extra, sd = spread_prior((S, A, S), known_rewards=False)
    spread = rng.lognormal(np.log(least + extra / concentration), sd)
    alpha = rng.gamma(spread / S, concentration / spread, (size, S, 1, S)).clip(1e-200)
    return dirichlet_rows(rng, np.broadcast_to(alpha, (size, S, A, S)))


@pytest.mark.parametrize("where", ["in a posterior", "in a model of one's own"])
def test_prior_draws_do_not_depend_on_the_data(where):
    agent = mops.MOPS(mops.Tabular(S, A, H), seed=0)
    agent.tell(LOG)
    with pm.Model(coords=agent.model_class.coords):
        P = agent.model["P"] if where == "in a posterior" else agent.model_class.default_prior("P")
    ours, exact = pm.draw(P, 1500, random_seed=0, **INTERPRETED), described(30_000)
    np.testing.assert_allclose(ours.sum(axis=-1), 1)
    seen = LOG.loc[0, "state"], LOG.loc[0, "action"], LOG.loc[0, "next_state"]
    for read in (lambda P: P[:, *seen], lambda P: (P[:, 0, 0] * P[:, 0, 1]).sum(axis=-1)):
        assert stats.ks_2samp(read(ours).round(6), read(exact).round(6)).pvalue > 0.001
