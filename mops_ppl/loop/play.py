"""Play one episode."""

from typing import Any

import gymnasium as gym
import numpy as np

from mops_ppl.agent import MOPS
from mops_ppl.envs.meter import find_meter
from mops_ppl.history import Episodes
from mops_ppl.history.table import check_outcomes
from mops_ppl.spaces import Labels

COLUMNS = ("episode_return", "steps", "model_value", "optimal_value", "regret", "executed_regret")


class Player:
    """Connects an agent to an environment.

    The environment draws from a stream that the agent owns, so that a run depends on the agent's
    seed alone and continues the same way in a fresh environment.
    """

    def __init__(self, agent: MOPS, env: gym.Env) -> None:
        self._agent, self._env = agent, env
        model_class = agent.model_class
        _check_spaces(env, model_class.states, model_class.actions)
        self.meter = find_meter(env, model_class)
        if env.unwrapped.np_random is not agent.streams["environment"]:
            # The seed is for environments that keep generators of their own.
            env.reset(seed=int(agent.stream("reset").integers(2**31)))
            env.unwrapped.np_random = agent.streams["environment"]
        # Episodes of one length share the columns that depend on nothing else.
        self._fixed: dict[tuple[int, bool], tuple[np.ndarray, ...]] = {}

    def play(self) -> tuple[Episodes, tuple[float, ...]]:
        """Return one episode, not yet told, and its `COLUMNS` (the first three without a meter)."""
        agent, env_step = self._agent, self._env.step
        model_class = agent.model_class
        encode, decode = model_class.states.encode, model_class.actions.decode
        observation, info = self._env.reset()
        state = encode(observation)
        if model_class.contexts is model_class.states:
            policy, context = agent.ask(observation), state
        elif "context" in info:
            policy = agent.ask(info["context"])
            context = model_class.contexts.encode(info["context"])
        else:
            raise ValueError("This class needs a context: reset() must give info['context'].")
        act = policy.plan.action if policy.probe is None else policy.action
        last = policy.probe_step if agent.preset == "paper" else None
        states, actions = [state], []
        rewards: list[Any] = []
        for step in range(model_class.horizon if last is None else last + 1):
            action = act(step, state)
            observation, reward, terminated, truncated, _ = env_step(decode(action))
            state = encode(observation)
            states.append(state)
            actions.append(action)
            rewards.append(reward)
            if terminated or truncated:
                break

        steps, ended, keep, length = self._fixed_columns(len(actions), bool(terminated))
        visited, paid = np.array(states), np.array(rewards, float)
        total, (low, high) = float(sum(rewards)), model_class.reward_range
        plain = low <= min(rewards) and max(rewards) <= high and total - total == 0
        if not plain or (terminated and not model_class.may_end_early):
            self._check(steps, paid, ended)
        if last is not None:
            keep = steps == last
        contexts = visited[:1] if context is states[0] else np.array([context])
        episode = Episodes(
            steps, visited[:-1], np.array(actions), paid, visited[1:], ended, keep, contexts, length
        )
        if self.meter is None:
            return episode, (total, len(actions), policy.value)
        best, followed, executed = self.meter(policy, context, states[0])
        return episode, (total, len(actions), policy.value, best, best - followed, best - executed)

    def _fixed_columns(self, length: int, terminated: bool) -> tuple[np.ndarray, ...]:
        if (columns := self._fixed.get((length, terminated))) is None:
            steps = np.arange(length)
            ended = (steps == length - 1) & terminated
            columns = steps, ended, np.ones(length, bool), np.array([length])
            self._fixed[length, terminated] = columns
        return columns

    def _check(self, steps: np.ndarray, rewards: np.ndarray, ended: np.ndarray) -> None:
        try:
            check_outcomes(steps, rewards, ended, self._agent.model_class)
        except ValueError as error:
            where = f"Episode {self._agent.n_episodes}, step"
            raise ValueError(str(error).replace("Row", where, 1)) from None


def _check_spaces(env: gym.Env, states: Any, actions: Any) -> None:
    for ours, theirs in ((states, env.observation_space), (actions, env.action_space)):
        if isinstance(ours, Labels):
            offered = Labels.from_gym(theirs, ours.name)
            if set(offered.coordinate.tolist()) != set(ours.coordinate.tolist()):
                raise ValueError(
                    f"The class has {ours}, but the environment has {offered}. "
                    "Build the class for this environment, as with Tabular.from_env(env)."
                )
