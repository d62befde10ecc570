"""The quantities that are measured on tables, against hand results and the paper's inequalities."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl import theory
from mops_ppl.generators import GENERATORS

NAMES = ["q", "uniform", "two-sample", "design"]
seeds = st.integers(0, 10**6)
quick = settings(derandomize=True, deadline=None, max_examples=25)


def random_class(seed, models=5, states=3, actions=2, horizon=3, scale=1.0):
    """Returns are in [0, scale]. Odd seeds give tables that differ by step."""
    rng = np.random.default_rng(seed)
    shape = (models, *[horizon] * (seed % 2), states, actions)
    P = rng.dirichlet(np.full(states, 0.5), shape)
    R = scale * rng.random(shape) / horizon
    return mops.Finite(P, R, horizon, rng.dirichlet(np.ones(models)), return_range=(0, scale))


def bandit(means, weights=None):
    means = np.array(means)[:, None]
    return mops.Finite(np.ones((*means.shape, 1)), means, 1, weights)


def tables(models, index):
    return theory.Tables.from_dense(models.P[index], models.R[index])


def test_decoupling_of_a_bandit_by_hand():
    # Only the second model errs: by 0.4, on the arm that it alone pulls.
    arms = bandit([[0.5, 0.4], [0.5, 0.8]], [0.75, 0.25])
    error, loss = 0.25 * 0.4, 0.25 * 0.4**2
    expected = {
        "q": error**2 / (loss / 4),
        "uniform": error**2 / (loss / 2),
        "design": error**2 / (loss / 2),
        "two-sample": error**4 / (loss / 4),
    }
    for name, dc in expected.items():
        assert theory.decoupling(arms, 0, name)["dc"] == pytest.approx(dc, rel=1e-3)
    assert theory.decoupling(arms, 0, epsilon=0.05)["dc"] == pytest.approx(0.25)
    assert theory.decoupling(arms, 0, weights=[1, 0])["dc"] == 0
    assert theory.decoupling(arms, 1)["dc"] == 0  # no model overestimates its own arm


def test_a_generator_that_never_looks_has_no_finite_coefficient():
    def first_arm(turn):
        return turn.policy(turn.draw(), lambda state: (np.array([0]), np.ones(1)))

    found = theory.decoupling(bandit([[0.5, 0.4], [0.5, 0.8]]), 0, first_arm, draws=3)
    assert found["dc"] == math.inf
    assert "generator" in found.attrs["approximation"]


@pytest.mark.parametrize("name", NAMES[:3])
def test_the_exact_loss_matches_calls_of_the_real_generator(name):
    models = random_class(1)
    exact = theory.decoupling(models, 0, name, contexts=[1])
    simulated = theory.decoupling(
        models, 0, lambda turn: GENERATORS[name](turn), contexts=[1], draws=1500
    )
    np.testing.assert_allclose(simulated["loss"], exact["loss"], rtol=0.04)
    assert not exact.attrs["approximation"]


@quick
@given(seeds)
def test_lemma_1(seed):
    models = random_class(seed)
    splits = [theory.regret_split(tables(models, m), tables(models, 0), 3, 2) for m in range(5)]
    regret, gap = (models.weights @ [split[i] for split in splits] for i in (0, 2))
    errors = theory.decoupling(models, 0)["bellman_error"].sel(context=2)
    assert abs(regret - (errors.sum() - gap)) < 1e-12


@quick
@given(seeds, st.sampled_from(NAMES), st.sampled_from([0, 0.01, 0.05]))
def test_propositions_3_to_6(seed, name, epsilon):
    models = random_class(seed)
    # A truth that pays little makes every model overestimate, which is the hard case.
    truth = models.P[0], 0.2 * models.R[0]
    bound, alpha = theory.occupancy_bound(models, truth, name, epsilon=epsilon, contexts=[0])
    found = theory.decoupling(models, truth, name, epsilon=epsilon, contexts=[0])
    assert found.attrs["alpha"] == alpha
    assert 0 < found["dc"] <= bound <= theory.decoupling_bound(name, models.dimensions())[0] + 1e-9


def test_proposition_3_is_tight_within_its_factor_of_two():
    arms, truth = bandit(np.eye(6)), (np.ones((1, 6, 1)), np.zeros((1, 6)))
    assert theory.decoupling(arms, truth, "uniform")["dc"] == pytest.approx(6)
    assert theory.occupancy_bound(arms, truth, "uniform") == (12, 0.5)


def test_proposition_7_a_mixture_decouples_by_its_kernels_not_its_states():
    rng = np.random.default_rng(0)
    kernels, theta = rng.dirichlet(np.full(12, 0.1), (2, 12, 3)), rng.dirichlet([1, 1], 30)
    R = np.broadcast_to(rng.random((12, 3)) / 4, (30, 12, 3))
    models = mops.Finite(np.tensordot(theta, kernels, 1), R, 4)
    worst = max(theory.decoupling(models, truth, "q")["dc"] for truth in range(5))
    assert 0 < worst <= theory.decoupling_bound("q", (12, 3, 2))[0]


@quick
@given(seeds, st.floats(0, 0.5))
def test_the_one_step_inequality(seed, gamma):
    # Bernoulli rewards, one context, and every outcome of one round summed exactly.
    models, eta = random_class(2 * seed), 1 / 6
    P, R, p = models.P, models.R, models.weights
    values = np.array([models.plan({"model_index": m}, 0).value for m in range(5)])
    gap = values - values[0]
    loss = p @ np.reshape(
        [theory.hellinger_loss(tables(models, m), tables(models, 0)) for m in range(5)], (5, -1)
    )
    for pair, (s, a) in enumerate(np.ndindex(3, 2)):
        left = 0.0
        for r, following in itertools.product((0, 1), range(3)):
            L = -eta * (R[:, s, a] - r) ** 2 + eta * np.log(P[:, s, a, following])
            chance = P[0, s, a, following] * (R[0, s, a] if r else 1 - R[0, s, a])
            left += chance * np.log(p @ np.exp(gamma * gap + L - L[0]))
        assert left <= gamma * p @ gap - 0.3 * eta * loss[pair] + 3 / 8 * gamma**2


@quick
@given(seeds, st.floats(0.01, 100))
def test_reward_units_do_not_matter(seed, scale):
    def measure(models):
        dc = float(theory.decoupling(models, 0, "uniform")["dc"])
        return dc, theory.omega(models, 0, 3), theory.witness_rank(models, 0)

    assert measure(random_class(seed, scale=scale)) == pytest.approx(measure(random_class(seed)))


def test_witness_rank():
    assert theory.witness_rank(bandit(np.eye(5) * np.linspace(0.2, 1, 5)), 0) == 1
    assert theory.witness_rank(random_class(0, models=1), 0) == 0
    assert theory.witness_rank(random_class(0, models=40, states=4, actions=3, horizon=4), 0) == 4


def test_witness_rank_follows_the_rank_of_the_dynamics_not_the_number_of_states():
    rng = np.random.default_rng(0)
    P = rng.dirichlet([1, 1], (30, 10, 3)) @ rng.dirichlet(np.ones(10), (30, 1, 2))
    assert theory.witness_rank(mops.Finite(P, rng.random((30, 10, 3)) / 3, 3), 0) == 2


def test_omega_by_hand():
    # Radii: 0 for the truth, 0.01 for the reward gap of 0.1, and 0.3 for the shortfall in value.
    arms = bandit([[0.5], [0.6], [0.2]], [0.1, 0.4, 0.5])
    assert theory.omega(arms, 0, 1) == pytest.approx(0.3)
    assert theory.omega(arms, 0, 10) == pytest.approx(0.1 - math.log(0.5))
    assert theory.omega(arms, 0, 10**6) == pytest.approx(-math.log(0.1))
    assert theory.omega(arms, 0, 1000, weights=[0, 1, 1]) == pytest.approx(10 + math.log(2))


def test_omega_takes_the_divergence_from_the_truth_to_the_model():
    sure, unsure = np.array([[[1.0, 0]]] * 2), np.array([[[0.5, 0.5]]] * 2)
    R = np.zeros((2, 1))
    assert theory.omega(mops.Finite([unsure], [R], 1), (sure, R), 3) == pytest.approx(math.log(8))
    assert theory.omega(mops.Finite([sure], [R], 1), (unsure, R), 3) == math.inf


def test_the_guarantee_uses_the_papers_preset():
    models = random_class(0, scale=10)
    models = mops.Finite(models.P, models.R, 3, return_range=(0, 10))
    agent = mops.MOPS(models, preset="paper", episodes=1000)
    found = theory.guarantee(agent)
    assert found.gamma == pytest.approx(theory.optimism_rule(math.log(5), 1000, 3, 12, 0.5))
    bound = theory.regret_bound(math.log(5), 1000, 3, 12, 0.5, found.gamma)
    assert (found.regret, found.trivial) == pytest.approx((10 * bound, 10_000))
    assert theory.guarantee(agent, 0).omega <= found.omega + 1e-12


@pytest.mark.parametrize(
    "options",
    [{}, {"preset": "paper", "eta_prime": 1}, {"preset": "paper", "optimism": lambda t: 1 / t}],
)
def test_no_guarantee_outside_the_theorem(options):
    with pytest.raises(ValueError, match="Theorem 1"):
        theory.guarantee(mops.MOPS(random_class(0), episodes=10, **options))


def test_an_agent_stands_for_its_posterior():
    arms = bandit([[0.5, 0.4], [0.5, 0.8]])
    agent = mops.MOPS(arms, generator="two-sample")
    agent.tell([{"episode": 0, "step": 0, "state": 0, "action": 1, "reward": 0, "next_state": 0}])
    expected = theory.decoupling(arms, 0, "two-sample", weights=agent.probabilities())
    assert theory.decoupling(agent, 0).identical(expected)
    assert theory.omega(agent, 0, 100) == pytest.approx(math.log(2))


def test_a_sampled_posterior_against_an_environment():
    env = gym.make("FrozenLake-v1")
    agent = mops.MOPS(mops.Tabular.from_env(env, horizon=5), seed=0)
    found = theory.decoupling(agent, env, contexts=[0], draws=30)
    assert 0 < found["dc"] <= theory.occupancy_bound(agent, env, contexts=[0], draws=30)[0]
    assert found.attrs["approximation"] == "30 draws stand in for the posterior"
    with pytest.raises(ValueError, match="finite class"):
        theory.omega(agent, env, 10)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"truth": 5}, "no index"),
        ({"truth": "lake"}, "truth must be"),
        ({"truth": (np.ones((1, 1, 1)), np.ones((1, 1)))}, "shapes"),
        ({"truth": (np.ones((3, 2, 3)), np.ones((3, 2)))}, "sums to 3"),
        ({"models": mops.Tabular(3, 2, 3)}, "an agent or a Finite"),
        ({"generator": "greedy"}, "generator must be"),
        ({"weights": [1, 1]}, "weights must be 5"),
        ({"contexts": [7]}, "not one of"),
        ({"contexts": []}, "at least one"),
    ],
)
def test_bad_input(wrong, message):
    with pytest.raises((ValueError, TypeError), match=message):
        theory.decoupling(**{"models": random_class(0), "truth": 0} | wrong)
