"""`Finite`: its arguments, and the cases in which optimism and the generator decide regret."""

import numpy as np
import pytest

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv
from tests.core_cases import bandit, table

P, R = np.full((2, 3, 2, 3), 1 / 3), np.zeros((2, 3, 2))


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"P": changed(P, (1, 2, 0, 0), 0.5)}, r"row P\[1, 2, 0\] sums to 1.16667"),
        ({"P": changed(P, (0, 0, 1), [1.5, -0.5, 0])}, r"P\[0, 0, 1, 1\] is -0.5, a negative"),
        ({"R": changed(R, (1, 0, 1), np.nan)}, r"R\[1, 0, 1\] is nan"),
        ({"P": [[1], [1, 0]]}, "rectangular"),
        ({"P": P[0]}, "P must have shape"),
        ({"P": P[:0]}, "P must have shape"),
        ({"R": R[:1]}, "R must have shape"),
        ({"R": np.zeros((2, 5, 3, 2))}, "R has tables for 5 steps, but horizon is 4"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 5 * 10**7}, "policies would hold"),
        ({"weights": [1, -1]}, "none negative"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"weights": [1]}, "2 numbers"),
        ({"reward_range": (1, 2)}, "R has values from 0 to 0, outside the reward range"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        mops.Finite(**{"P": P, "R": R, "horizon": 4} | changes)


@pytest.mark.parametrize(("bounds", "eta"), [((0, 4), 2 / 9), (None, 2 / 9), ((2, 3), 2)])
def test_eta_follows_the_tables_or_a_narrower_range(bounds, eta):
    agent = mops.MOPS(bandit([2], [3], reward_range=bounds))
    assert agent.sample_posterior(5, 1).posterior["eta"].values == pytest.approx(eta)


def decoys(count, *further):
    return [[0.5, 0.4 * (i + 1) / count, *further] for i in range(1, count)]


def mean_regret(model_class, env, episodes, seeds, /, **settings):
    """The mean over seeds of the regret of pi_M, and its standard error."""
    agents = (mops.MOPS(model_class, seed=seed, **settings) for seed in range(seeds))
    totals = [mops.run(a, env, episodes, False, record=False)["regret"].sum() for a in agents]
    return np.mean(totals), np.std(totals) / np.sqrt(seeds)


@pytest.mark.parametrize(
    ("count", "regrets"),
    [(8, (41.21, 19.01, 5.85)), (32, (167.50, 40.36, 10.21)), (128, (669.42, 66.07, 14.76))],
)
def test_the_exact_expected_regret_falls_with_optimism(count, regrets):
    def log_odds(optimism, *arms):
        agent = mops.MOPS(bandit([0.5, 1], *decoys(count)), eta=1 / 6, optimism=optimism)
        agent.tell(table(*[(i, 0, 0, arm, 1, 0) for i, arm in enumerate(arms)]))
        weights = agent.probabilities().values
        return np.log(weights / weights[0])

    for optimism, expected in zip((0, 0.05, 0.3), regrets, strict=True):
        # Only the truth pulls arm 1, which always pays. So the numbers of pulls fix the posterior.
        first, second = log_odds(optimism, 0), log_odds(optimism, 1)
        np.testing.assert_allclose(log_odds(optimism, 0, 1, 1, 0, 1), 2 * first + 3 * second)
        by_pulls = np.exp(np.outer(np.arange(2000), second - first))
        chance, regret = np.eye(1, 2000)[0], 0
        for t in range(2000):
            right = chance / (by_pulls @ np.exp(t * first))
            regret += 0.5 * (1 - right.sum())
            chance += np.roll(right, 1) - right
        assert regret == pytest.approx(expected, abs=0.006)


def test_runs_reach_that_expected_regret():
    model_class = bandit([0.5, 1], *decoys(32))
    env = TableEnv.from_arrays(model_class.P[0], model_class.R[0], bernoulli=True)
    # By episode 400 the decoys' odds are below 32 exp(-10), so the rest adds no regret.
    mean, error = mean_regret(model_class, env, 400, 60, eta=1 / 6, optimism=0.05)
    assert error < 2
    assert mean == pytest.approx(40.36, abs=4 * error)


@pytest.mark.parametrize(("optimism", "expected"), [(0, 674), (0.03, 162), (0.5, 741)])
def test_too_much_optimism_hurts(optimism, expected):
    model_class = bandit([0.5, 0.9, 0.3], [0.5, 0.9, 1], *decoys(128, 0.3)[1:])
    env = TableEnv.from_arrays(model_class.P[0], model_class.R[0], bernoulli=True)
    mean, error = mean_regret(model_class, env, 2000, 12, eta=1 / 6, optimism=optimism)
    assert error < 0.1 * expected
    assert mean == pytest.approx(expected, abs=4 * error)


def tree(depth):
    """Model i pays at leaf i, and a third action leads to a state that names the model."""
    count = 2**depth
    inner, win, lose = count - 1, count - 1, count
    size = 2 * count + 1
    P, R = np.zeros((count, size, 3, size)), np.zeros((count, size, 3))
    for model in range(count):
        P[model, inner:, :, inner:] = np.eye(size - inner)[:, None]
        P[model, :inner, 2, lose + 1 + model] = 1
        for node, action in np.ndindex(inner, 2):
            child = 2 * node + 1 + action
            R[model, node, action] = paid = child - inner == model
            P[model, node, action, child if child < inner else win if paid else lose] = 1
    return mops.Finite(P, R, depth)


@pytest.mark.parametrize(
    ("generator", "expected", "episodes"), [("q", 77, 250), ("uniform", 3, 40)]
)
def test_on_a_tree_the_uniform_generator_beats_the_q_type(generator, expected, episodes):
    model_class = tree(5)
    env = TableEnv.from_arrays(model_class.P[11], model_class.R[11])
    settings = {"preset": "paper", "episodes": 2000, "generator": generator}
    mean, _ = mean_regret(model_class, env, episodes, 100, **settings)
    assert mean == pytest.approx(expected, rel=0.25)


def arm_weights(rewards, **options):
    arm = mops.Finite(np.ones((2, 1, 1, 1)), [[[0.2]], [[0.8]]], horizon=1, **options)
    agent = mops.MOPS(arm, optimism=0)
    rows = {"episode": range(len(rewards)), "step": 0, "state": 0, "action": 0, "next_state": 0}
    agent.tell(rows | {"reward": rewards})
    return agent.probabilities().values


@pytest.mark.parametrize("reward_range", [None, (0, 1), (-1000, 1000), (0, np.inf)])
def test_a_loose_range_changes_no_estimate(reward_range):
    weights = arm_weights([1, 1, 0, 1, 1], reward_range=reward_range)
    assert np.log(weights[1] / weights[0]) == pytest.approx(2 * 3 * (0.8**2 - 0.2**2))


def test_noise_far_wider_than_the_candidates_gives_no_false_certainty():
    rng = np.random.default_rng(0)
    truths = [arm_weights(rng.normal(0.8, 10, 50))[1] for _ in range(20)]
    assert min(truths) > 0.3  # 50 such rewards say almost nothing
