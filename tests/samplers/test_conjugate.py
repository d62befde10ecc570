"""The conjugate sampler's blocks against importance sampling from the prior, with optimism."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl.classes import tabular_prior
from mops_ppl.samplers.conjugate.ladder import Ladder, Move
from tests.oracles import COLUMNS, dirichlet_rows, play_at_random, start_values, z_score

S, A, H, SIZE = 4, 2, 3, 300_000
TRUE_P = np.eye(S)[[[0, 1], [0, 2], [1, 3], [3, 3]]] * 0.8 + 0.05
LOG = play_at_random(TRUE_P, np.full((S, A), 0.4), H, episodes=2, seed=3)
LOG["reward"] = [0.0, 0.3, 0.0, 0.1, 1.0, 0.0]
OPTIMISM = 0.75
pytestmark = pytest.mark.filterwarnings("error::mops_ppl.SamplingWarning")


def log_weights(P, R, eta, eta_prime, learned_eta):
    """The three terms of the density, written out row by row. Returns them and V(0)."""
    eta = np.broadcast_to(np.reshape(eta, np.shape(eta) + (1,) * (3 - np.ndim(eta))), R.shape)
    value = start_values(P, R, H)
    total = OPTIMISM * 2 * value
    for _, _, s, a, r, following in LOG[COLUMNS].itertuples(index=False):
        total += -eta[:, s, a] * (R[:, s, a] - r) ** 2 + learned_eta * np.log(eta[:, s, a]) / 2
        with np.errstate(divide="ignore"):
            total += eta_prime * np.log(P[:, s, a, following])
    return total, value


def default_transitions(rng):
    shape, scale = tabular_prior.CONCENTRATION
    concentration = scale / rng.gamma(shape, size=(SIZE, 1, 1, 1))
    spread = rng.lognormal(*tabular_prior.SPREAD, size=(SIZE, 1, 1, 1))
    alpha = rng.gamma(spread / S, concentration / spread, (SIZE, S, 1, S)).clip(1e-200)
    P = dirichlet_rows(rng, np.broadcast_to(alpha, (SIZE, S, A, S)))
    return P, {"P_concentration": concentration.ravel(), "P_spread": spread.ravel()}


def default_rewards(rng):
    t = tabular_prior
    uniform = rng.beta(t.UNIFORM_WEIGHT, t.LUMPS_WEIGHT, (SIZE, 1, 1))
    top = rng.beta(t.TOP_WEIGHT, t.OTHER_WEIGHT, (SIZE, 1, 1))
    lump = np.abs(rng.normal(0, t.LUMP_WIDTH, (SIZE, S, A)))
    lump = np.where(rng.random(lump.shape) < top, 1 - lump, lump)
    return np.where(rng.random(lump.shape) < uniform, rng.random(lump.shape), lump), uniform.ravel()


def default_precisions(rng):
    index, floor = tabular_prior.ETA_RATE
    rate = floor * (1 + rng.pareto(index, SIZE))
    return rng.gamma(tabular_prior.ETA_SHAPE, 1 / rate[:, None, None], (SIZE, S, A)), rate


def posterior_of(prior=None, draws=1500, **settings):
    agent = mops.MOPS(mops.Tabular(S, A, H), prior, optimism=OPTIMISM, seed=0, **settings)
    agent.tell(LOG)
    return agent, agent.sample_posterior(draws, 2)["posterior"]


def worst_z(posterior, weights, **reference):
    """The largest z-score over `value`, each entry of each table, and the logs of the scalars."""
    scores = []
    for name, values in reference.items():
        draws = posterior[name].values
        if name != "value" and values.ndim == 1:
            draws, values = np.log(draws), np.log(values)
        for index in np.ndindex(values.shape[1:]):
            scores.append(z_score(draws[..., *index], values[..., *index], weights))
    return max(scores)


@pytest.fixture(scope="module")
def default_draws():
    rng = np.random.default_rng(0)
    (P, hyper), (R, _), (eta, rate) = (
        draw(rng) for draw in (default_transitions, default_rewards, default_precisions)
    )
    return {"P": P, "R": R, "eta": eta, "eta_rate": rate, **hyper}


def default_z(posterior, draws, eta_prime=1.0):
    weights, value = log_weights(draws["P"], draws["R"], draws["eta"], eta_prime, True)
    return worst_z(posterior, weights, value=value, **draws)


@pytest.mark.parametrize("eta_prime", [1.0, 0.7])
def test_the_default_prior(default_draws, eta_prime):
    agent, posterior = posterior_of(eta_prime=eta_prime)
    assert agent.sampler.name == "conjugate"
    assert default_z(posterior, default_draws, eta_prime) < 4.5
    assert default_z(posterior, default_draws, eta_prime / 3) > 6, "the check must have power"


@pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")
def test_nuts_agrees_on_the_default_prior(default_draws):
    _, posterior = posterior_of(sampler="nuts", draws=1000)
    assert default_z(posterior, default_draws) < 4.5


@pytest.mark.parametrize("move", [Move(0.3, 0.0, False), Move(1.0, 3.0, False)])
def test_small_moves_keep_the_posterior(default_draws, monkeypatch, move):
    def sweep(self, target, tilt, hyper_share):
        self._move(0, Move(1.0, 0.0, True), target)
        for _ in range(10):
            self._move(0, move, target)

    monkeypatch.setattr(Ladder, "sweep", sweep)
    assert default_z(posterior_of()[1], default_draws) < 4.5


REWARD_PRIORS = {
    "uniform": (lambda: pm.Uniform("R", 0.2, 0.9, shape=(S, A)), stats.uniform(0.2, 0.7)),
    "beta": (lambda: pm.Beta("R", 0.5, 2, shape=(S, A)), stats.beta(0.5, 2)),
    "normal": (lambda: pm.Normal("R", 0.5, 0.3, shape=(S, A)), stats.norm(0.5, 0.3)),
    "truncated": (
        lambda: pm.TruncatedNormal("R", 1, 0.5, lower=0, upper=1, shape=(S, A)),
        stats.truncnorm(-2, 0, 1, 0.5),
    ),
}


@pytest.mark.parametrize("name", REWARD_PRIORS)
def test_a_users_dirichlet_with_each_reward_prior(name):
    rng, (add_rewards, law) = np.random.default_rng(1), REWARD_PRIORS[name]
    alpha = np.array([0.3, 0.6, 1.0, 2.0])
    with pm.Model() as prior:
        pm.Dirichlet("P", alpha, shape=(S, A, S))
        add_rewards()
        pm.Gamma("eta", 3, 2)
    agent, posterior = posterior_of(prior)
    P, R = rng.dirichlet(alpha, (SIZE, S, A)), law.rvs((SIZE, S, A), rng)
    eta = rng.gamma(3, 1 / 2, SIZE)
    weights, value = log_weights(P, R, eta, 1.0, True)
    assert agent.sampler.name == "conjugate"
    assert "NUTS" not in agent.sampler.reason
    assert worst_z(posterior, weights, value=value, P=P, R=R, eta=eta) < 4.5


@pytest.mark.parametrize("eta_prime", [1.0, 1.6])
def test_a_hyperprior_on_the_concentration_stays_conjugate(eta_prime):
    rng = np.random.default_rng(2)
    with pm.Model() as prior:
        c = pm.LogNormal("c", 0, 1)
        pm.Deterministic("twice", 2 * c)
        pm.Dirichlet("P", c / S * np.ones((S, A, S)))
        pm.Uniform("R", shape=(S, A))
    agent, posterior = posterior_of(prior, eta=2, eta_prime=eta_prime)
    c, R = rng.lognormal(0, 1, SIZE), rng.random((SIZE, S, A))
    P = dirichlet_rows(rng, c[:, None, None, None] / S * np.ones((S, A, S)))
    weights, value = log_weights(P, R, 2.0, eta_prime, False)
    assert agent.sampler.name == "conjugate"
    assert worst_z(posterior, weights, value=value, P=P, c=c, twice=2 * c) < 4.5


def test_a_potential_on_rewards_is_honoured_and_keeps_transitions_fast():
    rng = np.random.default_rng(3)
    with pm.Model() as prior:
        pm.Dirichlet("P", np.ones((S, A, S)))
        R = pm.Uniform("R", shape=(S, A))
        pm.Potential("small", -3 * R.sum())
    agent, posterior = posterior_of(prior, draws=600, eta=2)
    P, R = rng.dirichlet(np.ones(S), (SIZE, S, A)), stats.truncexpon(3, scale=1 / 3)
    R = R.rvs((SIZE, S, A), rng)
    weights, value = log_weights(P, R, 2.0, 1.0, False)
    assert agent.sampler.name == "conjugate"
    assert worst_z(posterior, weights, value=value, P=P, R=R) < 4.5
    assert agent.ask(0).value > 0


def dirichlet_agent(n_states, concentration, **settings):
    model_class = mops.Tabular(n_states, 1, 1, rewards=np.zeros((n_states, 1)))
    with pm.Model() as prior:
        pm.Dirichlet("P", np.full((n_states, 1, n_states), concentration))
    return mops.MOPS(model_class, prior, optimism=0, seed=0, **settings)


@pytest.mark.parametrize("at_once", [True, False])
def test_tempered_counts_give_the_closed_form(at_once):
    agent = dirichlet_agent(3, 1.0, eta_prime=0.5)
    log = pd.DataFrame([(i, 0, 0, 0, 0.0, s) for i, s in enumerate([0, 0, 0, 1])], columns=COLUMNS)
    for table in [log] if at_once else [log[i : i + 1] for i in range(4)]:
        agent.ask(0)
        agent.tell(table)
    row = agent.sample_posterior(4000, 2)["posterior"]["P"][:, :, 0, 0]
    np.testing.assert_allclose(row.mean(["chain", "draw"]), [0.5, 0.3, 0.2], atol=0.01)


def test_small_concentrations_neither_underflow_nor_flatten():
    P = dirichlet_agent(16, 0.01).sample_posterior(1000, 1)["posterior"]["P"].values
    assert P.max(axis=-1).mean() == pytest.approx(0.909, abs=0.004)
    P = dirichlet_agent(16, 0.001).sample_posterior(1000, 1)["posterior"]["P"].values
    np.testing.assert_allclose(P.sum(axis=-1), 1)


def test_stick_breaking_rows_are_dirichlet():
    agent = dirichlet_agent(100, 0.02)
    agent.tell([dict(zip(COLUMNS, (0, 0, 0, 0, 0.0, 7), strict=True))])
    P = agent.sample_posterior(300, 1)["posterior"]["P"].values[0, :, :, 0]
    exact = dirichlet_rows(np.random.default_rng(0), np.full((30_000, 100), 0.02))
    assert (P == 0).any(), "the sparse path was not taken"
    np.testing.assert_allclose(P.sum(axis=-1), 1)
    assert stats.ks_2samp(P[:, 1:].max(axis=-1).ravel(), exact.max(axis=-1)).pvalue > 0.001
    assert stats.kstest(P[:, 0, 7], stats.beta(1.02, 1.98).cdf).pvalue > 0.001


def test_stored_terms_equal_the_models_potentials():
    with pm.Model() as prior:
        pm.Dirichlet("P", np.ones((S, A, S)))
        pm.Uniform("R", shape=(S, A))
        pm.Gamma("eta", 3, 2, shape=(S, A))
    agent, _ = posterior_of(prior, draws=5, eta_prime=0.5)
    chain = agent.sampler.chain(np.random.default_rng(0))
    draw, model = chain.draw(agent.posterior.target), agent.model
    given = {model[name]: values for name, values in draw.variables().items()}
    for name, score in draw.scores().items():
        exact = model[name].eval(given, mode="FAST_COMPILE", on_unused_input="ignore")
        assert score == pytest.approx(exact, rel=1e-10)
