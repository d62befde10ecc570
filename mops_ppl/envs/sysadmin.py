"""SysAdmin: keep a ring of machines running."""

from typing import Any

import gymnasium as gym
import numpy as np

from mops_ppl.classes.base import ModelClass
from mops_ppl.classes.factored import Factored
from mops_ppl.envs.meter import Meter
from mops_ppl.planning.factored import backward_induction, policy_values
from mops_ppl.planning.plan import TablePlan
from mops_ppl.policies import Policy
from mops_ppl.spaces import Labels, positive_integer

REBOOT_COST = 0.5


class SysAdmin(gym.Env[Any, Any]):
    """Machines that fail at random, and more often when the one before them is down.

    The state has a 1 for each machine that runs, and all run at the start. Action i reboots
    machine i, and the last action waits. The reward is the number of running machines, less 0.5
    for a reboot. A rebooted machine runs with chance 0.95. Otherwise a running one fails with a
    chance that grows round the ring from 0.02 to 0.1, plus 0.3 if the one before it is down, and a
    failed one comes back by itself with chance 0.05. Episodes do not end: the class's horizon cuts
    them.

    Parameters
    ----------
    machines : int
        2 or more.

    Attributes
    ----------
    parents, action_groups
        The structure, as `Factored` takes it. Machine i depends on itself and on machine i - 1,
        and on whether it is the one rebooted.
    """

    horizon = 20

    def __init__(self, machines: int = 6) -> None:
        self.machines = n = positive_integer(machines, "machines")
        if n < 2:
            raise ValueError("A ring needs 2 or more machines.")
        self.observation_space = gym.spaces.MultiDiscrete([2] * n)
        self.action_space = gym.spaces.Discrete(n + 1)
        self.reward_range = (-REBOOT_COST, float(n))
        self.parents = [[i, (i - 1) % n] for i in range(n)]
        self.action_groups = np.eye(n, n + 1, dtype=int)
        self._runs = np.full((n, 2, 2, 2), 0.95)  # (machine, itself, the one before, rebooted)
        self._runs[:, 0, :, 0] = 0.05
        self._runs[:, 1, :, 0] = 1 - np.linspace(0.02, 0.1, n)[:, None] - [0.3, 0]
        self._state = np.ones(n, np.int64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = np.ones(self.machines, np.int64)
        return self._state.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in range(self.machines + 1):
            raise ValueError(f"The action must be from 0 to {self.machines}, not {action!r}.")
        state, machine = self._state, np.arange(self.machines)
        reward = float(state.sum() - REBOOT_COST * (action < self.machines))
        runs = self._runs[machine, state, state[machine - 1], self.action_groups[:, int(action)]]
        self._state = (self.np_random.random(self.machines) < runs).astype(np.int64)
        return self._state.copy(), reward, False, False, {}

    def regret_meter(self, model_class: ModelClass) -> Meter:
        """Return a meter of exact regret, for any class with these states and actions."""
        n = self.machines
        truth = Factored(
            [2] * n,
            n + 1,
            model_class.horizon,
            self.parents,
            action_groups=self.action_groups,
            rewards=[[[0, -REBOOT_COST], [1, 1 - REBOOT_COST]]] * n,
            reward_range=self.reward_range,
        )
        tables = np.stack([1 - self._runs, self._runs], axis=-1)
        return FactoredMeter(truth, dict(zip(truth.dims, tables, strict=True)), model_class)


class FactoredMeter:
    """A `Meter` for a known factored model.

    Parameters
    ----------
    truth : Factored
    parameters : dict of str to ndarray
        The true model, in that class.
    model_class : ModelClass
        The agent's class. It may list the same states and actions in another order.
    """

    def __init__(
        self, truth: Factored, parameters: dict[str, np.ndarray], model_class: ModelClass
    ) -> None:
        states, actions = model_class.states, model_class.actions
        if not (isinstance(states, Labels) and isinstance(actions, Labels)):
            raise ValueError("Regret needs a class with finitely many states and actions.")
        self._model = truth.schedule, *truth.flatten(parameters)
        self._best = backward_induction(*self._model, truth.horizon)[0][0]
        self._codes = states.encode_all(truth.states.labels, "state")
        self._places = np.argsort(self._codes)
        self._actions = truth.actions.encode_all(actions.labels, "action").astype(np.int32)
        self._horizon = truth.horizon

    def __call__(self, policy: Policy, context: Any, state: Any) -> tuple[float, float, float]:
        plan, start = policy.plan, self._places[state]
        if isinstance(plan, TablePlan):
            table = plan.actions[:, self._codes]
        else:
            table = np.array(
                [[plan.action(h, s) for s in self._codes] for h in range(self._horizon)]
            )
        actions = np.ascontiguousarray(self._actions[table])
        probe = np.zeros((len(self._codes), len(self._actions)))
        followed = executed = policy_values(*self._model, actions, -1, probe).item(start)
        if policy.probe is not None:
            for row, code in zip(probe, self._codes, strict=True):
                tried, chances = policy.probe(code)
                np.add.at(row, self._actions[tried], chances)
            executed = policy_values(*self._model, actions, policy.probe_step, probe).item(start)
        return self._best.item(start), followed, executed
