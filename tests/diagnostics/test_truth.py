import numpy as np
import pytest

from mops_ppl.diagnostics.truth import Tables, bellman_error, hellinger_loss, regret_split


def one_action(row, rewards):
    return Tables.from_dense([[row], [[0, 1]]], np.array(rewards)[:, None])


def test_the_loss_sums_over_both_supports():
    sure, unsure = one_action([1, 0], [0.5, 0]), one_action([0.9, 0.1], [0.2, 0])
    for pair in ((sure, unsure), (unsure, sure)):
        np.testing.assert_allclose(hellinger_loss(*pair), [[0.1026 + 0.09], [0]], atol=1e-4)


def test_the_bellman_error_uses_the_models_own_next_values():
    model, truth = one_action([1, 0], [0.5, 0]), one_action([0.9, 0.1], [0.2, 0])
    np.testing.assert_allclose(bellman_error(model, truth, 2)[:, 0, 0], [0.3 + 0.1 * 0.5, 0.3])
    regret, errors, gap = regret_split(model, truth, 2, start=0)
    assert (regret, *errors, gap) == pytest.approx((0, 0.35, 0.27, 1 - 0.38))


def test_tables_that_do_not_match_are_refused():
    model, other = one_action([1, 0], [0, 0]), Tables.from_dense(np.ones((1, 1, 1)), [[0]])
    with pytest.raises(ValueError, match="differ"):
        hellinger_loss(model, other)
    with pytest.raises(ValueError, match="start must be"):
        regret_split(model, model, 2, start=5)
    with pytest.raises(ValueError, match="shape"):
        Tables.from_dense(np.ones((2, 1, 2)), [[0]])
