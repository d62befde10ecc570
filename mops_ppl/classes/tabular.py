"""Every finite MDP of a given size."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from mops_ppl import priors
from mops_ppl.classes import groups as grouped
from mops_ppl.classes import standard_rewards
from mops_ppl.classes.base import (
    Contradiction,
    Parameters,
    Terms,
    check_size,
    finite_array,
    running_mean,
)
from mops_ppl.classes.finite_state import FiniteStateClass
from mops_ppl.classes.structure import Allowed, Possible, Terminal
from mops_ppl.history import Episodes, Statistics
from mops_ppl.history.groups import GroupCounts
from mops_ppl.history.survey import tabular_arguments
from mops_ppl.mdp import Rows, TableMDP, compress
from mops_ppl.mdp.plan import Plan
from mops_ppl.priors import likelihoods
from mops_ppl.spaces import Labels, as_labels, check_environment, published_actions, time_limit

_LIKELIHOODS = ("squared-error", *likelihoods.LIKELIHOODS, "none")


class Tabular(FiniteStateClass):
    """Free transition probabilities `P` and mean rewards `R` for each state and action.

    Parameters
    ----------
    n_states : int or sequence
        How many there are, or their labels.
    n_actions : int or sequence
        The same for actions.
    horizon : int or None
        Steps in an episode. None needs a discount below 1, and policies then ignore the step.
    reward_range : (float, float) or None
        Bounds on one reward, or None if none are known. Estimates do not depend on how loose they
        are. An agent that explores hopes for rewards up to the top.
    rewards : array_like, shape ([step,] state, action[, next_state]), optional
        Known mean rewards. `R` is then no parameter. If they are given by next state, the rewards
        seen say nothing that the transitions do not, and are left out of the likelihood.
    terminates : bool
        Adds a last `next_state` column for "the episode ends".
    per_step : bool
        Learn separate tables for each step.
    return_range : (float, float), optional
        Bounds on an episode's return, if you know tighter ones than `reward_range` implies.
    discount : float
        In (0, 1]. The reward at step h counts ``discount**h`` times.
    allowed : array_like of bool, shape (state, action), or dict, optional
        The actions of each state. A dict maps states to lists of actions.
    possible : array_like of bool, shape (state, action, next_state), or callable, optional
        Where each pair can lead, or a function from a state and an action to its next states.
        Other transitions have probability exactly 0.
    terminal : list, optional
        States whose arrival ends the episode.
    groups : int or sequence, optional
        Sites or cohorts. `P` and `R` gain a first dimension `group`, and the context is the group.
        The default prior pools them as far as the data allows. To predict a new group, list it.
    reward_likelihood : {"squared-error", "bernoulli", "student-t", "none"} or callable
        A callable maps a vector of mean rewards to an unnamed PyMC distribution, and may add
        variables to the model. `eta` belongs to the squared error alone.

    Examples
    --------
    >>> shop = Tabular(["empty", "full"], ["order", "sell"], 7, allowed={"empty": ["order"]})
    >>> shop.shapes
    {'P': (2, 2, 2), 'R': (2, 2)}
    """

    conjugate_family = "tabular"
    stand_ins = ("R_standard",)
    # On an agent's copy of the class: where the prior's Dirichlet has zeros.
    ruled_out: np.ndarray | None = None

    def __init__(
        self,
        n_states: int | Iterable[Any] | Labels,
        n_actions: int | Iterable[Any] | Labels,
        horizon: int | None,
        *,
        reward_range: tuple[float, float] | None = (0, 1),
        rewards: ArrayLike | None = None,
        terminates: bool = False,
        per_step: bool = False,
        return_range: tuple[float, float] | None = None,
        discount: float = 1.0,
        allowed: Allowed = None,
        possible: Possible = None,
        terminal: Terminal = None,
        groups: int | Iterable[Any] | Labels | None = None,
        reward_likelihood: str | Callable[[Any], Any] = "squared-error",
    ) -> None:
        super().__init__(
            n_states,
            n_actions,
            horizon,
            reward_range=reward_range,
            return_range=return_range,
            terminates=terminates,
            per_step=per_step,
            discount=discount,
            allowed=allowed,
            possible=possible,
            terminal=terminal,
        )
        self.groups = None if groups is None else self._add_groups(groups)
        self.dims = {"P": (*self.pair_dims, "next_state")}
        self.rewards: np.ndarray | None = None
        self.move_rewards: np.ndarray | None = None
        if rewards is None:
            self.dims["R"] = self.pair_dims
        else:
            self._read_rewards(rewards)
        if not (callable(reward_likelihood) or reward_likelihood in _LIKELIHOODS):
            raise ValueError(
                f"reward_likelihood must be one of {_LIKELIHOODS} or a function, not "
                f"{reward_likelihood!r}."
            )
        self.reward_likelihood = reward_likelihood
        if rewards is not None and self.reward_law is not None:
            raise ValueError("Known rewards need no reward_likelihood. Give one of the two.")

    @property
    def reward_law(self) -> Callable[[Any], Any] | None:
        """The distribution of a reward given its mean, if it replaces the squared error."""
        likelihood = self.reward_likelihood
        return likelihood if callable(likelihood) else likelihoods.LIKELIHOODS.get(likelihood)

    @property
    def has_squared_error(self) -> bool:
        """Whether the density has the squared-error term."""
        return self.reward_likelihood == "squared-error" and self.move_rewards is None

    @classmethod
    def from_env(
        cls,
        env: gym.Env,
        horizon: int | None = None,
        reward_range: tuple[float, float] | None = None,
        **options: Any,
    ) -> Tabular:
        """Size the class for a Gymnasium environment. Its true tables are never read.

        Parameters
        ----------
        env : gymnasium.Env
            With finitely many states and actions.
        horizon : int, optional
            By default the environment's time limit, or else its `horizon` attribute. With a
            `discount` below 1 there is by default none.
        reward_range : (float, float), optional
            By default the environment's `reward_range`, if it states one.
        **options
            Passed to `Tabular`. `terminates` defaults to True, as any environment may end.

        Returns
        -------
        Tabular

        Examples
        --------
        >>> Tabular.from_env(gym.make("Taxi-v4"), horizon=50)
        Tabular(P[500, 6, 501], R[500, 6], horizon=50)
        """
        check_environment(env)
        states = Labels.from_gym(env.observation_space, "state")
        actions = Labels.from_gym(env.action_space, "action")
        if horizon is None and options.get("discount", 1) == 1:
            horizon = time_limit(env) or _stated(env, "horizon")
            if horizon is None:
                raise ValueError(
                    "The environment has no time limit, so give the number of steps in an episode "
                    "as horizon=H, or --horizon H on the command line. Or give a discount."
                )
        if reward_range is None:
            reward_range = _stated(env, "reward_range")
        options.setdefault("terminates", True)
        options.setdefault("allowed", published_actions(env))
        return cls(states, actions, horizon, reward_range=reward_range, **options)

    @classmethod
    def from_log(cls, table: Any, **options: Any) -> Tabular:
        """Size the class for a log: its states, its actions, its horizon and its endings.

        Parameters
        ----------
        table : anything that `MOPS.tell` takes
            Such as the result of `read_log`.
        **options
            Passed to `Tabular`, in place of what the log suggests. No reward range is assumed.
            ``groups=True`` takes the groups from the column `context`.

        Returns
        -------
        Tabular

        Examples
        --------
        >>> log = {"state": ["new", "new"], "action": ["mail", "call"], "reward": [0, 1]}
        >>> Tabular.from_log(log).shapes["R"]
        (1, 2)
        """
        return cls(**tabular_arguments(table, **options))

    def normal_arguments(self) -> dict[str, Any]:
        return super().normal_arguments() | {
            "rewards": self.rewards if self.move_rewards is None else self.move_rewards,
            "groups": None if self.groups is None else self.groups.labels,
        }

    def pooled(self) -> Tabular:
        """Return the class of one table with the same states, actions and structure.

        Returns
        -------
        Tabular

        Examples
        --------
        >>> Tabular(4, 2, horizon=5, groups=8).pooled()
        Tabular(P[4, 2, 4], R[4, 2], horizon=5)
        """
        kept = {n: x for n, x in self.normal_arguments().items() if n not in ("groups", "rewards")}
        return Tabular(**kept)

    def default_prior(self, name: str) -> Any:
        if name == "P":
            return priors.transitions(self) if self.groups is None else priors.sites_alike(self)
        if name != "R":
            return None  # without a prior, `eta` is calibrated
        if self.reward_law is not None:
            return likelihoods.default_means(self)
        return standard_rewards.add_default(self, pm.modelcontext(None))

    def default_eta(self) -> float | None:
        return None

    def statistics(self) -> Statistics:
        if self.groups is None:
            return super().statistics()
        return GroupCounts(self.starts, self.n_actions, self.terminates, self.terminal)

    def by_table(self, episodes: Episodes) -> Episodes:
        """Return the episodes with each row's group, if there are any, in place of its step."""
        if self.groups is None:
            return episodes
        return episodes._replace(step=episodes.context[episodes.episode])

    def row_index(self, episodes: Episodes) -> np.ndarray:
        """Return each transition's place in the flattened `R`."""
        codes = self.by_table(episodes)[:3]
        return np.ravel_multi_index(codes[-len(self.pair_shape) :], self.pair_shape)

    @property
    def checks_rows(self) -> bool:
        """Whether `check_rows` can refuse anything."""
        return self.ruled_out is not None or self.reward_likelihood == "bernoulli"

    def check_rows(self, episodes: Episodes) -> None:
        """Raise `Contradiction` for a kept row to which the prior or likelihood gives no chance."""
        if self.ruled_out is not None:
            codes = (*self.by_table(episodes)[:3], self.outcomes(episodes))
            if (wrong := episodes.keep & self.ruled_out[codes[-self.ruled_out.ndim :]]).any():
                row = int(wrong.argmax())
                state, action, following = (
                    self.coords[dim].tolist()[code[row]]
                    for dim, code in zip(self.dims["P"][-3:], codes[1:], strict=True)
                )
                raise Contradiction(
                    row,
                    f"next_state {following!r} is not possible from state {state!r} with action "
                    f"{action!r}, since the prior's Dirichlet has a zero there.",
                )
        if self.reward_likelihood == "bernoulli":
            reward = episodes.reward
            if (wrong := episodes.keep & (reward != 0) & (reward != 1)).any():
                row = int(wrong.argmax())
                raise Contradiction(row, f"a Bernoulli reward is 0 or 1, not {reward[row]:g}.")

    def tables(self, parameters: Mapping[str, Any]) -> tuple[Any, Any]:
        P = parameters["P"]
        if self.move_rewards is not None:
            return P, (self.given_possible(P) * self.move_rewards).sum(axis=-1)
        return P, parameters["R"] if self.rewards is None else self.rewards

    def evaluate(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        return self.tables(parameters)

    def terms(self, parameters: Mapping[str, Any], data: Mapping[str, Any]) -> Terms:
        terms = super().terms(parameters, data)
        if "R_pair" not in parameters:
            return terms
        return terms._replace(squared_error=standard_rewards.squared_error(parameters, data))

    def mdp(self, parameters: Parameters, context: Any = None) -> TableMDP:
        return self.mean_mdp([parameters], context)

    def mean_mdp(self, draws: Iterable[Parameters], context: Any = None) -> TableMDP:
        P, R = running_mean(map(self._arrays, draws))
        return self.from_rows(compress(P.reshape(-1, self.n_columns)), R, context)

    def from_rows(self, rows: Rows, R: np.ndarray, context: Any) -> TableMDP:
        """Return the MDP of a context, from the sparse rows of `P` and the mean rewards."""
        if self.groups is None:
            return TableMDP(rows, R, self.n_states, self.n_actions, *self._task)
        return grouped.one_group(self, rows, R, context)

    def for_lookup(self, rows: Rows, R: np.ndarray) -> TableMDP:
        """Return an MDP that predicts and simulates the rows of `by_table`."""
        return (
            self.from_rows(rows, R, None) if self.groups is None else grouped.stacked(self, rows, R)
        )

    def plan(self, parameters: Parameters, context: Any) -> Plan:
        start = context if self.groups is None else self.starts[context]
        return self.mdp(parameters, context).plan(start)

    def start_law(self, context: Any) -> np.ndarray:
        return super().start_law(context) if self.groups is None else self.starts[context]

    def start_states(self, context: Any, size: int, rng: np.random.Generator) -> np.ndarray:
        if self.groups is None:
            return super().start_states(context, size, rng)
        return rng.choice(self.n_states, size, p=self.starts[context])

    def predict(self, parameters: Parameters, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        return self.predict_from(self._lookup(parameters), parameters, episodes)

    def predict_from(
        self, lookup: TableMDP, parameters: Parameters, episodes: Episodes
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `predict`, given the model's `for_lookup`. `parameters` need not hold `P`."""
        rows, column = self.by_table(episodes), self.outcomes(episodes)
        means, log_probabilities = lookup.predict(*rows[:3], column)
        if "R_pair" in parameters:
            means = standard_rewards.row_means(parameters, rows, column)
        elif self.move_rewards is not None:
            means = self.move_rewards[(*rows[:3], column)[-self.move_rewards.ndim :]]
        return means, log_probabilities

    def simulate(
        self, parameters: Parameters, episodes: Episodes, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._lookup(parameters).simulate(*self.by_table(episodes)[:3], rng)[1:]

    def _value(self, P: Any, R: Any, start: Any, allowed: Any) -> Any:
        if self.groups is None:
            return super()._value(P, R, start, allowed)
        return grouped.mean_value(self, P, R, start, allowed)

    def _lookup(self, parameters: Parameters) -> TableMDP:
        P, R = (np.array(x, float, order="C") for x in self._arrays(parameters))
        return self.for_lookup(compress(P.reshape(-1, self.n_columns)), R)

    def _add_groups(self, groups: int | Iterable[Any] | Labels) -> Labels:
        if self.per_step:
            raise ValueError("Tables can differ by step or by group, but not by both.")
        self.contexts = labels = as_labels(groups, "group")
        self.pair_shape, self.pair_dims = (labels.n, *self.pair_shape), ("group", *self.pair_dims)
        check_size(math.prod(self.pair_shape), "The table of rewards")
        self.coords = {"group": labels.coordinate} | self.coords
        # An agent's copy of the class follows the first states that each group has had.
        self.starts = np.full((labels.n, self.n_states), 1 / self.n_states)
        return labels

    def _read_rewards(self, rewards: ArrayLike) -> None:
        known, shape = finite_array(rewards, "rewards"), self.shapes["P"]
        if known.shape not in (shape[:-1], shape[-3:-1], shape, shape[-3:]):
            raise ValueError(
                f"rewards must have shape {self.pair_shape}, for {self.pair_dims}, or {shape} with "
                f"the next state, not {known.shape}. Rewards by step need per_step=True."
            )
        self.check_rewards(known, "rewards")
        if known.shape not in (shape[:-1], shape[-3:-1]):
            self.move_rewards, known = known, known.mean(axis=-1)
        self.rewards = np.broadcast_to(known, self.pair_shape).copy()


def _stated(env: gym.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
