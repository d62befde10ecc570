"""What the structure of a set of tables says about decoupling (the paper's Section 6).

Any tables factorise with kappa = 1. For the V-type generators psi(M) is the state occupancy of
pi_M in the true model, and u(M) lists the Bellman errors of M at its own actions. For the Q-type
generator psi is one-hot over (state, action).
"""

import numpy as np

from mops_ppl.posterior.density import as_weight
from mops_ppl.presets import decoupling_bound
from mops_ppl.theory.bounds import power_mean
from mops_ppl.theory.coefficient import read_generator
from mops_ppl.theory.comparison import Comparison, Contexts, Models, TrueModel, chosen, comparisons
from mops_ppl.theory.dimension import effective_dimension


def witness_rank(
    models: Models, truth: TrueModel, *, contexts: Contexts = None, draws: int = 200
) -> int:
    """Return an upper bound on the witness rank at kappa = 1 (Assumption 3).

    At each step and context, two matrices over pairs (M, M') bracket the factorisation: the Bellman
    error and the witnessed misfit of M', on the states that pi_M reaches. The witness rank is the
    least rank of any matrix between them. This takes the smaller rank of those two, and then the
    largest over steps and contexts. The arguments are those of `decoupling`.

    Parameters
    ----------
    models : MOPS or Finite
    truth : gymnasium.Env, (P, R), dict or int
    contexts : list, optional
    draws : int

    Returns
    -------
    int

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.5, 0]], [[0.5, 1]]], horizon=1)
    >>> witness_rank(arms, truth=0)
    1
    """
    return max(map(_witness_rank, comparisons(models, truth, contexts, draws=draws)))


def _witness_rank(case: Comparison) -> int:
    misfits = np.stack([*map(chosen, case.misfits(), case.actions, strict=True)])
    rank = 0
    for context in case.contexts:
        reached = case.occupancies(context)
        for step in range(case.horizon):
            # Both matrices are psi @ u.T, whose rank needs no (model, model) array.
            triangle = np.linalg.qr(reached[:, step], mode="r")
            ranks = [_rank(triangle, u[:, step]) for u in (case.errors, misfits)]
            rank = max(rank, min(ranks))
    return rank


def occupancy_bound(
    models: Models,
    truth: TrueModel,
    generator: str | None = None,
    *,
    epsilon: float = 0.0,
    contexts: Contexts = None,
    draws: int = 200,
) -> tuple[float, float]:
    """Return (dc, alpha) from Propositions 3 to 6, with effective dimensions of these models.

    It holds for every p over these models. For "design", the class's action features must satisfy
    Assumption 4 with this truth. The arguments are those of `decoupling`.

    Parameters
    ----------
    models : MOPS or Finite
    truth : gymnasium.Env, (P, R), dict or int
    generator : str, optional
    epsilon : float
    contexts : list, optional
    draws : int

    Returns
    -------
    dc : float
    alpha : float

    Examples
    --------
    >>> import mops_ppl as mops
    >>> arms = mops.Finite(np.ones((2, 1, 2, 1)), [[[0.5, 0]], [[0.5, 1]]], horizon=1)
    >>> occupancy_bound(arms, truth=0)
    (4.0, 0.5)
    """
    name, epsilon = str(read_generator(generator, models)), as_weight(epsilon, "epsilon")
    _, alpha = decoupling_bound(name, (1, 1, 1))
    cases = comparisons(models, truth, contexts, draws=draws)
    per_step = np.max([_step_bounds(case, name, epsilon) for case in cases], axis=0)
    return power_mean(per_step, alpha), alpha


def _step_bounds(case: Comparison, name: str, epsilon: float) -> list[float]:
    n_states, n_actions = case.truth.allowed.shape
    by_state, by_pair = np.zeros((2, case.horizon))
    for misfit in case.misfits():
        squares = (misfit**2).sum(axis=-1)
        by_state = np.maximum(by_state, np.sqrt(squares.max(axis=-1)))  # the paper's B2
        by_pair = np.maximum(by_pair, np.sqrt(squares.sum(axis=-1)))  # its B1, in Assumption 5
    state, action = np.zeros(case.horizon), np.full(case.horizon, float(n_actions))
    if name != "q":
        # Proposition 4 has two sources of slack, and each gets half of epsilon.
        share = epsilon / 2 if name == "two-sample" else epsilon
        slack = _ratio(share, np.linalg.norm(case.errors, axis=-1).max(axis=0))
        for context in case.contexts:
            psi = case.occupancies(context).swapaxes(0, 1)
            state = np.maximum(state, list(map(effective_dimension, psi, slack, strict=True)))
    if name == "two-sample":
        action = _one_hot(n_actions, _ratio(epsilon**2, 8 * by_state * state))
    if name == "design":
        features = (case.model_class.action_features(code)[1] for code in range(n_states))
        action[:] = max(map(np.linalg.matrix_rank, features))
    pair = _one_hot(n_states * n_actions, _ratio(epsilon, by_pair))
    return [decoupling_bound(name, dims)[0] for dims in zip(state, action, pair, strict=True)]


def _rank(left: np.ndarray, right: np.ndarray) -> int:
    # Rounding scales with the factors, and can be all there is of their product.
    rounding = 1e-13 * np.linalg.norm(left) * np.linalg.norm(right)
    return int(np.linalg.matrix_rank(left @ right.T, tol=rounding))


def _ratio(epsilon: float, norm: np.ndarray) -> np.ndarray:
    """Return epsilon / norm, up to 1: from there on, features of norm 1 have no dimension left."""
    return np.divide(epsilon, norm, np.ones_like(norm), where=norm > epsilon)


def _one_hot(size: int, epsilon: np.ndarray) -> np.ndarray:
    """Return `effective_dimension` of one-hot features, which has a closed form."""
    return size * (1 - epsilon**2)
