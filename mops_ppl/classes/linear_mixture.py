"""Linear mixture MDPs (Appendix C.2): a few unknown weights on known tables.

Only *edges* are stored: the transitions that some kernel allows. Memory, the likelihood and a
planning step each cost one pass over them.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from mops_ppl.classes.base import (
    UNBOUNDED,
    Dimensions,
    Parameters,
    Terms,
    check_distributions,
    check_size,
    read_horizon,
)
from mops_ppl.classes.linear_base import LinearClass, known_array, simplex_prior
from mops_ppl.classes.linear_rewards import feature_scale
from mops_ppl.classes.polytope import valid_weights
from mops_ppl.classes.structure import Allowed, Terminal, read_allowed, read_terminal
from mops_ppl.history import Episodes
from mops_ppl.history.regression_calibration import Rule
from mops_ppl.history.visits import Coded
from mops_ppl.mdp import Rows, Support, TableMDP
from mops_ppl.mdp.table_value import optimal_value
from mops_ppl.spaces import Labels

ROUNDING = 1e-9  # how far below 0 a sum of signed features may fall


class LinearMixture(LinearClass):
    """P = sum_k theta[k] kernels[k], with `theta` flat Dirichlet by default.

    Parameters
    ----------
    kernels : array_like, shape (kernel, state, action, next_state)
        One more column than there are states means "the episode ends". Without it, an episode may
        end early only in a state that is terminal, or absorbing and rewardless.
    rewards : array_like, shape ([kernel,] state, action), or None
        Known mean rewards. Those given per kernel are mixed by `theta` too.
    horizon : int or None
    reward_features : array_like, shape (state, action, reward_feature), optional
        With ``rewards=None``: R = reward_features @ reward_weights, and `reward_weights` is a
        parameter, normal by default.
    successors : array_like of int, shape (state, action, branch), optional
        For many states. The last axis of `kernels` then runs over these next states, which may
        repeat. The number of states stands for "the episode ends".
    signed : bool
        Whether `kernels` may be any features. See `from_features`.
    reward_range : (float, float), None or "auto"
        Bounds on one reward. "auto" is none if rewards are known, and (0, 1) if they are learned.
    return_range : (float, float), optional
        By default it follows from the known rewards, or else from `reward_range`.
    discount : float
        In (0, 1]. Below 1, `horizon` may be None.
    allowed : array_like of bool, shape (state, action), or dict, optional
        The actions of each state. The kernels' rows for other actions are ignored.
    terminal : list, optional
        States whose arrival ends the episode.

    Attributes
    ----------
    edge_features : ndarray, shape (edge, kernel)

    Examples
    --------
    >>> stay, swap = np.eye(2)[:, None], np.eye(2)[::-1, None]
    >>> coin = LinearMixture([stay, swap], rewards=[[0], [1]], horizon=3)
    >>> coin.plan({"theta": np.array([0.5, 0.5])}, 0).value
    1.0
    """

    conjugate_family = "linear"
    actions: Labels

    def __init__(
        self,
        kernels: ArrayLike,
        rewards: ArrayLike | None,
        horizon: int | None,
        *,
        reward_features: ArrayLike | None = None,
        successors: ArrayLike | None = None,
        signed: bool = False,
        reward_range: tuple[float, float] | Literal["auto"] | None = "auto",
        return_range: tuple[float, float] | None = None,
        discount: float = 1.0,
        allowed: Allowed = None,
        terminal: Terminal = None,
    ) -> None:
        self.signed = bool(signed)
        self._read_kernels(known_array(kernels, "kernels"), successors, allowed, terminal)
        check_size((read_horizon(horizon, discount) or 1) * self.n_states, "A policy")
        self._read_rewards(rewards, reward_features)
        if isinstance(reward_range, str) and reward_range == "auto":
            reward_range = (0, 1) if rewards is None else None
        super().__init__(
            Labels(self.n_states),
            Labels(self.n_actions, "action"),
            horizon,
            reward_range=reward_range,
            return_range=return_range,
            terminates=bool((self._edges.column == self.n_states).any()),
            discount=discount,
            allowed=allowed,
            terminal=terminal,
        )
        self.may_end_early, table = True, self._reward_table[self.allowed.ravel()]
        self.coords = {"kernel": np.arange(self.edge_features.shape[1])}
        self.dims = {"theta": ("kernel",)}
        self._choose_cells(state=self.states, action=self.actions)
        if rewards is None:
            self._add_reward_weights(table)
        else:
            self._use_known_rewards(table, return_range)
        pair = self._edges.row
        if self.signed:
            rows, row = np.unique(
                np.append(pair, np.flatnonzero(self.allowed)), return_inverse=True
            )
            self._polytope = valid_weights(self.edge_features, row[: len(pair)], len(rows))
        lively = self._reward_table.any(axis=1) & self.allowed.ravel()
        lively[pair[self._edges.column != pair // self.n_actions]] = True
        self._final = ~lively.reshape(self.n_states, -1).any(axis=1)

    @classmethod
    def from_features(
        cls,
        features: ArrayLike,
        reward_features: ArrayLike | None,
        horizon: int | None,
        *,
        rewards: ArrayLike | None = None,
        **options: Any,
    ) -> LinearMixture:
        """Build the general form: P = features @ theta and R = reward_features @ reward_weights.

        The default prior on `theta` covers all weights that give probabilities, negative ones too.

        Parameters
        ----------
        features : array_like, shape (state, action, next_state, feature)
            Of any sign and scale. In `theta`, their last axis is called `kernel`.
        reward_features : array_like, shape (state, action, reward_feature), or None
        horizon : int or None
        rewards : array_like, shape (state, action), optional
            Known mean rewards, in place of `reward_features`.
        **options
            The other keywords of `LinearMixture`.

        Returns
        -------
        LinearMixture

        Examples
        --------
        >>> stay_or_swap = np.stack([np.eye(2), 1 - np.eye(2)], axis=-1)[:, None]
        >>> LinearMixture.from_features(stay_or_swap, None, 5, rewards=[[0], [1]]).shapes
        {'theta': (2,)}
        """
        table = known_array(features, "features")
        if table.ndim != 4:
            raise ValueError(
                f"features must have shape (state, action, next_state, feature), not {table.shape}."
            )
        kernels = np.moveaxis(table, -1, 0)
        return cls(
            kernels, rewards, horizon, reward_features=reward_features, signed=True, **options
        )

    def normal_arguments(self) -> dict[str, Any]:
        pair, pairs = self._edges.row, (self.n_states, self.n_actions)
        branch = np.arange(len(pair)) - self._edges.start[pair]
        successors = np.zeros((math.prod(pairs), branch.max() + 1), np.int64)
        kernels = np.zeros((self.edge_features.shape[1], *successors.shape))
        successors[pair, branch], kernels[:, pair, branch] = (
            self._edges.column,
            self.edge_features.T,
        )
        table = self._reward_table.reshape(*pairs, -1)
        known = {None: table[..., 0], "theta": np.moveaxis(table, -1, 0)}
        return super().normal_arguments() | {
            "kernels": kernels.reshape(len(kernels), *pairs, -1),
            "rewards": known.get(self.reward_parameter),
            "reward_features": None if self.reward_parameter in known else table,
            "successors": successors.reshape(*pairs, -1),
            "reward_range": None if self.reward_range == UNBOUNDED else self.reward_range,
        }

    def default_prior(self, name: str) -> Any:
        if name != "theta":
            return super().default_prior(name)
        if self.signed:
            return self._polytope.prior(name, self.dims[name])
        return simplex_prior(name, np.ones(self.shapes[name]), self.dims[name])

    def check_parameters(self, parameters: Parameters) -> None:
        if "theta" not in parameters:
            return
        probability = self.edge_features @ parameters["theta"]
        totals = np.bincount(self._edges.row, probability, self.allowed.size)[self.allowed.ravel()]
        if not (probability.min() >= -ROUNDING and np.abs(totals - 1).max() <= 1e-5):
            raise ValueError(
                f"theta = {parameters['theta'].round(4).tolist()} gives rows of P that sum to "
                f"between {totals.min():.6g} and {totals.max():.6g}, with a least entry of "
                f"{probability.min():.3g}. Each must be a distribution; for kernels, use Dirichlet."
            )

    def check_rows(self, episodes: Episodes) -> None:
        ended = self.outcomes(episodes) == self.n_states
        for row in np.flatnonzero(self._find(episodes) < 0)[:1]:
            outcome = "the end" if ended[row] else f"next_state {episodes.next_state[row]}"
            raise ValueError(
                f"No model allows the transition at step {episodes.step[row]} from state "
                f"{episodes.state[row]} with action {episodes.action[row]} to {outcome}: every "
                "kernel gives it probability 0. Add a kernel that allows it."
            )
        early = episodes.terminated & ~ended & (episodes.step < (self.horizon or math.inf) - 1)
        for row in np.flatnonzero(early & ~self._final[episodes.next_state])[:1]:
            raise ValueError(
                f"An episode ends at step {episodes.step[row]} in state "
                f"{episodes.next_state[row]}, but the models go on from there. Name that state in "
                "terminal=, or give the kernels a last column for the end."
            )

    def code(self, episodes: Episodes) -> Coded:
        pair = episodes.state * self.n_actions + episodes.action
        return Coded(np.zeros_like(pair), self._reward_table[pair], self._find(episodes))

    def probabilities(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Any:
        return (self.edge_features @ parameters["theta"])[data["cell_outcome"]]

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        terms = super().terms(parameters, data)
        # A user's prior may reach past the valid weights, and optimism would seek those out.
        valid = pt.all(self.edge_features @ parameters["theta"] >= -ROUNDING)
        return terms._replace(log_likelihood=pt.where(valid, terms.log_likelihood, -np.inf))

    def symbolic_value(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Any:
        P, R = self._tables(parameters)
        R = R.reshape(self.allowed.shape)
        return optimal_value(P, R, data["start_share"], *self.task(data), support=self._edges)

    def assemble(self, parameters: Parameters) -> TableMDP:
        P, R = self._tables(parameters)
        return TableMDP(Rows(*self._edges, P), R, self.n_states, self.n_actions, *self.task())

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.assemble(parameters).simulate(*episodes[:3], rng)[1:]

    def action_features(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.n_actions), np.eye(self.n_actions)

    def dimensions(self) -> Dimensions:
        # Appendix C.2: psi stacks the reward features and each kernel's backup of V_M.
        weights = sum(length for (length,) in self.shapes.values())
        return Dimensions(self.n_states, self.n_actions, weights)

    def _rule(self) -> Rule:
        return Rule(self.reward_range, centred=bool(np.any(self.weight_level)))

    def _tables(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        R = self._reward_table @ self._weights(parameters)
        return self.edge_features @ parameters["theta"], R

    def _find(self, episodes: Episodes) -> np.ndarray:
        """Return each row's edge, or -1 if it has none."""
        pair = episodes.state * self.n_actions + episodes.action
        return self._edges.find(pair, self.outcomes(episodes))

    def _read_kernels(
        self,
        kernels: np.ndarray,
        successors: ArrayLike | None,
        allowed: Allowed,
        terminal: Terminal,
    ) -> None:
        shape = kernels.shape
        fits = len(shape) == 4 and (successors is not None or shape[3] - shape[1] in (0, 1))
        if not (fits and kernels.size):
            raise ValueError(
                f"kernels must have shape (kernel, state, action, next_state), not {shape}. There "
                "is one next_state per state, and optionally one more for the end of the episode."
            )
        _, self.n_states, self.n_actions, _ = shape
        states, actions = Labels(self.n_states), Labels(self.n_actions, "action")
        used = read_allowed(allowed, states, actions) & ~read_terminal(terminal, states)[:, None]
        if not self.signed:
            check_distributions(kernels, "kernels", used)
        state, action, branch = np.nonzero(kernels.any(axis=0) & used[:, :, None])
        column = branch
        if successors is not None:
            column = _checked_successors(successors, shape[1:])[state, action, branch]
        keys = (state * self.n_actions + action) * (self.n_states + 1) + column
        keys, edge = np.unique(keys, return_inverse=True)
        features = np.zeros((len(keys), len(kernels)))
        np.add.at(features, edge, kernels[:, state, action, branch].T)
        real = features.any(axis=1)  # signed features of a repeated successor can cancel
        pair, column = np.divmod(keys[real], self.n_states + 1)
        first = np.searchsorted(pair, np.arange(used.size + 1))
        self._edges = Support(first.astype(np.uint32), column.astype(np.uint32))
        self.edge_features = features[real]

    def _read_rewards(self, rewards: ArrayLike | None, features: ArrayLike | None) -> None:
        pairs, n_kernels = (self.n_states, self.n_actions), self.edge_features.shape[1]
        if rewards is not None and features is None:
            table = known_array(rewards, "rewards")
            if table.shape not in (pairs, (n_kernels, *pairs)):
                raise ValueError(
                    f"rewards must have shape {pairs}, for (state, action), or "
                    f"{(n_kernels, *pairs)} with one table per kernel, not {table.shape}."
                )
            self.reward_parameter = "theta" if table.ndim == 3 else None
            self.known_weights = None if table.ndim == 3 else np.ones(1)
            table = np.moveaxis(table.reshape(-1, *pairs), 0, -1)
        elif features is not None and rewards is None:
            table, self.reward_parameter = (
                known_array(features, "reward_features"),
                "reward_weights",
            )
            if table.ndim != 3 or table.shape[:2] != pairs or not table.size:
                raise ValueError(
                    f"reward_features must have shape ({pairs[0]}, {pairs[1]}, reward_feature), "
                    f"not {table.shape}."
                )
        else:
            raise ValueError(
                "Give either known rewards or reward_features, and None for the other."
            )
        self.n_features = table.shape[-1]
        self._reward_table = np.ascontiguousarray(table.reshape(-1, self.n_features))

    def _add_reward_weights(self, features: np.ndarray) -> None:
        self.coords["reward_feature"] = np.arange(self.n_features)
        self.dims["reward_weights"] = ("reward_feature",)
        self.weight_scale = feature_scale(features)
        level = np.linalg.lstsq(features * self.weight_scale, np.ones(len(features)))[0]
        self.weight_level = level * self.weight_scale
        if not np.allclose(features @ self.weight_level, 1, rtol=0, atol=1e-6):
            self.weight_level = np.zeros(self.n_features)

    def _use_known_rewards(self, table: np.ndarray, return_range: Any) -> None:
        if return_range is None:
            # Counting 0 covers episodes that end early.
            low, high = (
                self.effective_horizon * float(f(table, initial=0)) for f in (np.min, np.max)
            )
            self.return_range = (low, high) if low < high else (0.0, 1.0)
        low, high = self.reward_range
        if not (self.signed and self.reward_parameter) and (
            table.min() < low or table.max() > high
        ):
            raise ValueError(
                f"rewards run from {table.min():g} to {table.max():g}, outside the reward range "
                f"({low:g}, {high:g}). Give the true range as reward_range=(low, high)."
            )


def _checked_successors(successors: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    given = known_array(successors, "successors")
    if given.shape != shape:
        raise ValueError(f"successors must have shape {shape}, as each kernel has: {given.shape}.")
    for where in np.argwhere((given != given.round()) | (given < 0) | (given > shape[0]))[:1]:
        raise ValueError(
            f"successors{where.tolist()} is {given[tuple(where)]:g}, but must be a state from 0 to "
            f"{shape[0] - 1}, or {shape[0]} for the end of the episode."
        )
    return given.astype(np.int64)
