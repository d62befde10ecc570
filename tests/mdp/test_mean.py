import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mops_ppl.mdp import TableMDP, expand
from mops_ppl.mdp.mean import blend, mean_table


def sparse_tables(rng, count):
    P = rng.random((count, 4, 2, 5)) * (rng.random((count, 4, 2, 5)) < 0.4)
    P[..., 0] += P.sum(axis=-1) == 0
    return P / P.sum(axis=-1, keepdims=True), rng.normal(size=(count, 4, 2))


@settings(deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), count=st.integers(1, 13))
def test_the_mean_is_that_of_the_dense_tables(seed, count):
    P, R = sparse_tables(np.random.default_rng(seed), count)
    mean = mean_table(TableMDP.from_dense(*tables, 3) for tables in zip(P, R, strict=True))
    np.testing.assert_allclose(expand(mean.rows, 5).reshape(4, 2, 5), P.mean(axis=0))
    np.testing.assert_allclose(mean.rewards[0], R.mean(axis=0), atol=1e-12)
    assert len(mean.rows.column) == np.count_nonzero(P.sum(axis=0))


@settings(deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6))
def test_each_row_is_blended_by_its_own_share(seed):
    rng = np.random.default_rng(seed)
    (P, R), share = sparse_tables(rng, 2), rng.choice([0, 0.3, 1], (4, 2))
    models = [TableMDP.from_dense(*tables, 3) for tables in zip(P, R, strict=True)]
    found = blend(*models, share.ravel(), 1 - share.ravel())
    expected = P[0] + share[..., None] * (P[1] - P[0])
    np.testing.assert_allclose(expand(found.rows, 5).reshape(4, 2, 5), expected, atol=1e-15)
    np.testing.assert_allclose(found.rewards[0], R[1] + share * (R[0] - R[1]))
