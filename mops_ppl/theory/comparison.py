"""Weighted models set against the true one, in the paper's units."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.agent import MOPS
from mops_ppl.classes.base import ModelClass, check_distributions, check_size, finite_array
from mops_ppl.classes.enumerable import INDEX, Enumerable
from mops_ppl.diagnostics.truth import bellman_error, hellinger_loss
from mops_ppl.envs.meter import find_meter
from mops_ppl.mdp import TableMDP, expand
from mops_ppl.results.drawn import Drawn
from mops_ppl.spaces import positive_integer

Models = MOPS | ModelClass
TrueModel = gym.Env | tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike] | int
Contexts = Iterable[Any] | None

# A Bellman error this small is rounding. Divided by a loss of exactly 0, it would read as infinite.
ROUNDING = 1e-13
# A class with contexts of its own is solved anew in each, so by default only the latest count.
LATEST_CONTEXTS = 20


def comparisons(
    models: Models,
    truth: TrueModel,
    contexts: Contexts = None,
    weights: ArrayLike | None = None,
    draws: int = 200,
) -> Iterator[Comparison]:
    """Yield one comparison for all start states, or one for each of a class's own contexts.

    The arguments are those of `theory.decoupling`.
    """
    model_class = covered_class(models)
    codes = _read_contexts(contexts, models, model_class)
    count = model_class.n_models if isinstance(model_class, Enumerable) else draws
    entries = positive_integer(count, "draws") * model_class.horizon * len(model_class.allowed)
    check_size(4 * entries, f"Comparing {count:,} models with the truth")
    groups = [codes] if model_class.contexts is model_class.states else [[code] for code in codes]
    firsts = [group[0] for group in groups]
    truths = [_read_truth(truth, model_class, context) for context in firsts]
    listed, own = _read_models(models, model_class, draws, firsts)
    given = own if weights is None else finite_array(weights, "weights")
    if given.shape != own.shape or (given < 0).any() or not given.any():
        raise ValueError(f"weights must be {len(own)} numbers, none negative and not all 0.")
    for tables, true_model, group in zip(zip(*listed, strict=True), truths, groups, strict=True):
        yield Comparison(model_class, list(tables), given / given.sum(), true_model, group)


def covered_class(models: Models) -> ModelClass:
    """Return the models' class, or say why the paper's quantities are not computed for it."""
    model_class = models.model_class if isinstance(models, MOPS) else models
    if not isinstance(models, MOPS | Enumerable):
        raise TypeError(f"models must be an agent or a Finite class, not {models!r:.80}.")
    if model_class.discount < 1:
        raise ValueError(f"The paper's results allow no discount, and {model_class!r} has one.")
    if model_class.allowed is None:
        raise ValueError(
            "This is computed from tables of P and R, which need finitely many states and actions, "
            f"and {model_class!r} has none. Its kappa is not known to be 1. With a kappa of your "
            "own, use decoupling_bound(generator, model_class.dimensions(), kappa)."
        )
    if not np.isfinite(model_class.return_range).all():
        raise ValueError(f"The paper's quantities need a finite return_range: {model_class!r}.")
    return model_class


class Comparison:
    """Models and the truth as tables, with rewards divided by the width of the return range.

    Attributes
    ----------
    models : list of TableMDP
    weights : ndarray, shape (model,)
    truth : TableMDP
    contexts : list
        The codes of contexts that these models serve.
    actions : ndarray, shape (model, step, state)
    """

    def __init__(
        self,
        model_class: ModelClass,
        models: list[TableMDP],
        weights: np.ndarray,
        truth: TableMDP,
        contexts: list[Any],
    ) -> None:
        self.model_class, self.models, self.weights = model_class, models, weights
        self.truth, self.contexts, self.horizon = truth, contexts, model_class.horizon
        self.width = model_class.return_range[1] - model_class.return_range[0]
        self.actions = np.stack([model.solve().actions for model in models])

    @cached_property
    def errors(self) -> np.ndarray:
        """Each model's Bellman error at its own action, of shape (model, step, state)."""
        errors = np.empty(self.actions.shape)
        for index, model in enumerate(self.models):
            every = bellman_error(model, self.truth) / self.width
            errors[index] = chosen(every, self.actions[index])
        return np.where(np.abs(errors) < ROUNDING, 0.0, errors)

    def reached(self, actions: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return the chance of each (step, state) when a policy runs in the true model."""
        return self.truth.occupancy(actions, start).sum(axis=-1)

    def occupancies(self, context: Any) -> np.ndarray:
        """Return `reached` for each model's policy, of shape (model, step, state)."""
        start = self.model_class.start_law(context)
        return np.stack([self.reached(actions, start) for actions in self.actions])

    def mean_loss(self) -> np.ndarray:
        """Return the weighted mean of the loss l, of shape (step, state, action)."""
        truth, total = self._scaled(self.truth), np.zeros((self.horizon, *self.truth.allowed.shape))
        for weight, model in zip(self.weights, self.models, strict=True):
            total += weight * hellinger_loss(self._scaled(model), truth)
        return total

    def dense(self, model: TableMDP) -> tuple[np.ndarray, np.ndarray]:
        """Return P (step, state, action, outcome) and R, which are 0 for actions not allowed.

        Their step axes may have length 1.
        """
        allowed, columns = model.allowed, model.n_states + 1
        check_size((len(model.rows.start) - 1) * columns, "The transition table")
        P = expand(model.rows, columns).reshape(-1, *allowed.shape, columns)
        return np.where(allowed[..., None], P, 0), np.where(allowed, model.rewards / self.width, 0)

    def misfits(self) -> Iterable[np.ndarray]:
        """Yield each model's |R_M - R*| + TV(P_M, P*), of shape (step, state, action).

        It is the largest gap in the mean of r + g(x'), over all g with values in [0, 1].
        """
        true_P, true_R = self.dense(self.truth)
        for P, R in map(self.dense, self.models):
            misfit = np.abs(R - true_R) + np.abs(P - true_P).sum(axis=-1) / 2
            misfit[misfit < ROUNDING] = 0
            yield np.broadcast_to(misfit, (self.horizon, *misfit.shape[1:]))

    def _scaled(self, model: TableMDP) -> TableMDP:
        return model.copy(R=model.R / self.width)


def chosen(table: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Read a (step, state, action) table at actions of shape ([model,] step, state)."""
    horizon, n_states = actions.shape[-2:]
    return table[np.arange(horizon)[:, None], np.arange(n_states), actions]


def _read_models(
    models: Any, model_class: ModelClass, draws: int, contexts: list[Any]
) -> tuple[list[list[TableMDP]], np.ndarray]:
    """Return each model's tables in each context, and the models' weights."""
    agent = isinstance(models, MOPS)
    weights = models.sampler.probabilities(models.posterior.target) if agent else models.weights
    if weights is not None:
        indices = ({INDEX: np.array(index)} for index in range(len(weights)))
        return [
            [_tables(model_class, x, context) for context in contexts] for x in indices
        ], weights
    listed = []
    for draw in models.sampler.sample(models.posterior.target, draws, 1, models.stream("theory")):
        drawn = Drawn(draw, model_class)
        listed.append([drawn.mdp(context).tabulate().copy() for context in contexts])
        check_size(draws * sum(len(x.rows.column) for x in listed[-1]), "The draws' tables")
    return listed, np.ones(draws)


def _tables(model_class: Any, parameters: Mapping[str, Any], context: Any) -> TableMDP:
    return model_class.mdp(parameters, context).tabulate()


def _read_truth(truth: TrueModel, model_class: ModelClass, context: Any) -> TableMDP:
    size, horizon = model_class.allowed.shape, model_class.horizon
    if isinstance(truth, gym.Env):
        meter: Any = find_meter(truth, model_class)
        if not hasattr(meter, "mdp"):
            raise ValueError("The environment does not expose its tables. Give truth=(P, R).")
        found = meter.mdp(context).tabulate()
        found = found.replace(horizon=horizon, allowed=model_class.allowed)
        if (
            not model_class.terminates
            and found.expect(np.ones((horizon + 1, size[0]))).min(where=found.allowed, initial=1)
            < 1 - 1e-5
        ):
            raise ValueError(
                "The environment ends episodes, and the class has no outcome for that. Give "
                "truth=(P, R) with absorbing final states."
            )
        return found
    if isinstance(truth, int | np.integer) and isinstance(model_class, Enumerable):
        if truth not in range(model_class.n_models):
            raise ValueError(f"truth={truth} is no index into {model_class.n_models} models.")
        return _tables(model_class, {INDEX: np.array(truth)}, context)
    if isinstance(truth, Mapping):
        family = getattr(model_class, "model_class", model_class)
        parameters = {name: finite_array(x, f"The true {name}") for name, x in truth.items()}
        if {name: x.shape for name, x in parameters.items()} != family.shapes:
            raise ValueError(f"The true parameters must have the shapes {family.shapes}.")
        family.check_parameters(parameters)
        return _tables(family, parameters, context)
    if not (isinstance(truth, tuple | list) and len(truth) == 2):
        raise TypeError(
            "truth must be an environment, a pair (P, R), a dict of the class's parameters or an "
            f"index into a Finite class, not {truth!r:.80}."
        )
    P, R = finite_array(truth[0], "The true P"), finite_array(truth[1], "The true R")
    steps = {P.shape[:-3], R.shape[:-2]} - {(), (horizon,)}
    if R.shape[-2:] != size or P.shape[-3:-1] != size or steps:
        raise ValueError(
            f"The true P and R have shapes {P.shape} and {R.shape}, but the class has "
            f"([step,] state, action) = ([{horizon},] {size[0]}, {size[1]})."
        )
    check_distributions(P, "P", model_class.allowed)
    return TableMDP.from_dense(P, R, horizon, allowed=model_class.allowed)


def _read_contexts(contexts: Contexts, models: Models, model_class: ModelClass) -> list[Any]:
    own = model_class.contexts is not model_class.states
    if contexts is not None:
        if not (codes := [model_class.contexts.encode(context) for context in contexts]):
            raise ValueError("contexts must list at least one start state or context.")
        return list(np.unique(np.array(codes), axis=0))
    if isinstance(models, MOPS) and models.n_episodes:
        seen = models.posterior.history.since(0).context
        return list(np.unique(seen[-LATEST_CONTEXTS:] if own else seen, axis=0))
    if own:
        raise ValueError(f"{model_class!r} has contexts of its own, so give some as contexts=.")
    return np.flatnonzero(~model_class.terminal).tolist()
