import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given

from mops_ppl.planning.value_op import optimal_value
from tests.core_cases import dense_values, mdps, quick


def value_and_slopes(P, R, start, horizon, mode="FAST_COMPILE"):
    symbols = [pt.tensor(shape=x.shape) for x in (P, R)]
    value = optimal_value(*symbols, start, horizon)
    return pytensor.function(symbols, [value, *pt.grad(value, symbols)], mode=mode)(P, R)


def test_tied_actions_share_one_gradient():
    theta = pt.dscalar()
    value = optimal_value(np.full((2, 4, 2), 0.5), pt.full((2, 4), theta), np.eye(2)[0], 5)
    assert pt.grad(value, theta).eval({theta: 0.3}, mode="FAST_COMPILE") == pytest.approx(5)


@quick
@given(mdps())
def test_the_gradient_matches_finite_differences_also_at_zero_probabilities(mdp):
    P, R, horizon = mdp
    rng = np.random.default_rng(0)
    start = rng.dirichlet(np.ones(R.shape[-2]))
    value, dP, dR = value_and_slopes(P, R, start, horizon)
    assert value == pytest.approx(start @ dense_values(*mdp)[0])
    u, v = rng.normal(size=P.shape), rng.normal(size=R.shape)
    up, down = (start @ dense_values(P + h * u, R + h * v, horizon)[0] for h in (1e-7, -1e-7))
    assert np.sum(dP * u) + np.sum(dR * v) == pytest.approx((up - down) / 2e-7, abs=1e-6)


def test_the_compiled_form_agrees_whatever_the_memory_layout():
    rng = np.random.default_rng(0)
    P, R = np.asfortranarray(rng.dirichlet(np.ones(4), (3, 2))), rng.random((2, 3)).T
    R.flags.writeable = False
    compiled = value_and_slopes(P, R, np.eye(3)[1], 5, mode="NUMBA")
    for ours, theirs in zip(compiled, value_and_slopes(P, R, np.eye(3)[1], 5), strict=True):
        np.testing.assert_allclose(ours, theirs)
