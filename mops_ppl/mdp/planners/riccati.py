"""Exact planning for linear dynamics and quadratic costs.

With x' = A x + B a + noise and the cost x'Qx + a'Ra at each step, the best action is a = -K_h x,
and the cost to go is x' P_h x plus a constant that the noise adds. The functions take the dynamics
as one matrix W = [A B], and the contexts as their second moment E[x x'].

A horizon of 0 stands for none. Arrays then have one step, which is followed by itself.
"""

import numpy as np

from mops_ppl.compiled import jit

# An unstable mode that no action reaches makes the cost grow exponentially with the horizon. Such
# a model's cost and gains stop changing near this cost, or where rounding takes over.
MAX_COST = 1e150
MAX_BACKUPS, MAX_DOUBLINGS, ROUNDING, MARGIN = 1_000_000, 60, 1e-14, 1e-13


@jit
def riccati(
    W: np.ndarray, Q: np.ndarray, R: np.ndarray, horizon: int, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the costs to go (step + 1, state, state) and optimal gains (step, action, state)."""
    n_states = len(Q)
    A, B = W[:, :n_states].copy(), W[:, n_states:].copy()
    costs = np.zeros((horizon + 1, n_states, n_states))
    gains = np.zeros((max(horizon, 1), len(R), n_states))
    # Where one mode dwarfs the rest, rounding could leave a negative cost for the gains to exploit.
    # Slightly smaller cross terms keep the cost positive in every direction.
    shrink = 1 - MARGIN * (1 - np.eye(n_states))
    for done in range(horizon or MAX_BACKUPS):
        step = max(horizon - 1 - done, 0)
        P = costs[min(step + 1, horizon)] * shrink
        steer = discount * (B.T @ P)
        K = _solve(R + steer @ B, steer @ A)
        F = A - B @ K
        # A sum of positive terms. The textbook form subtracts, and cancels when P is large.
        cost = Q + K.T @ R @ K + discount * (F.T @ P @ F)
        if not (np.diag(cost).min() >= -MARGIN * np.trace(P) and np.trace(cost) < MAX_COST):
            cost, K = P, gains[min(step + 1, len(gains) - 1)].copy()
        settled = not horizon
        for i in range(n_states):
            settled &= cost[i, i] <= P[i, i] * (1 + ROUNDING)
            for j in range(n_states):
                costs[step, i, j] = (cost[i, j] + cost[j, i]) / 2
            for j in range(len(R)):
                gains[step, j, i] = K[j, i]
        if settled:
            break
    return costs, gains


@jit
def expected_value(
    costs: np.ndarray, noise: np.ndarray, moment: np.ndarray, discount: float
) -> float:
    """Return minus the expected cost, from the costs to go, the noise's sd and E[x x']."""
    return -(np.sum(costs[0] * moment) + np.sum(_noise_prices(costs, discount) * noise**2))


@jit
def value_and_gradient(
    W: np.ndarray,
    noise: np.ndarray,
    moment: np.ndarray,
    Q: np.ndarray,
    R: np.ndarray,
    steps: np.ndarray,
    rate: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the optimal value, and its gradients in `W` and in the noise's sd.

    `steps` and `rate` are the horizon and the discount, as arrays. The gains are optimal, so they
    can be held fixed. With F_h = A - B K_h, and S_h the discounted second moment of the state under
    them, dV/dA = -2 discount sum_h P_{h+1} F_h S_h, and dV/dB has a further factor -K_h'.
    """
    n_states, horizon, discount = len(Q), steps.item(), rate.item()
    A, B = W[:, :n_states].copy(), W[:, n_states:].copy()
    costs, gains = riccati(W.copy(), Q.copy(), R.copy(), horizon, discount)
    dW, S, scatter = np.zeros(W.shape), moment.copy(), np.diag(noise**2)
    if not horizon:
        S = power_sum(A - B @ gains[0], S + scatter * (discount / (1 - discount)), discount)
    for step in range(horizon - 1 if horizon else 1):
        F = A - B @ gains[step]
        carried = discount * (F @ S)
        pull = costs[min(step + 1, horizon)] @ carried
        push = pull @ gains[step].T
        S = carried @ F.T + discount ** (step + 1) * scatter
        for i in range(n_states):
            for j in range(n_states):
                dW[i, j] -= 2 * pull[i, j]
            for j in range(len(R)):
                dW[i, n_states + j] += 2 * push[i, j]
    value = expected_value(costs, noise.copy(), moment.copy(), discount)
    return value, dW, -2 * noise * _noise_prices(costs, discount)


@jit
def policy_costs(
    W: np.ndarray, Q: np.ndarray, R: np.ndarray, gains: np.ndarray, horizon: int, discount: float
) -> np.ndarray:
    """Return the costs to go of any gains (step or 1, action, state), as `riccati` does."""
    n_states = len(Q)
    A, B = W[:, :n_states].copy(), W[:, n_states:].copy()
    costs = np.zeros((horizon + 1, n_states, n_states))
    for step in range(max(horizon, 1) - 1, -1, -1):
        K = gains[min(step, len(gains) - 1)]
        F, cost = A - B @ K, Q + K.T @ R @ K
        if horizon:
            cost += discount * (F.T @ costs[step + 1] @ F)
        else:
            cost = power_sum(F.T.copy(), cost, discount)
        for i in range(n_states):
            for j in range(n_states):
                costs[step, i, j] = cost[i, j]
    return costs


@jit
def power_sum(F: np.ndarray, S: np.ndarray, discount: float) -> np.ndarray:
    """Return the sum over h of discount^h F^h S F'^h, doubling the number of terms each time."""
    power = np.sqrt(discount) * F
    for _ in range(MAX_DOUBLINGS):
        more = power @ S @ power.T
        S, power = S + more, power @ power
        if not (np.trace(more) > ROUNDING**2 * np.trace(S) and np.trace(S) < MAX_COST):
            break
    return S


@jit
def _noise_prices(costs: np.ndarray, discount: float) -> np.ndarray:
    """Return what a unit of the noise's variance costs in each coordinate, over all steps."""
    prices = np.zeros(costs.shape[1])
    for i in range(len(prices)):
        if len(costs) == 1:
            prices[i] = costs[0, i, i] * discount / (1 - discount)
        for step in range(1, len(costs)):
            prices[i] += discount**step * costs[step, i, i]
    return prices


@jit(error_model="numpy")
def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve a positive definite system in place, even one that rounding has made singular."""
    size = len(matrix)
    floor = 1e-15 * np.diag(matrix)
    for k in range(size):
        matrix[k, k] = max(matrix[k, k], floor[k])
        for i in range(size):
            if i != k:
                ratio = matrix[i, k] / matrix[k, k]
                for j in range(k + 1, size):
                    matrix[i, j] -= ratio * matrix[k, j]
                for j in range(right.shape[1]):
                    right[i, j] -= ratio * right[k, j]
    for k in range(size):
        for j in range(right.shape[1]):
            right[k, j] /= matrix[k, k]
    return right
