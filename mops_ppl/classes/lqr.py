"""The linear quadratic regulator."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes.base import Parameters, check_size, finite_array
from mops_ppl.classes.gaussian import GaussianClass, positive_vector
from mops_ppl.history import Episodes
from mops_ppl.planning.control_ops import RiccatiValue
from mops_ppl.planning.riccati import LinearPlan, expected_value, riccati
from mops_ppl.spaces import Box, positive_integer

# A wrong model can make an episode diverge. Beyond this many times its scale, a state's rounding
# error passes for noise, and one such row would outweigh all the others for good.
DIVERGED = 1e6


class LQR(GaussianClass):
    """Linear dynamics x' = A x + B a + noise, with the known reward -(x'Qx + a'Ra).

    The parameters are `A` (next_state, state), `B` (next_state, action) and, unless it is given,
    `noise` (next_state,). Actions are unbounded, and planning is exact.

    Parameters
    ----------
    Q : array_like, shape (state, state)
        Symmetric, positive semidefinite and not zero.
    R : array_like, shape (action, action)
        Symmetric and positive definite.
    horizon : int
    state_scale : float or array_like, shape (state,)
        The rough size of each coordinate of a start state, in its own units. A quadratic cost has
        no bound, so the default prior and the presets take their scale from this. A row whose
        state or action is over a million times its scale has diverged, and has no likelihood.
    noise : float or array_like, shape (state,), optional
        The known sd of the noise. It is learned by default.
    return_range : (float, float), optional
        What the presets scale by. By default it runs up to 0 from the return of staying at states
        of size `state_scale` for the whole episode.
    """

    def __init__(
        self,
        Q: ArrayLike,
        R: ArrayLike,
        horizon: int,
        *,
        state_scale: ArrayLike,
        noise: ArrayLike | None = None,
        return_range: tuple[float, float] | None = None,
    ) -> None:
        # Sizes come first, since checking a large matrix for definiteness takes minutes.
        n_states, n_actions = _side(Q), _side(R)
        horizon = positive_integer(horizon, "horizon")
        check_size((horizon + 1) * n_states * (n_states + n_actions), "The Riccati solution")
        check_size((2 * n_states + n_actions) ** 2, "The regression's statistics")
        self.Q, self.R = cost_matrices(Q, R)
        scale = positive_vector(state_scale, n_states, "state_scale")
        cost = float(np.diag(self.Q) @ scale**2)
        super().__init__(
            Box(n_states),
            Box(n_actions, name="action"),
            horizon,
            return_range=(-horizon * cost, 0) if return_range is None else return_range,
        )
        # An action of this size costs as much as a state of its size does.
        self.action_scale = np.sqrt(cost / (n_actions * np.diag(self.R)))
        self.coords = {"state": np.arange(n_states), "action": np.arange(n_actions)}
        self.set_parameters({"A": "state", "B": "action"}, scale, noise)
        self.typical_start = np.append(np.diag(scale**2), 1.0)

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild this class."""
        return {
            "Q": self.Q,
            "R": self.R,
            "horizon": self.horizon,
            "state_scale": self.state_scale,
            "noise": self.noise,
            "return_range": list(self.return_range),
        }

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([states, actions])

    def reward(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return -(quadratic(self.Q, states) + quadratic(self.R, actions))

    def scorable(self, episodes: Episodes) -> np.ndarray:
        sizes = self.features(
            episodes.state / self.state_scale, episodes.action / self.action_scale
        )
        return (np.abs(sizes) <= DIVERGED).all(axis=1)

    def block_prior(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        sd = self.state_scale[:, None] / (self.state_scale if name == "A" else self.action_scale)
        return np.zeros_like(sd), sd

    def summarise(self, context: np.ndarray) -> np.ndarray:
        if (np.abs(context) > DIVERGED * self.state_scale).any():
            raise ValueError(
                f"An episode starts at {context}, over {DIVERGED:,.0f} times the state_scale "
                f"{self.state_scale}. Give the class the size of real start states."
            )
        return np.append(np.outer(context, context), 1.0)

    def value_function(self, W: np.ndarray, noise: np.ndarray) -> np.ndarray:
        costs, _ = riccati(W, self.Q, self.R, self.horizon)
        return np.append(-costs[0], expected_value(costs, noise, np.zeros_like(self.Q)))

    def symbolic_value(self, W: Any, noise: Any, start: Any) -> Any:
        moment = start[:-1].reshape(self.Q.shape)
        return RiccatiValue(self.horizon)(W, noise, moment, self.Q, self.R)[0]

    def plan(self, parameters: Parameters, context: Any) -> LinearPlan:
        W, noise = self.arrays(parameters)
        costs, gains = riccati(W, self.Q, self.R, self.horizon)
        return LinearPlan(gains, expected_value(costs, noise, np.outer(context, context)))


def quadratic(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return v' M v for each vector along the last axis."""
    return np.sum((vectors @ matrix) * vectors, axis=-1)


def cost_matrices(Q: ArrayLike, R: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the costs of states and of actions as matrices, or say what is wrong with them."""
    return _cost_matrix(Q, "Q", definite=False), _cost_matrix(R, "R", definite=True)


def _side(matrix: Any) -> int:
    return len(matrix) if isinstance(matrix, list | tuple) or np.ndim(matrix) else 1


def _cost_matrix(values: ArrayLike, name: str, definite: bool) -> np.ndarray:
    matrix = np.atleast_2d(finite_array(values, name))
    if matrix.shape != (len(matrix),) * 2:
        raise ValueError(
            f"{name} must be a square matrix, not of shape {np.shape(values)}. For one cost per "
            f"coordinate, give np.diag({name})."
        )
    # Scaled to a unit diagonal, the checks do not depend on the coordinates' units.
    units = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
    scaled = matrix / np.outer(units, units)
    if not np.allclose(scaled, scaled.T, rtol=0, atol=1e-6):
        raise ValueError(f"{name} must be symmetric. Use ({name} + {name}.T) / 2.")
    least = np.linalg.eigvalsh(scaled)[0]
    if least < (1e-12 if definite else -1e-6) or not (np.diag(matrix) > 0).any():
        kind = "definite" if definite else "semidefinite and not zero"
        raise ValueError(
            f"{name} must be positive {kind}, but its least eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}. It is a cost: the reward is -(x'Qx + a'Ra)."
        )
    return (matrix + matrix.T) / 2
