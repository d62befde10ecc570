import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are

from mops_ppl.mdp.op import differentiable
from mops_ppl.mdp.planners.riccati import expected_value, policy_costs, riccati, value_and_gradient

quick = settings(max_examples=25, deadline=None, derandomize=True)
systems = st.tuples(st.integers(0, 10_000), st.integers(1, 4), st.integers(1, 3))
tasks = st.sampled_from([(5, 1.0), (6, 0.8), (0, 0.8)])


def random_system(seed, n_states, n_actions):
    rng = np.random.default_rng(seed)
    W = rng.normal(0, 0.7, (n_states, n_states + n_actions))
    roots = [rng.normal(size=(n, n)) for n in (n_states, n_actions, n_states)]
    Q, R, moment = (root @ root.T + 0.1 * np.eye(len(root)) for root in roots)
    return W, rng.uniform(0.1, 1, n_states), moment, Q, R


@quick
@given(systems)
def test_a_long_horizon_gives_scipys_solution(system):
    W, _, _, Q, R = random_system(*system)
    A, B = np.hsplit(W, [len(Q)])
    P = solve_discrete_are(A, B, Q, R)
    costs, gains = riccati(W, Q, R, 3000, 1.0)
    np.testing.assert_allclose(costs[0], P, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(gains[0], np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A), atol=1e-7)


@quick
@given(systems)
def test_a_discount_is_a_system_that_shrinks_by_its_root(system):
    W, noise, moment, Q, R = random_system(*system)
    P = solve_discrete_are(*np.hsplit(0.9 * W, [len(Q)]), Q, R)
    expected = -np.sum(P * moment) - 0.81 / 0.19 * np.diag(P) @ noise**2
    for horizon in (0, 1000):
        costs, _ = riccati(W, Q, R, horizon, 0.81)
        assert expected_value(costs, noise, moment, 0.81) == pytest.approx(expected, rel=1e-7)


def test_two_steps_by_hand():
    # min over a of x^2 + a^2 + (2x + a)^2 is 3 x^2, at a = -x. The noise adds 0.25.
    costs, gains = riccati(np.array([[2.0, 1.0]]), np.eye(1), np.eye(1), 2, 1.0)
    assert gains.ravel().tolist() == [1, 0]
    assert expected_value(costs, np.array([0.5]), np.array([[4.0]]), 1.0) == -12.25


@quick
@given(systems, tasks)
def test_the_gains_earn_their_costs_and_no_others_do_better(system, task):
    W, noise, moment, Q, R = random_system(*system)
    costs, gains = riccati(W, Q, R, *task)
    np.testing.assert_allclose(policy_costs(W, Q, R, gains, *task), costs, rtol=1e-9, atol=1e-9)
    others = gains + np.random.default_rng(0).normal(0, 0.01, gains.shape)
    worse = policy_costs(W, Q, R, others, *task)
    assert expected_value(worse, noise, moment, task[1]) < expected_value(
        costs, noise, moment, task[1]
    )


@quick
@given(systems, tasks)
def test_the_gradient_matches_finite_differences(system, task):
    W, noise, *rest = *random_system(*system), *map(np.array, task)
    _, dW, dnoise = value_and_gradient(W, noise, *rest)
    rng = np.random.default_rng(0)
    u, v = rng.normal(0, 1e-6, W.shape), rng.normal(0, 1e-6, noise.shape)
    up, down = (value_and_gradient(W + s * u, noise + s * v, *rest)[0] for s in (1, -1))
    assert np.sum(dW * u) + dnoise @ v == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NUMBA"])
def test_the_op_passes_on_its_gradient(mode):
    arrays = *random_system(0, 3, 2), np.array(5), np.array(0.9)
    W, noise = pt.matrix(), pt.vector()
    value = 2 * differentiable(value_and_gradient, [W, noise], *arrays[2:])
    function = pytensor.function([W, noise], [value, *pytensor.grad(value, [W, noise])], mode=mode)
    results = function(np.asfortranarray(arrays[0]), arrays[1])
    for result, expected in zip(results, value_and_gradient(*arrays), strict=True):
        np.testing.assert_allclose(result, 2 * expected)


@pytest.mark.parametrize("B", [np.zeros((2, 2)), np.array([[1.0, 1.0], [0.0, 0.0]])])
def test_a_system_that_cannot_be_stabilised_still_has_a_value(B):
    W = np.hstack([[[3.0, 1.0], [0.0, 3.0]], B])
    costs, gains = riccati(W, np.eye(2), np.eye(2), 2000, 1.0)
    assert np.isfinite(gains).all()
    assert -np.inf < expected_value(costs, np.ones(2), np.eye(2), 1.0) < -1e100


@quick
@given(st.integers(0, 10_000), st.integers(2, 6), st.sampled_from([(200, 1.0), (0, 0.9)]))
def test_an_unstable_mode_out_of_reach_is_costly_in_any_direction(seed, n_states, task):
    rng = np.random.default_rng(seed)
    n_actions, growth = rng.integers(1, n_states), rng.uniform(1.2, 4)
    W = np.hstack([growth * np.eye(n_states), rng.normal(size=(n_states, n_actions))])
    costs, gains = riccati(W, np.eye(n_states), np.eye(n_actions), *task)
    assert np.isfinite(gains).all()
    assert 1e12 < np.trace(costs[0]) < np.inf
