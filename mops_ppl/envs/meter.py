"""Exact regret, where an environment exposes its true model. Agents never see any of this."""

import inspect
from functools import cached_property
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.mdp import FiniteMDP, Rows, TableMDP, compress
from mops_ppl.mdp.average import optimal_gain
from mops_ppl.policies import Policy
from mops_ppl.spaces import Labels, time_limit, wrappers

# These wrappers have a `step` of their own, and leave states, actions and rewards as they are.
_ONLOOKERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    gym.wrappers.HumanRendering,
)


class Meter(Protocol):
    """Scores policies in the true model.

    An environment whose model is not a table supplies one through a method
    ``regret_meter(model_class)``. A meter of finitely many states and actions also has
    ``at(context)``, which gives a `TableMeter`, and ``mdp(context)``, the true model.
    """

    def __call__(self, policy: Policy, context: Any, state: Any) -> tuple[float, float, float]:
        """Return V*, the value of pi_M and that of the executed policy, from these codes."""


class TableMeter:
    """A `Meter` for a known model with finitely many states and actions.

    V* is the best value over the actions that both the model and the class allow. It follows the
    class as masks narrow it.

    Parameters
    ----------
    truth : FiniteMDP
        In the class's codes.
    model_class : ModelClass
    """

    def __init__(self, truth: FiniteMDP, model_class: ModelClass) -> None:
        self._given, self._class, self._mask = truth, model_class, b""

    def at(self, context: Any) -> TableMeter:
        """Return the meter for one context, which is this one for all."""
        return self

    def mdp(self, context: Any = None) -> FiniteMDP:
        """Return `truth`."""
        return self.truth

    @property
    def truth(self) -> FiniteMDP:
        """The true model, with the actions that are allowed now."""
        return self._current().mdp

    @property
    def values(self) -> np.ndarray:
        """V*, of shape (step + 1, state)."""
        return self.truth.solve().values

    @property
    def gaps(self) -> np.ndarray:
        """V* - Q*, of shape (step, state, action), and 0 in a state with no allowed action.

        Their discounted sum along an episode estimates its regret without bias, for any policy.
        """
        return self._current().gaps

    @property
    def gain(self) -> np.ndarray:
        """The optimal average reward from each state, of shape (state,)."""
        return self._current().gain

    def __call__(self, policy: Policy, context: Any, state: Any) -> tuple[float, float, float]:
        current, step = self._current(), policy.probe_step
        played, actions = current.played, policy.table(self._given.n_steps)
        values = played.evaluate(actions, check=False)
        followed = executed = values.item(0, state)
        if policy.probe is not None and step is not None and step < (played.horizon or np.inf):
            now = step if played.horizon else 0
            # One other action changes the value by its advantage, wherever it is taken.
            advantage = played.backup(values)[now] - values[now, :, None]
            until = played if played.horizon else played.replace(horizon=step + 1)
            reached = until.occupancy(actions, state)[step].sum(axis=-1)
            for place in np.flatnonzero(reached).tolist():
                tried, chances = policy.probe(place)
                executed += reached[place] * np.average(advantage[place, tried], weights=chances)
        return current.mdp.solve().values.item(0, state), followed, float(executed)

    def _current(self) -> _Masked:
        if (mask := self._class.allowed.tobytes()) != self._mask:
            self._masked, self._mask = _Masked(self._given, self._class.allowed), mask
        return self._masked


class _Masked:
    """The true model under one mask, and what is worked out from it when first asked for."""

    def __init__(self, truth: FiniteMDP, allowed: np.ndarray) -> None:
        self.mdp = truth.replace(allowed=truth.allowed & allowed)
        # A plan may hold an action that the agent has yet to see masked.
        live = np.broadcast_to(self.mdp.allowed.any(axis=1, keepdims=True), allowed.shape)
        self.played = truth.replace(allowed=live)

    @cached_property
    def gaps(self) -> np.ndarray:
        values = self.mdp.solve().values
        return np.where(self.played.allowed, values[:-1, :, None] - self.mdp.backup(values), 0.0)

    @cached_property
    def gain(self) -> np.ndarray:
        return optimal_gain(self.mdp)


def find_meter(env: gym.Env, model_class: ModelClass) -> Meter | None:
    """Return a meter for the environment, or None if its true model is not exposed.

    A wrapper with a `step` of its own hides the model, and so does a subclass that overrides
    `step`, unless it sets ``keeps_model = True``.
    """
    core = env.unwrapped
    if hasattr(core, "regret_meter") and _is_true_of(env, core, "regret_meter"):
        return core.regret_meter(model_class)
    truth = true_tables(env, model_class)
    return None if truth is None else TableMeter(truth, model_class)


def true_tables(env: gym.Env, model_class: ModelClass) -> TableMDP | None:
    """Read Gymnasium's ``P[state][action]`` lists, or ICU-Sepsis's `dynamics` arrays.

    The model has the class's codes and discount, and its horizon or a shorter time limit.
    """
    if model_class.allowed is None:
        return None
    core: Any = env.unwrapped
    holders: list[Any] = [x for x in (*wrappers(env), core) if isinstance(getattr(x, "P", 0), dict)]
    # A wrapper that only hands on an inner table does not vouch for it.
    holders = [layer for layer in holders if layer.P is holders[0].P]
    if holders and _is_true_of(env, holders[-1], "P"):
        rows, R, allowed = _from_lists(holders[-1], model_class)
    elif _has_arrays(core) and _is_true_of(env, core, "dynamics"):
        rows, R, allowed = *_from_arrays(env, model_class), None
    else:
        return None
    horizon = model_class.horizon and min(
        model_class.horizon, time_limit(env) or model_class.horizon
    )
    n_states, n_actions = model_class.allowed.shape
    return TableMDP(rows, R, n_states, n_actions, horizon, model_class.discount, allowed)


def _has_arrays(core: Any) -> bool:
    return isinstance(getattr(core, "dynamics", None), dict) and "tx_mat" in core.dynamics


def _is_true_of(env: gym.Env, holder: Any, model: str) -> bool:
    """Whether the model that one layer holds, under this name, is that of the whole environment."""
    # These options of Taxi and ICU-Sepsis act outside their tables.
    if getattr(holder, "fickle_passenger", False):
        return False
    if getattr(holder, "_inadmissible_action_strategy", None) == "terminate":
        return False
    for layer in wrappers(env):
        if layer is holder:
            break
        if not (
            type(layer).step in (gym.Wrapper.step, *(kind.step for kind in _ONLOOKERS))
            # ICU-Sepsis's own wrapper numbers the actions as its tables do.
            or (type(layer).__name__ == "FlattenActionWrapper" and _has_arrays(holder))
            or getattr(layer, "keeps_model", False)
        ):
            return False
    own = [
        vars(holder),
        *(vars(k) for k in type(holder).__mro__ if k.__module__ != "gymnasium.core"),
    ]
    stepping = [names for names in own if "step" in names]
    return (
        len(stepping) <= 1
        or getattr(holder, "keeps_model", False)
        or (stepping[0] is not own[0] and model in stepping[0])
    )


def _from_arrays(env: gym.Env, model_class: Any) -> tuple[Rows, np.ndarray]:
    core: Any = env.unwrapped
    states, actions = model_class.states, model_class.actions
    P, rewards = core.dynamics["tx_mat"], core.dynamics["r_mat"]
    state_codes = states.encode_all(range(len(P)), "state")
    action_codes = actions.encode_all(Labels.from_gym(env.action_space, "action").labels, "action")
    pairs = np.ix_(np.argsort(state_codes), np.argsort(action_codes))
    rows = compress(np.ascontiguousarray(P[pairs], dtype=float).reshape(-1, len(P)))
    ends = np.array([core._is_terminal_state(state) for state in range(len(P))])
    columns = _columns(state_codes, ends, model_class)
    R = np.einsum("sat,sat->sa", P, rewards)[pairs].astype(float)
    return rows._replace(column=columns[rows.column]), R


def _from_lists(holder: Any, model_class: Any) -> tuple[Rows, np.ndarray, np.ndarray]:
    states, actions = model_class.states, model_class.actions
    start, arrivals, ends, probabilities, R = [0], [], [], [], []
    state_codes = {states.encode(state): moves for state, moves in holder.P.items()}
    for state in range(states.n):
        moves = state_codes.get(state, {})
        by_action = moves.items() if isinstance(moves, dict) else enumerate(moves)
        outcomes = {actions.encode(action): listed for action, listed in by_action}
        for action in range(actions.n):
            mean = 0.0
            for probability, following, reward, done in outcomes.get(action, ()):
                mean += probability * reward
                # Where an episode ends, its next state need not be one of the class's.
                known = not done or following in states
                arrivals.append(states.encode(following) if known else states.n)
                ends.append(done)
                probabilities.append(probability)
            start.append(len(ends))
            R.append(mean)
    columns = _columns(np.array(arrivals, int), np.array(ends, bool), model_class)
    rows = Rows(np.array(start, np.uint32), columns, np.array(probabilities, float))
    allowed = np.diff(start).reshape(states.n, actions.n) > 0
    # Taxi can give the mask of any state, and not only of the one that it is in.
    mask_of = getattr(holder, "action_mask", None)
    if callable(mask_of) and list(inspect.signature(mask_of).parameters) == ["state"]:
        order = np.argsort(
            actions.encode_all(Labels.from_gym(holder.action_space, "action").labels, "action")
        )
        allowed &= np.array([mask_of(state) for state in states.labels], bool)[:, order]
    return rows, np.array(R), allowed


def _columns(arrivals: np.ndarray, ends: np.ndarray, model_class: Any) -> np.ndarray:
    """Send endings to the last column, but for those in a state that the class calls terminal."""
    stated = np.append(model_class.terminal, False)[arrivals]
    return np.where(ends & ~stated, model_class.states.n, arrivals).astype(np.uint32)
