"""A finite list of models of any class, whose posterior is exact by enumeration."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes.base import Dimensions, ModelClass, Parameters, check_size, finite_array
from mops_ppl.classes.enumerable import INDEX, Enumerable, Totals
from mops_ppl.classes.gaussian import GaussianClass
from mops_ppl.history import Episodes
from mops_ppl.history.regression import each_episode
from mops_ppl.mdp import MDP
from mops_ppl.mdp.plan import Plan
from mops_ppl.spaces import Labels

Listed = Sequence[Mapping[str, ArrayLike]] | Mapping[str, ArrayLike]


class Candidates(Enumerable):
    """Some models of another class. `Finite.of` builds it, and describes its arguments.

    Attributes
    ----------
    model_class : ModelClass
    candidates : dict of str to ndarray
        Each parameter of that class, with a first axis over the models.
    """

    def __init__(
        self, model_class: ModelClass, candidates: Listed, weights: ArrayLike | None = None
    ) -> None:
        if not isinstance(model_class, ModelClass):
            raise TypeError(f"model_class must be a model class, such as an LQR: {model_class!r}")
        super().__init__(
            model_class.states,
            model_class.actions,
            model_class.horizon,
            contexts=model_class.contexts,
            reward_range=model_class.reward_range,
            return_range=model_class.return_range,
            terminates=model_class.terminates,
            discount=model_class.discount,
        )
        model_class = model_class.copy()
        # The two share one mask, so that the class's planner sees it narrow.
        shared = "allowed", "terminal", "possible", "_stated"
        vars(self).update({name: getattr(model_class, name) for name in shared})
        self.model_class, self.candidates = model_class, _stack(model_class, candidates)
        self.may_end_early = model_class.may_end_early
        self.approximation = model_class.approximation
        self.default_generator = model_class.default_generator
        self.set_weights(len(next(iter(self.candidates.values()))), weights)
        self._given_weights = None if weights is None else finite_array(weights, "weights")
        # A subclass that scores rows in a way of its own must be asked one model at a time.
        together = type(model_class).predict.__module__.startswith("mops_ppl.") and getattr(
            model_class, "separable", False
        )
        self._scorer = (_Regressions if together else _OneByOne)(self)
        for index in range(self.n_models):
            try:
                model_class.check_parameters(self[index])
            except ValueError as error:
                raise ValueError(f"Candidate {index} is no model. {error}") from None

    def __getitem__(self, index: Any) -> dict[str, np.ndarray]:
        """Return the parameters of one candidate."""
        return {name: stack[int(index)] for name, stack in self.candidates.items()}

    def normal_arguments(self) -> dict[str, Any]:
        inner, weights = self.model_class, self._given_weights
        return {"model_class": inner, "candidates": self.candidates, "weights": weights}

    def copy(self) -> Self:
        clone = super().copy()
        clone.model_class = self.model_class.copy()
        if self.allowed is not None:
            vars(clone).update(allowed=clone.model_class.allowed, _scorer=_OneByOne(clone))
        return clone

    def restrict(self, state: int, mask: ArrayLike) -> bool:
        if changed := self.model_class.restrict(state, mask):
            self._scorer, self.revision = _OneByOne(self), self.revision + 1
        return changed

    def score(self, episodes: Episodes, totals: Totals) -> None:
        # One episode at a time, so that rounding does not depend on how they were batched.
        for episode in each_episode(episodes.kept()):
            totals.value[:] += self._scorer.values(episode.context[0])
            if len(episode.step):
                squared_error, log_likelihood = self._scorer.fit(episode)
                totals.squared_error[:] += squared_error
                totals.log_likelihood[:] += log_likelihood

    def typical_values(self) -> np.ndarray:
        return self._scorer.typical

    def values(self, context: Any) -> np.ndarray:
        return self._scorer.values(context)

    def mdp(self, parameters: Parameters, context: Any = None) -> MDP:
        return self.model_class.mdp(self[parameters[INDEX]], context)

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        return self.model_class.plan(self[parameters[INDEX]], context)

    def mean_mdp(self, draws: Iterable[Parameters], context: Any = None) -> MDP:
        return self.model_class.mean_mdp((self[draw[INDEX]] for draw in draws), context)

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        return self.model_class.predict(self[parameters[INDEX]], episodes)

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.model_class.simulate(self[parameters[INDEX]], episodes, rng)

    def start_states(self, context: Any, size: int, rng: np.random.Generator) -> np.ndarray:
        return self.model_class.start_states(context, size, rng)

    def start_law(self, context: Any) -> np.ndarray:
        return self.model_class.start_law(context)

    def generator_for(self, preset: str) -> str:
        return self.model_class.generator_for(preset)

    def default_eta(self) -> float | None:
        return self.model_class.default_eta()

    def action_features(self, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.model_class.action_features(state)

    def dimensions(self) -> Dimensions:
        return self.model_class.dimensions()

    def __repr__(self) -> str:
        return f"Finite.of({self.model_class!r}, {self.n_models} models)"


class _OneByOne:
    """Scores any class's candidates through its `predict` and `plan`."""

    # Contexts often repeat, so the values of recent ones are kept, up to this many numbers.
    _MEMORY = 10_000_000

    def __init__(self, owner: Candidates) -> None:
        self._class, self._owner = owner.model_class, owner
        self._known: dict[bytes, np.ndarray] = {}

    @cached_property
    def typical(self) -> np.ndarray:
        space = self._class.contexts
        return self.values(0 if isinstance(space, Labels) else np.clip(0, space.low, space.high))

    def values(self, context: Any) -> np.ndarray:
        key, owner = np.asarray(context).tobytes(), self._owner
        if key not in self._known:
            if len(self._known) * (owner.n_models + 30) > self._MEMORY:
                del self._known[next(iter(self._known))]
            plans = (self._class.plan(owner[index], context) for index in range(owner.n_models))
            self._known[key] = np.array([plan.value for plan in plans])
        return self._known[key]

    def fit(self, episode: Episodes) -> tuple[Any, np.ndarray]:
        sums = np.empty((2, self._owner.n_models))
        for index in range(self._owner.n_models):
            rewards, log_p = self._class.predict(self._owner[index], episode)
            sums[:, index] = np.sum((rewards - episode.reward) ** 2), np.sum(log_p)
        return sums[0], sums[1]


class _Regressions:
    """Scores all the candidates of a `GaussianClass` at once, and plans for each only once."""

    def __init__(self, owner: Candidates) -> None:
        self._class: GaussianClass = owner.model_class  # type: ignore[assignment]
        check_size(owner.n_models * self._class.typical_start.size, "The candidates' values")
        models = (self._class.arrays(owner[index]) for index in range(owner.n_models))
        self._W, self._noise = map(np.array, zip(*models, strict=True))

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return np.array(list(map(self._class.value_function, self._W, self._noise, strict=True)))

    @cached_property
    def typical(self) -> np.ndarray:
        return self._coefficients @ self._class.typical_start

    def values(self, context: Any) -> np.ndarray:
        return self._coefficients @ self._class.summarise(context)

    def fit(self, episode: Episodes) -> tuple[Any, np.ndarray]:
        statistics = self._class.statistics()
        statistics.update(episode)
        return statistics.squared_error, statistics.log_likelihood(self._W, self._noise)


def _stack(model_class: ModelClass, candidates: Listed) -> dict[str, np.ndarray]:
    """Return each parameter with a first axis over the models, or say what is wrong."""
    shapes = model_class.shapes
    listed = not isinstance(candidates, Mapping)
    entries: list[Any] = list(candidates) if listed else [candidates]
    if not entries:
        raise ValueError("There are no candidates. Give at least one.")
    for index, entry in enumerate(entries):
        if not isinstance(entry, Mapping) or set(entry) != set(shapes):
            given = list(entry) if isinstance(entry, Mapping) else type(entry).__name__
            raise ValueError(
                f"{f'Candidate {index}' if listed else 'candidates'} must be a dict of exactly the "
                f"parameters of {model_class!r}, {list(shapes)}, not {given}."
            )
    columns = (
        {name: [entry[name] for entry in entries] for name in shapes} if listed else entries[0]
    )
    counts = {len(column) if hasattr(column, "__len__") else 0 for column in columns.values()}
    if len(counts) > 1 or 0 in counts:
        raise ValueError(
            "Each parameter needs a first axis over the candidates, all of one length."
        )
    (count,) = counts
    check_size(count * sum(int(np.prod(shape)) for shape in shapes.values()), "The candidates")
    stacks = {name: finite_array(columns[name], f"The candidates' {name}") for name in shapes}
    for name, stack in stacks.items():
        if stack.shape[1:] != shapes[name]:
            raise ValueError(
                f"A candidate's {name!r} has shape {stack.shape[1:]}, but must have shape "
                f"{shapes[name]}, for {model_class.dims[name]}."
            )
    return stacks
