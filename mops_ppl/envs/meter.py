"""Exact regret, where an environment exposes its true model. Agents never see any of this."""

from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.planning.induction import Rows, backward_induction, compress, policy_values
from mops_ppl.planning.plan import TablePlan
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
    ``regret_meter(model_class)``.
    """

    def __call__(self, policy: Policy, context: Any, state: Any) -> tuple[float, float, float]:
        """Return V*, the value of pi_M and that of the executed policy, from these codes."""


class Truth(NamedTuple):
    """An environment's tables, in a class's codes. Column `n_states` means the episode ends."""

    rows: Rows
    R: np.ndarray  # (state * action,)


class TableMeter:
    """A `Meter` for known tables."""

    def __init__(self, truth: Truth, n_states: int, n_actions: int, horizon: int) -> None:
        self.truth, self._horizon = truth, horizon
        self.values, _ = backward_induction(*truth, n_states, n_actions, horizon)
        self._no_probe = np.zeros((n_states, n_actions))

    def __call__(self, policy: Policy, context: Any, state: Any) -> tuple[float, float, float]:
        plan, (rows, R), states = policy.plan, self.truth, range(len(self._no_probe))
        if isinstance(plan, TablePlan):
            actions = plan.actions[: self._horizon]
        else:
            table = [[plan.action(step, s) for s in states] for step in range(self._horizon)]
            actions = np.array(table, np.int32)
        followed = executed = policy_values(rows, R, actions, -1, self._no_probe).item(0, state)
        if policy.probe is not None:
            probe = np.zeros_like(self._no_probe)
            for s in states:
                np.add.at(probe[s], *policy.probe(s))
            executed = policy_values(rows, R, actions, policy.probe_step, probe).item(0, state)
        return self.values.item(0, state), followed, executed


def find_meter(env: gym.Env, model_class: ModelClass) -> Meter | None:
    """Return a meter for the environment, or None if its true model is not exposed.

    A wrapper with a `step` of its own hides the model, unless it sets ``keeps_model = True``.
    """
    if hasattr(env.unwrapped, "regret_meter") and not _is_altered(env):
        return env.unwrapped.regret_meter(model_class)
    states, actions = model_class.states, model_class.actions
    if not (isinstance(states, Labels) and isinstance(actions, Labels)):
        return None
    if (truth := true_tables(env, states, actions)) is None:
        return None
    limit = time_limit(env) or model_class.horizon
    return TableMeter(truth, states.n, actions.n, min(limit, model_class.horizon))


def true_tables(env: gym.Env, states: Labels, actions: Labels) -> Truth | None:
    """Read Gymnasium's ``P[state][action]`` lists, or ICU-Sepsis's `dynamics` arrays."""
    core: Any = env.unwrapped
    if _is_altered(env):
        return None
    if isinstance(getattr(core, "P", None), dict):
        return _from_lists(core.P, states, actions)
    if isinstance(getattr(core, "dynamics", None), dict) and "tx_mat" in core.dynamics:
        return _from_arrays(env, states, actions)
    return None


def _is_altered(env: gym.Env) -> bool:
    """Whether the inner environment's model may be untrue of the outer one."""
    core = env.unwrapped
    # These options of Taxi and ICU-Sepsis act outside their tables.
    if getattr(core, "fickle_passenger", False):
        return True
    if getattr(core, "_inadmissible_action_strategy", None) == "terminate":
        return True
    return not all(
        type(layer).step in (gym.Wrapper.step, *(kind.step for kind in _ONLOOKERS))
        # ICU-Sepsis's own wrapper numbers the actions as its tables do.
        or (type(layer).__name__ == "FlattenActionWrapper" and hasattr(core, "dynamics"))
        or getattr(layer, "keeps_model", False)
        for layer in wrappers(env)
    )


def _from_arrays(env: gym.Env, states: Labels, actions: Labels) -> Truth:
    core: Any = env.unwrapped
    P, rewards = core.dynamics["tx_mat"], core.dynamics["r_mat"]
    state_codes = states.encode_all(range(len(P)), "state")
    action_codes = actions.encode_all(Labels.from_gym(env.action_space, "action").labels, "action")
    pairs = np.ix_(np.argsort(state_codes), np.argsort(action_codes))
    rows = compress(np.ascontiguousarray(P[pairs], dtype=float).reshape(-1, len(P)))
    ends = [core._is_terminal_state(state) for state in range(len(P))]
    columns = np.where(ends, states.n, state_codes).astype(np.uint32)
    R = np.einsum("sat,sat->sa", P, rewards)[pairs].astype(float)
    return Truth(rows._replace(column=columns[rows.column]), R.ravel())


def _from_lists(table: dict[Any, Any], states: Labels, actions: Labels) -> Truth:
    start, columns, probabilities, R = [0], [], [], []
    state_codes = {states.encode(state): moves for state, moves in table.items()}
    for state in range(states.n):
        moves = state_codes.get(state, {})
        by_action = moves.items() if isinstance(moves, dict) else enumerate(moves)
        outcomes = {actions.encode(action): listed for action, listed in by_action}
        for action in range(actions.n):
            mean = 0.0
            for probability, following, reward, done in outcomes.get(action, ()):
                mean += probability * reward
                columns.append(states.n if done else states.encode(following))
                probabilities.append(probability)
            start.append(len(columns))
            R.append(mean)
    rows = Rows(
        np.array(start, np.uint32), np.array(columns, np.uint32), np.array(probabilities, float)
    )
    return Truth(rows, np.array(R))
