import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl.generators.design import g_optimal_design
from tests import structured_cases as cases


def largest_leverage(full_rank_features, weights):
    x = full_rank_features
    return np.einsum("ij,ji->i", x, np.linalg.solve(x.T @ (weights[:, None] * x), x.T)).max()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 6), st.integers(0, 40), st.integers(0, 3))
def test_the_largest_leverage_is_the_rank(seed, rank, more_actions, more_features):
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(rank + more_actions, rank))
    hidden = np.vstack([hidden, hidden[:2], np.zeros(rank)])
    units = 10.0 ** rng.integers(-6, 7, rank + more_features)
    weights = g_optimal_design(hidden @ rng.normal(size=(rank, len(units))) * units)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert rank * (1 - 1e-9) <= largest_leverage(hidden, weights) <= rank * (1 + 1.01e-4)


def test_one_hot_and_all_zero_features_give_the_uniform_law():
    np.testing.assert_allclose(g_optimal_design(np.eye(5)), 0.2)
    np.testing.assert_allclose(g_optimal_design(np.zeros((5, 3))), 0.2)


def test_cubic_regression_gets_its_known_design():
    x = np.linspace(-1, 1, 2001)
    weights = g_optimal_design(np.vander(x, 4), tolerance=1e-7)
    for point in (-1, -(5**-0.5), 5**-0.5, 1):
        assert weights[np.abs(x - point) < 0.002].sum() == pytest.approx(0.25, abs=1e-4)


def test_a_faint_direction_is_still_covered():
    features = np.array([[1.0, 1.0]] * 50 + [[1.0, 1.0 + 1e-7]])
    assert g_optimal_design(features)[-1] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("features", [np.ones(3), np.ones((0, 2)), [[1, np.nan]]])
def test_bad_features_are_refused(features):
    with pytest.raises(ValueError, match="features"):
        g_optimal_design(features)


def test_the_generator_probes_with_the_design_and_follows_the_model_elsewhere():
    # In each state one action blends the other two, so it teaches nothing that they do not.
    features = np.array([[[1, 0], [0.5, 0.5], [0, 1]], [[0.4, 0.6], [0.9, 0.1], [0.2, 0.8]]])
    agent = mops.MOPS(mops.LinearMDP(features, 2), generator="design", seed=0)
    counts = np.zeros((2, 3))
    for _ in range(400):
        policy = agent.ask(0)
        other = 1 - policy.probe_step
        for state in range(2):
            counts[state, policy(policy.probe_step, state)] += 1
            assert policy(other, state) == policy.plan.action(other, state)
    assert counts[0, 1] == counts[1, 0] == 0
    np.testing.assert_allclose(counts / 400, [[0.5, 0, 0.5], [0, 0.5, 0.5]], atol=0.1)


def test_the_generator_takes_continuous_actions():
    agent = mops.MOPS(cases.case("continuous_linear_mdp").model_class, generator="design", seed=0)
    actions, weights = agent.ask(0).probe(0)
    # The bump of state 0 is highest at the candidate -0.25 and lowest at 1.
    np.testing.assert_allclose(actions, [[-0.25], [1]])
    np.testing.assert_allclose(weights, 0.5, atol=1e-3)


def test_a_class_without_features_is_refused_at_the_first_ask():
    class Featureless(mops.Finite):
        action_features = mops.ModelClass.action_features

    model_class = Featureless(np.ones((1, 1, 1, 1)), np.ones((1, 1, 1)), 1)
    with pytest.raises(ValueError, match="no known action features"):
        mops.MOPS(model_class, generator="design").ask(0)
