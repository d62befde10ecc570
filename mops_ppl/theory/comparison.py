"""Weighted models set against the true one, in the paper's units."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.agent import MOPS
from mops_ppl.classes.base import ModelClass, check_distributions, check_size, finite_array
from mops_ppl.classes.enumerable import INDEX, Enumerable
from mops_ppl.classes.finite_state import FiniteStateClass
from mops_ppl.diagnostics.truth import Tables, bellman_error, hellinger_loss
from mops_ppl.envs.meter import true_tables
from mops_ppl.planning.induction import backward_induction, expand, occupancy
from mops_ppl.results.drawn import Drawn, has_tables
from mops_ppl.samplers import Enumeration
from mops_ppl.spaces import positive_integer

Models = MOPS | ModelClass
TrueModel = gym.Env | tuple[ArrayLike, ArrayLike] | int
Contexts = Iterable[Any] | None

# A Bellman error this small is rounding. Divided by a loss of exactly 0, it would read as infinite.
ROUNDING = 1e-13


class Comparison:
    """Models and the truth as tables, with rewards divided by the width of the return range.

    The arguments are those of `theory.decoupling`.

    Attributes
    ----------
    models : list of Tables
    weights : ndarray, shape (model,)
    contexts : list of int
        Codes of start states.
    actions : ndarray, shape (model, step, state)
    values : ndarray, shape (model, state)
        V_M from each start state, in the paper's units.
    """

    def __init__(
        self,
        models: Models,
        truth: TrueModel,
        contexts: Contexts = None,
        weights: ArrayLike | None = None,
        draws: int = 200,
    ) -> None:
        self.model_class = model_class = _table_class(models)
        self.horizon = model_class.horizon
        self.width = model_class.return_range[1] - model_class.return_range[0]
        if not np.isfinite(self.width):
            raise ValueError(f"The paper's quantities need a finite return_range: {model_class!r}.")
        self.truth = _read_truth(truth, model_class)
        self.contexts = _read_contexts(contexts, models, model_class)
        count = model_class.n_models if isinstance(model_class, Enumerable) else draws
        entries = positive_integer(count, "draws") * self.horizon * model_class.n_states
        check_size(4 * entries, f"Comparing {count:,} models with the truth")
        self.models, own = _read_models(models, model_class, draws)
        given = own if weights is None else finite_array(weights, "weights")
        if given.shape != own.shape or (given < 0).any() or not given.any():
            raise ValueError(f"weights must be {len(own)} numbers, none negative and not all 0.")
        self.weights = given / given.sum()
        self.values, self.actions = map(np.stack, zip(*map(self.solve, self.models), strict=True))

    def solve(self, model: Tables) -> tuple[np.ndarray, np.ndarray]:
        """Return the value of each start state, and the optimal actions (step, state)."""
        values, actions = backward_induction(*model, self.horizon)
        return values[0, :-1] / self.width, actions

    @cached_property
    def errors(self) -> np.ndarray:
        """Each model's Bellman error at its own action, of shape (model, step, state)."""
        errors = np.empty(self.actions.shape)
        for index, model in enumerate(self.models):
            every = bellman_error(model, self.truth, self.horizon) / self.width
            errors[index] = chosen(every, self.actions[index])
        return np.where(np.abs(errors) < ROUNDING, 0.0, errors)

    def reached(self, actions: np.ndarray, context: int) -> np.ndarray:
        """Return the chance of each (step, state) when a policy runs in the true model."""
        start = (np.arange(self.truth.n_states) == context).astype(float)
        return occupancy(self.truth.rows, actions, self.truth.n_actions, start)

    def occupancies(self, context: int) -> np.ndarray:
        """Return `reached` for each model's policy, of shape (model, step, state)."""
        return np.stack([self.reached(actions, context) for actions in self.actions])

    def mean_loss(self) -> np.ndarray:
        """Return the weighted mean of the loss l, of shape (step, state, action)."""
        truth, total = self._scaled(self.truth), np.zeros((self.horizon, *self.truth[2:]))
        for weight, model in zip(self.weights, self.models, strict=True):
            total += weight * hellinger_loss(self._scaled(model), truth)
        return total

    def dense(self, model: Tables) -> tuple[np.ndarray, np.ndarray]:
        """Return P (step, state, action, outcome) and R. Their step axes may have length 1."""
        shape, columns = (-1, model.n_states, model.n_actions), model.n_states + 1
        P = expand(model.rows, columns).reshape(*shape, columns)
        return P, self._scaled(model).R.reshape(shape)

    def misfits(self) -> Iterable[np.ndarray]:
        """Yield each model's |R_M - R*| + TV(P_M, P*), of shape (step, state, action).

        It is the largest gap in the mean of r + g(x'), over all g with values in [0, 1].
        """
        true_P, true_R = self.dense(self.truth)
        for P, R in map(self.dense, self.models):
            misfit = np.abs(R - true_R) + np.abs(P - true_P).sum(axis=-1) / 2
            misfit[misfit < ROUNDING] = 0
            yield np.broadcast_to(misfit, (self.horizon, *misfit.shape[1:]))

    def _scaled(self, model: Tables) -> Tables:
        return model._replace(R=model.R / self.width)


def chosen(table: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Read a (step, state, action) table at actions of shape ([model,] step, state)."""
    horizon, n_states = actions.shape[-2:]
    return table[np.arange(horizon)[:, None], np.arange(n_states), actions]


def _table_class(models: Models) -> FiniteStateClass:
    model_class = models.model_class if isinstance(models, MOPS) else models
    if not isinstance(models, MOPS | Enumerable):
        raise TypeError(f"models must be an agent or a Finite class, not {models!r:.80}.")
    if not has_tables(model_class):
        raise ValueError(
            f"This is computed from tables of P and R, and {model_class!r} has none that serve "
            "every context. For a bound, use decoupling_bound(generator, model_class.dimensions())."
        )
    return cast(FiniteStateClass, model_class)


def _read_models(
    models: Models, model_class: FiniteStateClass, draws: int
) -> tuple[list[Tables], np.ndarray]:
    if isinstance(models, MOPS) and not isinstance(models.sampler, Enumeration):
        drawn = models.sampler.sample(models.posterior.target, draws, 1, models.stream("theory"))
        return [Drawn(draw, model_class).tables.copy() for draw in drawn], np.ones(draws)
    finite = cast(Enumerable, model_class)
    weights = models.probabilities().values if isinstance(models, MOPS) else finite.weights
    return [_candidate(model_class, index) for index in range(len(weights))], weights


def _candidate(model_class: FiniteStateClass, index: int) -> Tables:
    return Tables.from_dense(*model_class.evaluate({INDEX: np.array(index)}))


def _read_truth(truth: TrueModel, model_class: FiniteStateClass) -> Tables:
    size = (model_class.n_states, model_class.n_actions)
    if isinstance(truth, gym.Env):
        found = true_tables(truth, model_class.states, model_class.actions)
        if found is None:
            raise ValueError("The environment does not expose its tables. Give truth=(P, R).")
        if not model_class.terminates and (found.rows.column == size[0]).any():
            raise ValueError(
                "The environment ends episodes, and the class has no outcome for that. Give "
                "truth=(P, R) with absorbing final states."
            )
        return Tables(*found, *size)
    if isinstance(truth, int | np.integer) and isinstance(model_class, Enumerable):
        if truth not in range(model_class.n_models):
            raise ValueError(f"truth={truth} is no index into {model_class.n_models} models.")
        return _candidate(model_class, int(truth))
    if not (isinstance(truth, tuple | list) and len(truth) == 2):
        raise TypeError(
            "truth must be an environment, a pair (P, R), or an index into a Finite class, not "
            f"{truth!r:.80}."
        )
    P, R = finite_array(truth[0], "The true P"), finite_array(truth[1], "The true R")
    steps = {P.shape[:-3], R.shape[:-2]} - {(), (model_class.horizon,)}
    if R.shape[-2:] != size or steps:
        raise ValueError(
            f"The true P and R have shapes {P.shape} and {R.shape}, but the class has "
            f"([step,] state, action) = ([{model_class.horizon},] {size[0]}, {size[1]})."
        )
    check_distributions(P, "P")
    return Tables.from_dense(P, R)


def _read_contexts(contexts: Contexts, models: Models, model_class: FiniteStateClass) -> list[int]:
    if contexts is not None:
        if not (codes := sorted({model_class.states.encode(context) for context in contexts})):
            raise ValueError("contexts must list at least one start state.")
        return codes
    if isinstance(models, MOPS) and models.n_episodes:
        return np.unique(models.posterior.history.since(0).context).tolist()
    return list(range(model_class.n_states))
