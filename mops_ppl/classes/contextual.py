"""Finite MDPs whose tables depend on a vector that is observed at the start of each episode."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax

from mops_ppl.classes.base import (
    Dimensions,
    Parameters,
    Terms,
    check_distributions,
    check_size,
    finite_array,
    read_horizon,
    running_mean,
)
from mops_ppl.classes.finite_state import next_state_labels
from mops_ppl.classes.linear_rewards import LinearRewardClass
from mops_ppl.classes.structure import Allowed, Possible, Terminal
from mops_ppl.history import Episodes, Statistics
from mops_ppl.history.contextual import ContextCounts
from mops_ppl.history.reward_sums import linear_means, squared_error
from mops_ppl.mdp import TableMDP, contextual
from mops_ppl.mdp.plan import Plan
from mops_ppl.priors.structured import logit_weights
from mops_ppl.spaces import Box, Labels, as_labels, positive_integer


class Contextual(LinearRewardClass):
    """A multinomial logit for each pair's transitions, and a linear model for its reward.

    With the features x = (1, context), ``P(. | s, a) = softmax(x @ P_weights[s, a])`` and
    ``R(s, a) = x @ R_weights[s, a]``. A coordinate of the context with two finite bounds is first
    mapped from them to [-1, 1]. Any other enters as it is.

    Parameters
    ----------
    n_states : int or sequence
        How many there are, or their labels.
    n_actions : int or sequence
    horizon : int or None
    contexts : int, Box or (low, high)
        The length of the context, or a box, or two vectors of bounds. `run` takes each episode's
        context from ``info["context"]``, and `tell` from the column `context`.
    start : state or array_like of shape (state,)
        The first state or the chance of each, which V_M(context) refers to. By default the first
        one listed. A policy is optimal from every state, whatever this is.
    reward_range : (float, float) or None
        Bounds on one reward, if you know any.
    terminates : bool
        Adds a last `next_state` column for "the episode ends".
    return_range : (float, float), optional
        Bounds on an episode's return, if you know tighter ones than `reward_range` implies.
    discount : float
        In (0, 1]. Below 1, `horizon` may be None.
    allowed : array_like of bool, shape (state, action), or dict, optional
        The actions of each state.
    terminal : list, optional
        States whose arrival ends the episode.
    possible : array_like of bool, shape (state, action, next_state), or callable, optional
        Where each pair can lead. The softmax runs over those next states alone.

    Attributes
    ----------
    reachable : ndarray of bool, shape (pair, next_state)
        The columns that the softmax runs over.

    Examples
    --------
    >>> clinic = Contextual(["ill", "well"], ["wait", "treat"], 8, contexts=([18], [90]))
    >>> clinic.shapes
    {'P_weights': (2, 2, 2, 2), 'R_weights': (2, 2, 2)}
    """

    conjugate_family = "contextual"
    actions: Labels
    contexts: Box

    def __init__(
        self,
        n_states: int | Iterable[Any] | Labels,
        n_actions: int | Iterable[Any] | Labels,
        horizon: int | None,
        contexts: int | Box | ArrayLike,
        *,
        start: Any = None,
        reward_range: tuple[float, float] | None = (0, 1),
        terminates: bool = False,
        return_range: tuple[float, float] | None = None,
        discount: float = 1.0,
        allowed: Allowed = None,
        terminal: Terminal = None,
        possible: Possible = None,
    ) -> None:
        states, actions = as_labels(n_states, "state"), as_labels(n_actions, "action")
        box, n_columns = _read_contexts(contexts), states.n + bool(terminates)
        n_pairs, n_features = states.n * actions.n, 1 + box.size
        check_size(n_pairs * n_features * n_columns, "P_weights")
        check_size(n_pairs * n_features**2, "The covariances of R_weights")
        check_size((read_horizon(horizon, discount) or 1) * states.n, "A policy")
        super().__init__(
            states,
            actions,
            horizon,
            contexts=box,
            reward_range=reward_range,
            return_range=return_range,
            terminates=terminates,
            discount=discount,
            allowed=allowed,
            terminal=terminal,
            possible=possible,
        )
        self.reachable = np.full((n_pairs, n_columns), self.possible is None)
        if self.possible is not None:
            self.reachable[self.possible.row, self.possible.column] = True
            self.reachable[~self.allowed.ravel()] = True
        self.start = _read_start(start, states)
        self._bounded = bounded = np.isfinite(box.low) & np.isfinite(box.high)
        low, high = np.where(bounded, box.low, -1.0), np.where(bounded, box.high, 1.0)
        self.features = partial(
            _features, (low + high) / 2, np.where(low < high, high - low, 2) / 2
        )
        following = next_state_labels(states, terminates)
        self.coords = {
            "state": states.coordinate,
            "action": actions.coordinate,
            "feature": np.array(["intercept", *(f"context{k}" for k in range(box.size))]),
            "next_state": following,
        }
        self.dims = {
            "P_weights": ("state", "action", "feature", "next_state"),
            "R_weights": ("state", "action", "feature"),
        }
        self._choose_cells(state=states, action=actions)
        self.weight_level = np.eye(1, n_features)[0]
        self.weight_scale = np.append(1, np.full(box.size, 1 / math.sqrt(box.size)))

    def normal_arguments(self) -> dict[str, Any]:
        bounds = np.array([self.contexts.low, self.contexts.high])
        return super().normal_arguments() | {"contexts": bounds, "start": self.start}

    def default_prior(self, name: str) -> Any:
        return logit_weights(self) if name == "P_weights" else super().default_prior(name)

    def statistics(self) -> Statistics:
        known = self.features, self._bounded, self.terminal, self._cells, self.reward_range
        return ContextCounts(self.shapes["P_weights"], *known)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        W, theta = self._by_pair({name: pt.as_tensor(x) for name, x in parameters.items()})
        known = self.reachable, data["context_table"]
        return Terms(
            squared_error=squared_error(linear_means(theta, data), data),
            count=data["reward_count"],
            log_likelihood=contextual.log_likelihood(W, *known, data["cell_table"]),
            value=contextual.optimal_value(W, theta, *known, self.start, *self.task(data)),
        )

    def evaluate(self, parameters: Parameters, context: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return one model's P (state, action, next_state) and R (state, action) in a context."""
        x = self.features(self.contexts.encode(context)[None])[0]
        logits = x @ parameters["P_weights"]
        logits = np.where(self.reachable.reshape(logits.shape), logits, -np.inf)
        return softmax(logits, axis=-1), parameters["R_weights"] @ x

    def mdp(self, parameters: Parameters, context: Any = None) -> TableMDP:
        return self.mean_mdp([parameters], context)

    def mean_mdp(self, draws: Iterable[Parameters], context: Any = None) -> TableMDP:
        if context is None:
            raise ValueError("A model of Contextual depends on the context, so give one.")
        # The mean of the tables is the predictive law, which that of the logits is not.
        P, R = running_mean(self.evaluate(draw, context) for draw in draws)
        return TableMDP.from_dense(P, R, *self.task())

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        return self.mdp(parameters, context).plan(self.start)

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        (mean, logits), column = self._rows(parameters, episodes), self.outcomes(episodes)
        return mean, log_softmax(logits, axis=-1)[np.arange(len(column)), column]

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        _, logits = self._rows(parameters, episodes)
        return self.arrivals(episodes, (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1))

    def start_law(self, context: Any) -> np.ndarray:
        return self.start

    def start_states(self, context: Any, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.states.n, size, p=self.start / self.start.sum())

    def action_features(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.actions.n), np.eye(self.actions.n)

    def dimensions(self) -> Dimensions:
        """Return those of a table, since the paper's factorisations hold context by context."""
        return Dimensions(self.states.n, self.actions.n, self.states.n * self.actions.n)

    def _by_pair(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        n_states, n_actions, *rest = self.shapes["P_weights"]
        W = parameters["P_weights"].reshape((n_states * n_actions, *rest))
        return W, parameters["R_weights"].reshape((n_states * n_actions, rest[0]))

    def _rows(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, ...]:
        """Return each row's mean reward and its logits."""
        (W, theta), x = self._by_pair(parameters), self.features(episodes.context)[episodes.episode]
        pair = episodes.state * self.actions.n + episodes.action
        logits = sum(x[:, f, None] * W[pair, f] for f in range(x.shape[1]))
        return np.vecdot(x, theta[pair]), np.where(self.reachable[pair], logits, -np.inf)


def _features(centre: np.ndarray, scale: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    # Adding 0 turns -0.0 into 0.0, so that equal contexts have equal bytes.
    return np.column_stack([np.ones(len(contexts)), (contexts - centre) / scale + 0.0])


def _read_contexts(contexts: Any) -> Box:
    if isinstance(contexts, Box):
        contexts = contexts.low, contexts.high
    if not isinstance(contexts, Iterable):
        check_size(positive_integer(contexts, "The length of a context"), "A context")
        return Box(contexts, name="context")
    try:
        low, high = np.array(contexts, dtype=float)
        [size] = low.shape
    except TypeError, ValueError:
        raise ValueError(
            "contexts must be a length, a Box, or (low, high) as two vectors of one length, not "
            f"{contexts!r}."
        ) from None
    return Box(size, low, high, name="context")


def _read_start(start: Any, states: Labels) -> np.ndarray:
    # A state's own label may be a vector of integers, so floats always mean chances.
    if np.ndim(start) != 1 or np.asarray(start).dtype.kind != "f":
        try:
            return np.eye(1, states.n, 0 if start is None else states.encode(start))[0]
        except ValueError as error:
            if np.shape(start) != (states.n,):
                raise ValueError(f"start must be a state or the chance of each. {error}") from None
    chances = finite_array(start, "start")
    if chances.shape != (states.n,):
        raise ValueError(f"start has {len(chances)} chances, for {states.n} states.")
    check_distributions(chances[None], "start")
    return chances
