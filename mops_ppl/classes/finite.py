"""A finite list of tabular models, whose posterior is exact by enumeration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from mops_ppl.classes.base import (
    UNBOUNDED,
    ModelClass,
    Parameters,
    check_distributions,
    check_size,
    finite_array,
    read_horizon,
)
from mops_ppl.classes.candidates import Candidates, Listed
from mops_ppl.classes.enumerable import INDEX, Enumerable, Totals
from mops_ppl.classes.finite_state import FiniteStateClass
from mops_ppl.classes.structure import Allowed, Terminal, read_allowed, read_terminal
from mops_ppl.compiled import jit
from mops_ppl.history import Episodes
from mops_ppl.mdp.induction import first_row, optimal_values
from mops_ppl.mdp.plan import Plan, TablePlan
from mops_ppl.mdp.rows import compress
from mops_ppl.spaces import Labels


class Finite(Enumerable, FiniteStateClass):
    """Candidate MDPs given as tables.

    Parameters
    ----------
    P : array_like, shape (model, [step,] state, action, next_state)
        One more column than there are states means "the episode ends". Without it, a terminated
        row counts as a plain move, so name the final states in `terminal`, or make them absorbing
        and rewardless.
    R : array_like, shape (model, [step,] state, action)
        Mean rewards.
    horizon : int or None
        None needs a discount below 1.
    weights : array_like, shape (model,), optional
        Prior weights, equal by default. A PyMC prior on `model_index` replaces them.
    reward_range : (float, float), optional
        Bounds on one reward. Without them any finite reward is accepted.
    return_range : (float, float), optional
        By default the span of the candidates' optimal values, 0 and 1.
    discount : float
        In (0, 1].
    allowed : array_like of bool, shape (state, action), or dict, optional
        The actions of each state. A reward of -inf or a row of zeros, in every model and at every
        step, also means that an action is not allowed.
    terminal : list, optional
        States whose arrival ends the episode.

    Examples
    --------
    >>> two_arms = Finite(np.ones((2, 1, 2, 1)), [[[0.5, 0]], [[0.5, 1]]], None, discount=0.5)
    >>> two_arms.values(0).round(9).tolist()
    [1.0, 2.0]
    """

    def __init__(
        self,
        P: ArrayLike,
        R: ArrayLike,
        horizon: int | None,
        weights: ArrayLike | None = None,
        *,
        reward_range: tuple[float, float] | None = UNBOUNDED,
        return_range: tuple[float, float] | None = None,
        discount: float = 1.0,
        allowed: Allowed = None,
        terminal: Terminal = None,
    ) -> None:
        P, (R, refused) = finite_array(P, "P"), _read_rewards(R)
        _check_shapes(P.shape, R.shape, read_horizon(horizon, discount))
        n_states, n_actions, n_columns = P.shape[-3:]
        states = Labels(n_states, "state")
        stated = read_allowed(allowed, states, Labels(n_actions, "action"))
        used = stated & ~read_terminal(terminal, states)[:, None]
        super().__init__(
            states,
            n_actions,
            horizon,
            reward_range=reward_range,
            return_range=return_range,
            terminates=n_columns > n_states,
            per_step=P.ndim == 5 or R.ndim == 4,
            discount=discount,
            allowed=stated & ~_marked(refused, ~P.any(axis=-1), used),
            terminal=terminal,
        )
        self.P, self.R, self.may_end_early = P, R, True
        check_distributions(P, "P", self.allowed)
        self.check_rewards(R[..., self.allowed], "R")
        self.reward_span = _span(R[..., self.allowed])
        check_size(len(P) * self.n_steps * n_states, "The candidates' policies")
        self.set_weights(len(P), weights)
        self._solved: tuple[Any, ...] = (-1, np.empty(0), np.empty(0))
        if return_range is None:
            self.return_range = _span(self._solution()[0])
        # With the model axis last, scoring a transition reads two contiguous vectors.
        rows = P.reshape(len(P), -1, n_columns)
        with np.errstate(divide="ignore", invalid="ignore"):
            self._log_P = np.log(np.ascontiguousarray(rows.transpose(1, 2, 0)))
        self._R = np.ascontiguousarray(R.reshape(len(R), -1).T)

    def normal_arguments(self) -> dict[str, Any]:
        return super().normal_arguments() | {"P": self.P, "R": self.R, "weights": self.weights}

    @staticmethod
    def of(
        model_class: ModelClass, candidates: Listed, weights: ArrayLike | None = None
    ) -> Candidates:
        """List models of any class, such as a grid of `LQR` systems, for exact enumeration.

        Parameters
        ----------
        model_class : ModelClass
            It gives the likelihood and the planner. Its default prior plays no part.
        candidates : list of dict, or dict of array_like
            Each model's parameters by name, or each parameter with a first axis over the models.
        weights : array_like, shape (model,), optional
            Prior weights, equal by default. A PyMC prior on `model_index` replaces them.

        Returns
        -------
        Candidates

        Examples
        --------
        >>> import mops_ppl as mops
        >>> arm = mops.Tabular(1, 1, horizon=3)
        >>> Finite.of(arm, [{"P": [[[1]]], "R": [[r]]} for r in (0, 1)]).values(0).tolist()
        [0.0, 3.0]
        """
        return Candidates(model_class, candidates, weights)

    def tables(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        index = pt.cast(parameters[INDEX], "int64")
        return pt.constant(self.P)[index], pt.constant(self.R)[index]

    def evaluate(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        index = int(parameters[INDEX])
        return self.P[index], self.R[index]

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        index, (values, actions) = int(parameters[INDEX]), self._solution()
        return TablePlan(actions[index], values.item(context, index))

    def score(self, episodes: Episodes, totals: Totals) -> None:
        ended = episodes._replace(next_state=self.outcomes(episodes))
        _score(self._log_P, self._R, self._solution()[0], self.n_actions, ended, totals)

    def values(self, context: Any) -> np.ndarray:
        return self._solution()[0][context]

    def typical_values(self) -> np.ndarray:
        return self._solution()[0][~self.terminal].mean(axis=0)

    def _solution(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `_solve_all` under the actions that are allowed now."""
        if self._solved[0] != self.revision:
            rows = self.P.reshape(len(self.P), -1, self.n_columns)
            task = self.allowed, self.horizon or 0, self.discount
            self._solved = self.revision, *_solve_all(rows, self.R.reshape(len(rows), -1), *task)
        return self._solved[1:]


def _read_rewards(R: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the rewards with 0 in the place of -inf, and where that was."""
    try:
        given = np.array(R, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"R must be a rectangular array of numbers: {error}") from None
    refused = given == -np.inf
    return finite_array(np.where(refused, 0, given), "R"), refused


def _marked(refused: np.ndarray, empty: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return the `used` pairs that a reward of -inf or a row of zeros marks as not allowed."""
    refused, empty = (x.reshape(len(x), -1, *used.shape) for x in (refused, empty))
    marks = (refused | empty) & used
    always = marks.all(axis=(0, 1))
    for model, _, state, action in np.argwhere(marks & ~always)[:1]:
        raise ValueError(
            f"Model {model} gives state {state} and action {action} a reward of -inf or a row of "
            "zeros. That means 'not allowed' only if every model does so, at every step. Give "
            "allowed= for the actions that no model may take."
        )
    return always


def _span(values: np.ndarray) -> tuple[float, float]:
    return min(0.0, float(values.min())), max(1.0, float(values.max()))


def _check_shapes(p: tuple[int, ...], r: tuple[int, ...], horizon: int | None) -> None:
    if len(p) not in (4, 5) or 0 in p or p[-1] - p[-3] not in (0, 1):
        raise ValueError(f"P must have shape (model, [step,] state, action, next_state), not {p}.")
    if len(r) not in (3, 4) or (r[0], *r[-2:]) != (p[0], *p[-3:-1]):
        raise ValueError(
            f"R must have shape (model, [step,] state, action) = ({p[0]}, [{horizon},] {p[-3]}, "
            f"{p[-2]}), to match P, not {r}."
        )
    for name, steps in (("P", p[1:-3]), ("R", r[1:-2])):
        if steps not in ((), (horizon,)):
            raise ValueError(f"{name} has tables for {steps[0]} steps, but horizon is {horizon}.")


@jit
def _solve_all(
    P: np.ndarray, R: np.ndarray, allowed: np.ndarray, horizon: int, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return start values (state, model) and optimal actions (model, step, state)."""
    starts = np.empty((len(allowed), len(P)))
    policies = np.empty((len(P), max(horizon, 1), len(allowed)), np.int32)
    for model in range(len(P)):
        values, actions = optimal_values(compress(P[model]), R[model], allowed, horizon, discount)
        for state in range(len(allowed)):
            starts[state, model] = values[0, state]
            for step in range(len(actions)):
                policies[model, step, state] = actions[step, state]
    return starts, policies


@jit
def _score(
    log_P: np.ndarray,
    R: np.ndarray,
    values: np.ndarray,
    n_actions: int,
    episodes: Episodes,
    totals: Totals,
) -> None:
    """Run `Finite.score`, for episodes whose `next_state` is a column of P."""
    (n_states, n_models), (squared_error, log_likelihood, value) = values.shape, totals
    for context in episodes.context:
        for model in range(n_models):
            value[model] += values[context, model]
    for i in range(len(episodes.step)):
        if episodes.keep[i]:
            pair, step = episodes.state[i] * n_actions + episodes.action[i], episodes.step[i]
            log_p = log_P[first_row(len(log_P), n_states * n_actions, step) + pair]
            mean = R[first_row(len(R), n_states * n_actions, step) + pair]
            column, reward = episodes.next_state[i], episodes.reward[i]
            for model in range(n_models):
                squared_error[model] += (mean[model] - reward) ** 2
                log_likelihood[model] += log_p[column, model]
