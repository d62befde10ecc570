import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

from mops_ppl.theory.dimension import effective_dimension


@pytest.mark.parametrize("d", [1, 2, 7, 40])
@pytest.mark.parametrize("epsilon", [0, 1e-4, 0.1, 0.5, 0.99, 1])
def test_one_hot_features(d, epsilon):
    assert effective_dimension(np.eye(d), epsilon) == pytest.approx(d * (1 - epsilon**2), rel=1e-4)


def test_at_zero_it_is_the_rank():
    rng = np.random.default_rng(0)
    assert effective_dimension(rng.normal(size=(30, 3)) @ rng.normal(size=(3, 8))) == 3
    assert effective_dimension(np.zeros((4, 2))) == 0


@pytest.mark.parametrize("epsilon", [0.05, 0.3, 0.7])
def test_it_matches_a_grid_over_laws(epsilon):
    chi = np.array([[1, 0], [0.3, 0.4], [-0.5, 0.2]])
    a, b = np.meshgrid(*[np.linspace(0, 1, 201)] * 2)
    laws = np.stack([a, b, 1 - a - b], -1)[a + b <= 1]
    spectra = np.linalg.eigvalsh(np.einsum("pi,ij,ik->pjk", laws, chi, chi))

    def K(lam):
        return (spectra / (spectra + lam)).sum(axis=1).max()

    expected = K(brentq(lambda lam: lam * K(lam) - epsilon**2, 1e-6, 100))
    assert expected - 1e-9 <= effective_dimension(chi, epsilon) <= expected * 1.001


def test_the_worst_context_counts():
    contexts = [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]
    assert effective_dimension(contexts, 0.5) == pytest.approx(1.5, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000), st.floats(0.05, 2), st.floats(1e-3, 1e3))
def test_rotation_and_units_do_not_matter_and_epsilon_lowers_it(seed, epsilon, scale):
    rng = np.random.default_rng(seed)
    chi, turn = rng.normal(size=(6, 3)), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    found = effective_dimension(chi, epsilon)
    moved = effective_dimension(scale * chi @ turn, scale * epsilon)
    assert moved == pytest.approx(found, rel=1e-3, abs=1e-6)
    assert effective_dimension(chi, 1.5 * epsilon) <= found < 3


@pytest.mark.parametrize(
    ("features", "epsilon", "message"),
    [([1, 2], 0, "shape"), ([[np.nan]], 0, "finite"), ([[1]], -1, "epsilon")],
)
def test_bad_input(features, epsilon, message):
    with pytest.raises(ValueError, match=message):
        effective_dimension(features, epsilon)
