"""The conjugate sampler's blocks against importance sampling from the prior, with optimism."""

import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl import results
from mops_ppl.posterior import hope
from mops_ppl.samplers.conjugate.ladder import Ladder, Move
from tests.oracles import COLUMNS, dirichlet_rows
from tests.samplers import small_case
from tests.samplers.small_case import (
    SIZE,
    A,
    S,
    default_z,
    log_weights,
    posterior_of,
    told_agent,
    worst_z,
)

pytestmark = pytest.mark.filterwarnings("error::mops_ppl.SamplingWarning")


@pytest.mark.parametrize("eta_prime", [1.0, 0.7])
def test_the_default_prior(eta_prime):
    agent, posterior = posterior_of(draws=4000, eta_prime=eta_prime)
    assert agent.sampler.name == "conjugate"
    assert default_z(posterior, eta_prime) < 4.5
    assert default_z(posterior, eta_prime / 3) > 6, "the check must have power"


def test_the_default_prior_with_the_hope_potential(monkeypatch):
    monkeypatch.setattr(hope, "HOLD", 3.0)  # a firmer hold leaves importance sampling too few draws
    agent = told_agent()
    target, rng = agent.posterior.target._replace(hope=3.0), np.random.default_rng(0)
    posterior = results.sample_posterior(agent.sampler, target, 3000, 2, rng)["posterior"]
    units = target.calibration()[:2]
    assert default_z(posterior, units=units, hope=3.0, hold=3.0) < 4.5
    assert default_z(posterior, units=units, hope=0.0) > 6, "the check must have power"
    assert default_z(posterior, units=units, hope=3.0) > 6, "the check must see the hold"


def test_the_model_has_the_hope_potential():
    agent = mops.MOPS(mops.Tabular(S, A, 3), seed=0)
    point = {"R_weights": np.array([0.3, 0.7]), "R_outlier_centre": 0.1, "R_outlier_spread": 0.3}
    found = agent.model["hope"].eval(
        {agent.model[n]: x for n, x in point.items()}, mode="FAST_COMPILE"
    )
    assert found == pytest.approx(agent.posterior.hope * small_case.log_hope(point, hope.HOLD))


@pytest.mark.parametrize("eta_prime", [1.0, 0.7])
def test_the_default_prior_without_optimism(monkeypatch, eta_prime):
    monkeypatch.setattr(small_case, "OPTIMISM", 0.0)
    assert default_z(posterior_of(draws=3000, eta_prime=eta_prime)[1], eta_prime) < 4.5


@pytest.mark.parametrize("move", [Move(0.3, 0.0, False), Move(1.0, 3.0, False)])
def test_small_moves_keep_the_posterior(monkeypatch, move):
    def sweep(self, target, tilt, hyper_share):
        self._move(0, Move(1.0, 0.0, True), target)
        for _ in range(10):
            self._move(0, move, target)

    monkeypatch.setattr(Ladder, "sweep", sweep)
    with warnings.catch_warnings(action="ignore", category=mops.SamplingWarning):
        assert default_z(posterior_of(draws=500)[1]) < 4.5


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


def test_stored_terms_equal_the_models_with_rewards_that_follow_the_next_state():
    env = gym.make("FrozenLake-v1", desc=["SFH", "FFG"], max_episode_steps=8)
    agent = mops.MOPS(mops.Tabular.from_env(env), seed=0)
    mops.run(agent, env, 150, progressbar=False, record=False)
    draw, model = agent.next_draw(0), agent.model
    variables = draw.variables()
    assert np.ptp(variables["R_ending"]) > 0.3
    given = {model[name]: variables[name] for name in ("P", "R_standard")}
    for name, found in (draw.scores() | {"R": variables["R"]}).items():
        exact = model[name].eval(given, mode="FAST_COMPILE", on_unused_input="ignore")
        np.testing.assert_allclose(found, exact, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(("spread", "concentration"), [(1, 0.5), (30, 0.5), (1, 30), (30, 30)])
def test_sparse_draws_on_two_levels_have_the_moments_of_dense_ones(spread, concentration):
    model_class = mops.Tabular(60, 2, 1, rewards=np.zeros((60, 2)))
    with pm.Model() as prior:
        shared = pm.Dirichlet("shared", np.full((60, 60), spread / 60))
        pm.Dirichlet("P", concentration * shared[:, None], shape=(60, 2, 60))
    agent = mops.MOPS(model_class, prior, sampler="conjugate", optimism=0, seed=0)
    P = agent.sample_posterior(150, 1)["posterior"]["P"].values.reshape(-1, 2, 60)
    across = (1 + spread / 60) / (1 + spread)
    within = (1 + concentration * across) / (1 + concentration)
    for products, exact in (
        (P[:, 0] * P[:, 1], across),
        (P[:, 0] ** 2, within),
        (P[:, 0, :1], 1 / 60),
    ):
        assert abs(products.sum(axis=1).mean() - exact) < 4 * stats.sem(products.sum(axis=1))


def test_an_edited_copy_of_the_default_keeps_the_compiled_blocks():
    river = mops.Tabular(6, 2, 20)
    with pm.Model(coords=river.coords) as prior:
        neighbours = np.eye(6, k=1) + np.eye(6, k=-1)
        usual = 0.1 + pm.HalfNormal("near", 3) * neighbours
        shared = pm.Dirichlet("shared", usual, dims=("state", "next_state"))
        pm.Dirichlet("P", pm.Gamma("alike", 2, 1) * shared[:, None], dims=river.dims["P"])
        parts = [pm.Normal.dist(-0.5, pm.HalfCauchy("small", 0.1)), pm.Normal.dist(0, 1)]
        pm.Mixture("R_standard", [0.8, 0.2], parts, dims=river.dims["R"])
    agent = mops.MOPS(river, prior, optimism=0, seed=0)
    assert agent.sampler.reason == (
        "P is Dirichlet around each state's 'shared'; R is a mixture of normals"
    )
    posterior = agent.sample_posterior(2000, 1)["posterior"]
    laws = {
        "near": stats.halfnorm(0, 3),
        "alike": stats.gamma(2),
        "small": stats.halfcauchy(0, 0.1),
    }
    for name, law in laws.items():
        assert stats.kstest(posterior[name].values[0, ::10], law.cdf).pvalue > 0.001


def test_log_prior_has_every_factor_of_the_default():
    agent = told_agent()
    factors = agent.sample_posterior(400, 2, optimism=False, log_prior=True)["log_prior"]
    assert set(factors.data_vars) == {variable.name for variable in agent.model.free_RVs}
    assert all(np.isfinite(factor).all() for factor in factors.data_vars.values())
