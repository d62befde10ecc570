"""Every finite MDP of a given size."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from mops_ppl.classes import tabular_prior
from mops_ppl.classes.base import Parameters, finite_array
from mops_ppl.classes.finite_state import FiniteStateClass
from mops_ppl.spaces import Labels, time_limit


class Tabular(FiniteStateClass):
    """Free transition probabilities `P` and mean rewards `R` for each state and action.

    Parameters
    ----------
    n_states, n_actions : int or sequence
        How many there are, or their labels.
    horizon : int
    reward_range : (float, float)
        Finite bounds on one reward.
    rewards : array_like, shape ([step,] state, action), optional
        Known mean rewards. `R` is then no parameter.
    terminates : bool
        Adds a last `next_state` column for "the episode ends".
    per_step : bool
        Learn separate tables for each step.
    return_range : (float, float), optional
        Bounds on an episode's return, if you know tighter ones than `reward_range` implies.
    """

    def __init__(
        self,
        n_states: int | Iterable[Any] | Labels,
        n_actions: int | Iterable[Any] | Labels,
        horizon: int,
        *,
        reward_range: tuple[float, float] = (0, 1),
        rewards: ArrayLike | None = None,
        terminates: bool = False,
        per_step: bool = False,
        return_range: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(
            n_states,
            n_actions,
            horizon,
            reward_range=reward_range,
            return_range=return_range,
            terminates=terminates,
            per_step=per_step,
        )
        if not all(map(math.isfinite, self.reward_range)):
            raise ValueError(f"Tabular needs a finite reward_range, not {reward_range}.")
        self.dims = {"P": (*self.pair_dims, "next_state")}
        self.rewards = None if rewards is None else self._check_rewards(rewards)
        if self.rewards is None:
            self.dims["R"] = self.pair_dims

    @classmethod
    def from_env(
        cls,
        env: gym.Env,
        horizon: int | None = None,
        reward_range: tuple[float, float] | None = None,
        **options: Any,
    ) -> "Tabular":
        """Size the class for a Gymnasium environment. Its true tables are never read.

        Parameters
        ----------
        env : gymnasium.Env
            With Discrete or MultiDiscrete spaces, or tuples of them.
        horizon : int, optional
            By default the environment's time limit, or else its `horizon` attribute.
        reward_range : (float, float), optional
            By default the environment's `reward_range`, or else (0, 1).
        **options
            Passed to `Tabular`. `terminates` defaults to True, as any environment may end.
        """
        states = Labels.from_gym(env.observation_space, "state")
        actions = Labels.from_gym(env.action_space, "action")
        if horizon is None:
            horizon = time_limit(env) or _stated(env, "horizon")
        if horizon is None:
            raise ValueError(
                "The environment has no time limit, so give the number of steps in an episode as "
                "horizon=H, or --horizon H on the command line."
            )
        if reward_range is None:
            reward_range = _stated(env, "reward_range") or (0, 1)
        options.setdefault("terminates", True)
        return cls(states, actions, horizon, reward_range=reward_range, **options)

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild the class."""
        return {
            "n_states": self.states.labels,
            "n_actions": self.actions.labels,
            "horizon": self.horizon,
            "reward_range": self.reward_range,
            "rewards": self.rewards,
            "terminates": self.terminates,
            "per_step": self.per_step,
            "return_range": self.return_range,
        }

    def default_prior(self, name: str) -> Any:
        if name == "P":
            known = self.rewards is not None
            return tabular_prior.transitions(self.dims["P"], self.shapes["P"], known)
        if name == "R":
            return tabular_prior.mean_rewards(self.pair_dims, self.reward_range)
        return tabular_prior.precisions(self.pair_dims, self.reward_range)

    def default_eta(self) -> float | None:
        return None if self.rewards is None else super().default_eta()

    def tables(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        return parameters["P"], parameters["R"] if self.rewards is None else self.rewards

    def evaluate(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        return self.tables(parameters)

    def _check_rewards(self, rewards: ArrayLike) -> np.ndarray:
        known = finite_array(rewards, "rewards")
        if known.shape not in (self.pair_shape, self.pair_shape[-2:]):
            raise ValueError(
                f"rewards must have shape {self.pair_shape}, for {self.pair_dims}, not "
                f"{known.shape}. Rewards that differ by step need per_step=True."
            )
        self.check_rewards(known, "rewards")
        return np.broadcast_to(known, self.pair_shape).copy()


def _stated(env: gym.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
