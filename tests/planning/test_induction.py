import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mops_ppl.planning.induction import compress, expand, occupancy, policy_values, solve
from tests.core_cases import WORKED, dense_values, mdps, quick


def rows_of(P):
    return compress(P.reshape(-1, P.shape[-1]))


@pytest.mark.parametrize("model", range(3))
def test_the_worked_examples_values_and_policies(model):
    values, actions = solve(np.array(WORKED["P"][model]), np.array(WORKED["R"][model]), 2)
    np.testing.assert_allclose(values[:2, :2], WORKED["V"][model], rtol=0, atol=1e-12)
    assert actions.tolist() == WORKED["policy"][model]


def test_no_policy_at_all_beats_the_plan():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(3), (2, 2)), rng.normal(size=(2, 2))
    policies = np.reshape(list(itertools.product(range(2), repeat=6)), (-1, 3, 2))
    best = np.max([dense_values(P, R, 3, np.eye(2)[policy]) for policy in policies], axis=0)
    np.testing.assert_allclose(solve(P, R, 3)[0][:, :2], best)


def test_ties_go_to_the_first_action():
    assert not solve(np.full((2, 4, 2), 0.5), np.ones((2, 4)), 5)[1].any()


@quick
@given(mdps())
def test_the_plan_attains_the_optimal_values(mdp):
    P, R, horizon = mdp
    values, actions = solve(*mdp)
    np.testing.assert_allclose(values[:, :-1], dense_values(*mdp), atol=1e-12)
    law = np.eye(R.shape[-1])[actions]
    np.testing.assert_allclose(values[:, :-1], dense_values(P, R, horizon, law), atol=1e-12)
    assert not values[:, -1].any()
    np.testing.assert_array_equal(expand(rows_of(P), P.shape[-1]).reshape(P.shape), P)


@quick
@given(mdps(), st.integers(-1, 3))
def test_any_policy_is_valued_with_its_probe_and_by_its_occupancy(mdp, probe_step):
    P, R, horizon = mdp
    rng, (S, A) = np.random.default_rng(0), R.shape[-2:]
    actions = rng.integers(A, size=(horizon, S), dtype=np.int32)
    law, probe, start = np.eye(A)[actions], rng.dirichlet(np.ones(A), S), rng.dirichlet(np.ones(S))
    collected = np.sum(occupancy(rows_of(P), actions, A, start)[..., None] * law * R)
    assert collected == pytest.approx(start @ dense_values(*mdp, law)[0])
    law[np.arange(horizon) == probe_step] = probe
    found = policy_values(rows_of(P), R.ravel(), actions, probe_step, probe)
    np.testing.assert_allclose(found[:, :-1], dense_values(*mdp, law), atol=1e-12)
