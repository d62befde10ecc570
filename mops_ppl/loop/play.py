"""Play an episode, or one stretch of a task that never resets."""

import math
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import Any

import gymnasium as gym
import numpy as np

from mops_ppl.acting import Episode, longest_episode
from mops_ppl.agent import MOPS
from mops_ppl.envs.meter import find_meter
from mops_ppl.history import Episodes
from mops_ppl.spaces import Labels, check_environment, time_limit

COLUMNS = ("episode_return", "steps", "model_value", "optimal_value", "regret", "executed_regret")


class Player:
    """Connects an agent to an environment.

    The environment draws from a stream that the agent owns, so that a run depends on the agent's
    seed alone and continues the same way in a fresh environment.

    Attributes
    ----------
    meter : Meter or None
    before_telling : callable or None
        Given the first rows of the next episode, just before the agent is.
    """

    def __init__(
        self,
        agent: MOPS,
        env: gym.Env,
        redraw: bool,
        continuing: bool,
        options: Mapping[str, Any] | None,
    ) -> None:
        check_environment(env)
        self._agent, self._env, self._continuing = agent, env, continuing
        self._options: Any = {} if options is None else {"options": dict(options)}
        model_class = agent.model_class
        _check_spaces(env, model_class.states, model_class.actions)
        self.meter: Any = find_meter(env, model_class)
        by_step = hasattr(self.meter, "at")
        if continuing and not by_step:
            self.meter = None
        # A meter that can only score whole policies needs one policy an episode.
        self._redraw = redraw and (by_step or self.meter is None)
        self._length = longest_episode(model_class)
        self._weights = model_class.discount ** np.arange(self._length)
        self._steps = range(self._length) if model_class.horizon else repeat(0)
        # A time limit is no reason to reset a task that goes on for ever.
        self._heeds_truncation = not (continuing and time_limit(env))
        self._reads_masks = model_class.allowed is not None
        self._position: tuple[Any, dict[str, Any]] | None = None
        self.before_telling: Callable[[Episodes], object] | None = None
        if env.unwrapped.np_random is not agent.streams["environment"]:
            # The seed is for environments that keep generators of their own.
            env.reset(seed=int(agent.stream("reset").integers(2**31)), **self._options)
            env.unwrapped.np_random = agent.streams["environment"]

    def play(self, most: float) -> tuple[float, ...]:
        """Play at most so many steps. Return `COLUMNS`, or the first three without a meter."""
        agent, model_class, env_step = self._agent, self._agent.model_class, self._env.step
        state, info = self._position or self._env.reset(**self._options)
        context = state
        if model_class.contexts is not model_class.states:
            if "context" not in info:
                raise ValueError("This class needs a context: reset() must give info['context'].")
            context = info["context"]
        masked = self._reads_masks and "action_mask" in info
        mask = info["action_mask"] if masked else None
        episode = agent.begin(
            context, mask, state=state, redraw=self._redraw, continuing=self._continuing
        )
        episode.before_telling, self.before_telling = self.before_telling, None
        act, observe, heeds = episode.act, episode.observe, self._heeds_truncation
        try:
            for _ in range(int(min(self._length, most))):
                state, reward, terminated, truncated, info = env_step(act())
                mask = info.get("action_mask") if masked else None
                observe(float(reward), state, terminated, truncated and heeds, mask)
                if episode.done:
                    break
        except BaseException:
            episode.done = True  # which drops the steps that the agent has not been told
            raise
        episode.close()
        if self._continuing:
            over = episode.ended or (truncated and heeds)
            self._position = None if over else (state, info | {"context": context})
        return self._measure(episode, model_class.contexts.encode(context))

    def _measure(self, episode: Episode, context: Any) -> tuple[float, ...]:
        length, start = episode.step, episode.states[0]
        # On so few numbers, plain Python is quicker than numpy.
        weights = self._weights[:length].tolist()
        total = sum(episode.rewards) if self._continuing else math.sumprod(weights, episode.rewards)
        if self.meter is None:
            return total, length, episode.value
        if self._continuing:
            best = length * self.meter.at(context).gain[start]
            regret = executed = best - total
        elif episode.policy is None:
            meter = self.meter.at(context)
            taken = self._steps, episode.states, episode.actions
            gaps = list(map(meter.gaps.item, *taken, strict=False))
            best, regret = meter.values.item(0, start), math.sumprod(weights, gaps)
            executed = regret
        else:
            best, followed, played = self.meter(episode.policy, context, start)
            regret, executed = best - followed, best - played
        return total, length, episode.value, best, regret, executed


def _check_spaces(env: gym.Env, states: Any, actions: Any) -> None:
    for ours, theirs in ((states, env.observation_space), (actions, env.action_space)):
        if isinstance(ours, Labels):
            offered = Labels.from_gym(theirs, ours.name)
            if set(offered.coordinate.tolist()) != set(ours.coordinate.tolist()):
                raise ValueError(
                    f"The class has {ours}, but the environment has {offered}. "
                    "Build the class for this environment, as with Tabular.from_env(env)."
                )
