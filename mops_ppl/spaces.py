"""The sets that states, actions and contexts come from.

Users and environments speak in their own values: labels, tuples, ``Discrete(3, start=-1)``.
Everything below the agent speaks in *codes*: an index for a finite set, a float vector for a box.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

MAX_LABELS = 2_000_000
MAX_ENTRIES = 250_000_000


def positive_integer(value: Any, name: str) -> int:
    """Return `value` as an int, or say why it is no count."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def check_size(entries: int, what: str) -> None:
    """Refuse an array that is too large for memory, before it is made."""
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"{what} would hold {entries:,} numbers ({entries * 8e-9:,.1f} GB), and the limit is "
            f"{MAX_ENTRIES:,} ({MAX_ENTRIES * 8e-9:.0f} GB). "
            "Use a smaller or more structured class."
        )


def _hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(_hashable(item) for item in value)
    return value


class Labels:
    """A finite set, coded by position.

    Parameters
    ----------
    labels : int or sequence
        The members, or how many there are when they are 0, 1, 2, ...
    name : str
        What a member is called in error messages.

    Examples
    --------
    >>> Labels(["good", "worn"]).encode("worn")
    1
    """

    shape: tuple[int, ...] = ()
    dtype: type = np.int64

    def __init__(self, labels: int | Iterable[Any], name: str = "state") -> None:
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            count = positive_integer(labels, f"The number of {name}s")
            _refuse_too_many(count, name)
            labels = range(count)
        self.name = name
        self.labels = list(labels)
        self.n = positive_integer(len(self.labels), f"The number of {name}s")
        self._codes = {_hashable(label): code for code, label in enumerate(self.labels)}
        if len(self._codes) < self.n:
            raise ValueError(f"The {name} labels must be distinct.")

    @classmethod
    def from_gym(cls, space: gym.Space, name: str) -> Labels:
        """List a space that `is_finite`, in row-major order."""
        return cls(_members(space, name), name)

    @property
    def coordinate(self) -> np.ndarray:
        """The labels as an xarray coordinate that netCDF can hold: integers or else text."""
        if all(isinstance(label, Integral) for label in self.labels):
            return np.array(self.labels, dtype=np.int64)
        return np.array([str(_hashable(label)) for label in self.labels])

    def encode(self, value: Any) -> int:
        """Return the code of one member."""
        try:
            return self._codes[value]
        except KeyError, TypeError:
            code = self._look_up(value)
        if code is None:
            raise ValueError(f"{_hashable(value)!r} is not one of {self}.")
        return code

    def __contains__(self, value: Any) -> bool:
        return self._look_up(value) is not None

    def _look_up(self, value: Any) -> int | None:
        if isinstance(value, dict | set):
            return None
        # A vector of length 1, as a Box gives, may be written as its entry.
        key = _hashable(value)
        return self._codes.get(key, self._codes.get((key,)))

    def encode_all(self, values: Sequence[Any], column: str) -> np.ndarray:
        """Return the codes of a column, of shape (row,)."""
        try:
            return np.fromiter(map(self._codes.__getitem__, values), np.int64, len(values))
        except KeyError, TypeError:
            return _encode_rows(self, values, column)

    def decode(self, code: int) -> Any:
        """Return the member with this code."""
        return self.labels[code]

    def __repr__(self) -> str:
        shown = [repr(_hashable(label)) for label in self.labels[:3] + self.labels[3:][-1:]]
        if self.n > 4:
            shown.insert(3, "...")
        return f"the {self.n} {self.name}s {', '.join(shown)}"


class Box:
    """Real vectors of one length, optionally bounded.

    Parameters
    ----------
    size : int
        The length of a vector.
    low : array_like, optional
    high : array_like, optional
        Bounds that planners keep to. Observed vectors only have to be finite.
    name : str
        What a member is called in error messages.

    Examples
    --------
    >>> Box(2, low=-1, high=1).encode([0, 1]).tolist()
    [0.0, 1.0]
    """

    dtype: type = np.float64

    def __init__(
        self, size: int, low: ArrayLike = -np.inf, high: ArrayLike = np.inf, name: str = "state"
    ) -> None:
        self.name = name
        self.size = positive_integer(size, f"The length of a {name}")
        self.shape: tuple[int, ...] = (self.size,)
        self.low = np.full(self.size, low, dtype=float)
        self.high = np.full(self.size, high, dtype=float)
        if not (self.low <= self.high).all():
            raise ValueError(f"The {name} bounds need low <= high, not {low!s} and {high!s}.")

    def encode(self, value: Any) -> np.ndarray:
        """Return one member as a float vector."""
        try:
            vector = np.array(value, dtype=float).reshape(self.shape)
            if np.isfinite(vector).all():
                return vector
        except TypeError, ValueError:
            pass
        raise ValueError(f"{value!r} is not one of {self}.")

    def encode_all(self, values: Sequence[Any], column: str) -> np.ndarray:
        """Return a column as an array of shape (row, size)."""
        try:
            vectors = np.array(values, dtype=float).reshape(len(values), self.size)
            if np.isfinite(vectors).all():
                return vectors
        except TypeError, ValueError:
            pass
        return _encode_rows(self, values, column)

    def decode(self, code: np.ndarray) -> np.ndarray:
        """Return the vector, which is its own code."""
        return code

    def __repr__(self) -> str:
        return f"the {self.name}s, vectors of {self.size} finite numbers"


Space = Labels | Box


def as_labels(labels: int | Iterable[Any] | Labels, name: str) -> Labels:
    """Accept a count, the labels themselves or a finished set."""
    return labels if isinstance(labels, Labels) else Labels(labels, name)


def check_environment(env: Any) -> None:
    """Refuse a vector environment, with a message that says what to use."""
    if isinstance(env, gym.vector.VectorEnv):
        raise TypeError(
            f"This is a vector environment, which steps {env.num_envs} copies at once, but an "
            "agent learns from one episode before it plans the next. Make a single one with "
            "gym.make, or use mops.sweep for runs side by side."
        )


def wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Yield an environment's wrappers, from the outside in."""
    check_environment(env)
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def time_limit(env: gym.Env) -> int | None:
    """Return the number of steps after which episodes are cut, if there is one."""
    # `env.spec` knows only the outermost limit, and only for registered environments.
    limited = (layer for layer in wrappers(env) if isinstance(layer, gym.wrappers.TimeLimit))
    return min((layer._max_episode_steps for layer in limited), default=None)


def published_actions(env: gym.Env) -> np.ndarray | None:
    """Return the actions that an environment admits in each state, if it lists them up front.

    ICU-Sepsis does. Nothing else of its model is read.

    Returns
    -------
    ndarray of bool, shape (state, action), or None
        In the order of `Labels.from_gym`.
    """
    check_environment(env)
    core, stated = env.unwrapped, getattr(env.unwrapped, "dynamics", None)
    if not (isinstance(stated, dict) and "admissible_actions" in stated):
        return None
    recoding = gym.ObservationWrapper | gym.ActionWrapper
    for layer in wrappers(env):
        # ICU-Sepsis's own wrapper numbers the actions as its lists do.
        if isinstance(layer, recoding) and type(layer).__name__ != "FlattenActionWrapper":
            return None
    outer, inner = (
        (len(_members(x.observation_space, "state")), len(_members(x.action_space, "action")))
        for x in (env, core)
    )
    if outer != inner:
        return None
    allowed = np.zeros(outer, bool)
    for row, listed in zip(allowed, stated["admissible_actions"], strict=True):
        row[list(listed)] = True
    return allowed


def is_finite(space: gym.Space) -> bool:
    """Whether a Gymnasium space has finitely many members.

    That holds for Discrete, MultiDiscrete and MultiBinary, for a Box that is constant or holds
    bounded integers, and for a Tuple of such spaces.

    Examples
    --------
    >>> is_finite(gym.spaces.Box(0, 9, (2,), int)), is_finite(gym.spaces.Box(0, 9, (2,)))
    (True, False)
    """
    if isinstance(space, gym.spaces.Tuple):
        return all(map(is_finite, space.spaces))
    if isinstance(space, gym.spaces.Box):
        whole = space.low.dtype.kind in "biu" and space.is_bounded()
        return whole or bool((space.low == space.high).all())
    return isinstance(
        space, gym.spaces.Discrete | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary
    )


def _encode_rows(space: Space, values: Sequence[Any], column: str) -> np.ndarray:
    codes: np.ndarray = np.empty((len(values), *space.shape), space.dtype)
    for row, value in enumerate(values):
        try:
            codes[row] = space.encode(value)
        except ValueError as error:
            raise ValueError(f"Row {row}, column {column!r}: {error}") from None
    return codes


def _refuse_too_many(count: float, name: str) -> None:
    if count > MAX_LABELS:
        shown = f"{count:,.0f}" if count < 1e15 else "over 10^15"
        raise ValueError(f"There are {shown} {name}s, and the limit is {MAX_LABELS:,}.")


def _members(space: Any, name: str) -> list[Any]:
    if isinstance(space, gym.spaces.Tuple):
        parts = [_members(part, name) for part in space.spaces]
        _refuse_too_many(math.prod(map(len, parts)), name)
        return list(itertools.product(*parts))
    if not is_finite(space):
        raise ValueError(
            f"The {name} space is a {type(space).__name__}, but a finite class needs Discrete, "
            "MultiDiscrete, MultiBinary, a Box of bounded integers or a Tuple of them. Discretise "
            "it with a wrapper, or use KNR or LQR."
        )
    if isinstance(space, gym.spaces.Discrete):
        _refuse_too_many(int(space.n), name)
        return list(range(int(space.start), int(space.start + space.n)))
    if isinstance(space, gym.spaces.MultiDiscrete):
        low, sizes = space.start, space.nvec
    elif isinstance(space, gym.spaces.Box):
        low, sizes = space.low, space.high.astype(float) - space.low + 1
    else:
        low, sizes = np.zeros(space.shape, int), np.full(space.shape, 2)
    _refuse_too_many(math.prod(np.ravel(sizes).astype(float).tolist()), name)
    steps = itertools.product(*(range(int(size)) for size in np.ravel(sizes)))
    return [np.array(np.reshape(step, space.shape) + low, space.dtype) for step in steps]
