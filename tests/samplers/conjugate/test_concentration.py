"""The default hierarchy on a problem wide enough for sparse draws, with the rows integrated out."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

import mops_ppl as mops
from mops_ppl.classes import tabular_prior
from tests.oracles import dirichlet_rows, z_score

S, A, SIZE = 60, 3, 200_000
# From state 0 the three actions go to states 1 and 2 alike. From state 1 they differ.
COUNTS = np.array([[[20, 12], [18, 15], [25, 11]], [[9, 0], [0, 14], [6, 1]]])


def told(counts):
    state, action, column = np.repeat(np.indices(counts.shape).reshape(3, -1), counts.ravel(), 1)
    agent = mops.MOPS(mops.Tabular(S, A, 1), optimism=0, seed=0)
    rows = {"state": state, "action": action, "reward": 0.0, "next_state": 1 + column}
    agent.tell({"episode": np.arange(len(state)), "step": 0, **rows})
    return agent


def reference(counts):
    """Weighted draws of the concentration, and of the mean of P[0, 0, 1] and P[1, 0, 2]."""
    rng, (shape, scale) = np.random.default_rng(0), tabular_prior.CONCENTRATION
    concentration = scale / rng.gamma(shape, size=(SIZE, 1, 1))
    least, extra, sd = tabular_prior.spread_prior((S, A, S), known_rewards=False)
    spread = rng.lognormal(np.log(least + extra / concentration), sd)
    pull, rate = spread / S, spread / concentration
    # The two seen columns are proposed with one more unit of shape, and weighted back.
    seen = rng.gamma(pull + 1, size=(SIZE, 2, 2)) / rate
    total = seen.sum(axis=-1, keepdims=True) + rng.gamma(pull * (S - 2), size=(SIZE, 2, 1)) / rate
    weights = np.log(pull / (rate * seen)).sum(axis=(1, 2))
    weights += (gammaln(total) - gammaln(total + counts.sum(axis=-1))).sum(axis=(1, 2))
    weights += (gammaln(seen[:, :, None] + counts) - gammaln(seen[:, :, None])).sum(axis=(1, 2, 3))
    means = (seen + counts[:, 0]) / (total + counts[:, 0].sum(axis=-1, keepdims=True))
    return weights, np.log(concentration.ravel()), means[:, 0, 0], means[:, 1, 1]


@pytest.fixture(scope="module")
def posterior():
    return told(COUNTS).sample_posterior(1200, 2)["posterior"]


def worst_z(posterior, counts):
    weights, *exact = reference(counts)
    P = posterior["P"].values
    drawn = np.log(posterior["P_concentration"].values), P[..., 0, 0, 1], P[..., 1, 0, 2]
    return max(z_score(x, y, weights) for x, y in zip(drawn, exact, strict=True))


def test_the_sizes_of_alpha_match_importance_sampling(posterior):
    assert worst_z(posterior, COUNTS) < 4


def test_the_check_sees_a_posterior_that_shares_too_much(posterior):
    alike = COUNTS.copy()
    alike[1, 1:] = [[7, 7], [4, 3]]
    assert worst_z(posterior, alike) > 8


def test_unvisited_states_have_the_priors_rows(posterior):
    """Their alpha is small or large by chance, so both ways of drawing the rest are taken."""
    rng, P = np.random.default_rng(1), posterior["P"].values[0, ::4, 2:]
    size, spread = (
        posterior[name].values[0, ::4, None, None, None] for name in ("P_concentration", "P_spread")
    )
    shares = dirichlet_rows(rng, np.broadcast_to(spread / S, (*P.shape[:2], 1, S)))
    alpha = shares * rng.gamma(spread, size / spread, (*P.shape[:2], 1, 1))
    exact = dirichlet_rows(rng, np.broadcast_to(alpha.clip(1e-250), P.shape) + 1e-250 * shares)

    def overlap(rows):
        return (rows[:, :, 0] * rows[:, :, 1]).sum(axis=-1).ravel().round(6)

    np.testing.assert_allclose(P.sum(axis=-1), 1)
    assert stats.ks_2samp(overlap(P), overlap(exact)).pvalue > 0.001
