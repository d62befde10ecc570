"""Exact regret, where an environment exposes its true model. Agents never see any of this."""

from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.planning.induction import Rows, backward_induction, compress, policy_values
from mops_ppl.planning.plan import TablePlan
from mops_ppl.policies import Policy
from mops_ppl.spaces import Labels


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
    """Return a meter for the environment, or None if its true model is not exposed."""
    if hasattr(env.unwrapped, "regret_meter") and not _is_altered(env):
        return env.unwrapped.regret_meter(model_class)
    states, actions = model_class.states, model_class.actions
    if not (isinstance(states, Labels) and isinstance(actions, Labels)):
        return None
    if (truth := true_tables(env, states, actions)) is None:
        return None
    limit = (env.spec and env.spec.max_episode_steps) or model_class.horizon
    return TableMeter(truth, states.n, actions.n, min(limit, model_class.horizon))


def true_tables(env: gym.Env, states: Labels, actions: Labels) -> Truth | None:
    """Read Gymnasium's ``P[state][action]`` lists, or ICU-Sepsis's `dynamics` arrays."""
    core: Any = env.unwrapped
    if _is_altered(env):
        return None
    if isinstance(getattr(core, "P", None), dict):
        return _from_lists(core.P, states, actions)
    if isinstance(getattr(core, "dynamics", None), dict) and "tx_mat" in core.dynamics:
        P = core.dynamics["tx_mat"].reshape(-1, states.n)
        R = np.einsum("ij,ij->i", P, core.dynamics["r_mat"].reshape(P.shape))
        return Truth(compress(np.ascontiguousarray(P, dtype=float)), R)
    return None


def _is_altered(env: gym.Env) -> bool:
    """Whether a wrapper makes the inner environment's model untrue of the outer one."""
    while isinstance(env, gym.Wrapper):
        standard = type(env).__module__.startswith("gymnasium.wrappers")
        if isinstance(env, gym.ObservationWrapper | gym.ActionWrapper | gym.RewardWrapper) or (
            standard and "Reward" in type(env).__name__
        ):
            return True
        env = env.env
    return False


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
