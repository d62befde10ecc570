"""Acting step by step, and drawing again when the agent has learned enough to matter.

With one policy for a whole episode, a hopeful draw can repeat one untried action to the end. So a
table's draw serves each pair only a few times, more often the better it is known. Once
each episode adds little to the data, a draw serves several. A very large draw serves some steps
whatever they take, which bounds what a step costs.

One draw also explores by chance, wherever its errors happen to favour an action. Optimism explores
with a purpose, so a plan for the mean of a few optimistic draws loses less.
"""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mops_ppl.history import Episodes
from mops_ppl.history.table import check_episodes
from mops_ppl.mdp import TableMDP
from mops_ppl.mdp.mean import blend, mean_table
from mops_ppl.mdp.plan import TablePlan
from mops_ppl.policies import Policy
from mops_ppl.results.drawn import Drawn
from mops_ppl.samplers.base import State

# A plan serves a pair with n visits 1 + PAIR_GROWTH n times, and serves until the number of
# episodes has grown by the share EPISODE_GROWTH.
PAIR_GROWTH, EPISODE_GROWTH = 0.35, 0.03
# The limit on pairs waits one step for every so many transition probabilities in the draw.
ENTRIES_PER_STEP = 10_000
# A plan is for the mean of AVERAGED draws. That would dilute a rare hopeful guess about a pair,
# which might then never be tested. So of a pair with n visits, the latest draw first takes the
# share f / (f + n) for itself, where f is FEW_MOVES for transitions and FEW_REWARDS for rewards.
AVERAGED, FEW_MOVES, FEW_REWARDS = 3, 2.0, 25.0
# With a discount and no horizon, `run` cuts an episode once its rewards count this little.
NEGLIGIBLE_WEIGHT = 1e-4
_LARGEST = sys.float_info.max


class HeldDraw:
    """The plan of the latest draw, and how much longer it serves.

    Attributes
    ----------
    plan : TablePlan
    left : list of int
        By pair: how often it may still be taken.
    expires : int
        The number of episodes at which a new one needs a new draw.
    earliest : int
        The number of steps, over all episodes, from which `left` holds.
    """

    __slots__ = ("earliest", "expires", "left", "plan", "value")

    def __init__(
        self,
        plan: TablePlan,
        value: Callable[[int], float],
        left: np.ndarray,
        expires: int,
        earliest: int,
    ) -> None:
        self.plan, self.value, self.expires, self.earliest = plan, value, expires, earliest
        self.left: list[int] = left.astype(np.int64).tolist()

    @classmethod
    def draw(cls, agent: Any, context: int) -> HeldDraw:
        """Plan in the next draw of an agent's chain, or in the mean of a few."""
        model_class, history = agent.model_class, agent.posterior.history
        draws = agent.next_draws(AVERAGED if agent.averages else 1)
        visits = agent.posterior.statistics.tallies.pairs[0]
        model = draws[0] if len(draws) == 1 else _mean([x.mdp(context) for x in draws], visits)
        left = 1 + PAIR_GROWTH * visits
        expires = history.n_episodes + 1 + int(EPISODE_GROWTH * history.n_episodes)
        earliest = history.n_rows
        if len(visits) * model_class.n_columns >= ENTRIES_PER_STEP:
            entries = Drawn(draws[-1], model_class).mdp(context).rows.start[-1]
            earliest += int(entries / ENTRIES_PER_STEP)
        return cls(model.plan(context), _ValueOf(model), left, expires, earliest)

    def state(self) -> State:
        """Return it as arrays."""
        return {
            "actions": np.array(self.plan.actions),
            "values": np.array([self.value(state) for state in range(self.plan.actions.shape[1])]),
            "left": np.array(self.left),
            "span": np.array([self.expires, self.earliest]),
        }

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> HeldDraw:
        """Undo `state`."""
        plan = TablePlan(np.array(state["actions"]), math.nan)
        return cls(plan, state["values"].item, state["left"], *state["span"].tolist())


def _mean(models: list[TableMDP], visits: np.ndarray) -> TableMDP:
    earlier = visits / len(models)
    moves, rewards = ((earlier + few) / (visits + few) for few in (FEW_MOVES, FEW_REWARDS))
    return blend(mean_table(models[:-1], borrowed=False), models[-1], moves, rewards)


class _ValueOf:
    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, state: int) -> float:
        return self._model.plan(state).value


class Episode:
    """One episode, played step by step. `MOPS.begin` makes it.

    Call `act`, take the action, and report what happened to `observe`, until `done`. The agent is
    told the steps as it goes, so there is nothing to `tell` afterwards.

    Attributes
    ----------
    step : int
        How many steps have been observed.
    done : bool
        Whether it has ended, was cut short, or has reached the horizon.
    ended : bool
        Whether it really ended.
    value : float
        V_M of the first model that it follows, from the episode's start.
    policy : Policy or None
        The one policy that it follows, or None if it draws again as it learns.

    Examples
    --------
    >>> import gymnasium as gym
    >>> import mops_ppl as mops
    >>> env = gym.make("mops_ppl/RiverSwim-v0")
    >>> agent = mops.MOPS(mops.Tabular.from_env(env), seed=0)
    >>> episode = agent.begin(env.reset(seed=0)[0])
    >>> while not episode.done:
    ...     state, reward, terminated, truncated, _ = env.step(episode.act())
    ...     episode.observe(reward, state, terminated, truncated)
    >>> episode.step, agent.n_episodes
    (20, 1)
    """

    def __init__(
        self, agent: Any, context: Any, state: Any, policy: Policy | None, looks_ahead: bool
    ) -> None:
        model_class = agent.model_class
        self._agent, self._context, self._looks_ahead = agent, context, looks_ahead
        self._encode, self._decode = model_class.states.encode, model_class.actions.decode
        low, high = model_class.reward_range
        self._low, self._high = max(low, -_LARGEST), min(high, _LARGEST)
        has_terminal = model_class.terminal is not None and np.count_nonzero(model_class.terminal)
        self._structured = model_class.possible is not None or bool(has_terminal)
        self.states = [state]
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.step, self.done, self.policy = 0, False, policy
        self.before_telling: Callable[[Episodes], object] | None = None
        self._told, self.ended, self._acted = 0, False, False
        self._probe_step = policy.probe_step if policy and agent.preset == "paper" else None
        self._length = model_class.horizon if self._probe_step is None else self._probe_step + 1
        if policy is not None:
            self.value = policy.value
            return
        if agent.held is None or agent.n_episodes >= agent.held.expires:
            agent.held = HeldDraw.draw(agent, context)
        self._n_actions, self.value = model_class.actions.n, agent.held.value(context)

    def act(self) -> Any:
        """Return the action for the current state, in the environment's own values.

        Returns
        -------
        action
            The same one until `observe` is called.

        Examples
        --------
        >>> import mops_ppl as mops
        >>> episode = mops.MOPS(mops.Tabular(2, 2, horizon=5)).begin(0, action_mask=[0, 1])
        >>> episode.act()
        1
        """
        if self.done:
            raise ValueError(_OVER)
        if not self._acted:
            step, state = 0 if self._looks_ahead else self.step, self.states[-1]
            if self.policy is not None:
                action = self.policy.action(step, state)
            else:
                held = self._agent.held
                action = held.plan.action(step, state)
                pair = state * self._n_actions + action
                if held.left[pair] <= 0 and self._is_due(held, pair):
                    held = self._draw_again()
                    action = held.plan.action(step, state)
                    pair = state * self._n_actions + action
                held.left[pair] -= 1
            self.actions.append(action)
            self._acted = True
        return self._decode(self.actions[-1])

    def observe(
        self,
        reward: float,
        next_state: Any,
        terminated: bool = False,
        truncated: bool = False,
        action_mask: Any = None,
    ) -> None:
        """Report what the latest action led to. If that is refused, nothing changes.

        Parameters
        ----------
        reward : float
        next_state
            In the environment's own values.
        terminated : bool
            Whether the episode really ended.
        truncated : bool
            Whether it was cut short, as by a time limit.
        action_mask : array_like of bool, optional
            The actions that `next_state` allows.

        Examples
        --------
        >>> import mops_ppl as mops
        >>> episode = mops.MOPS(mops.Tabular(2, 2, horizon=5)).begin(0)
        >>> action = episode.act()
        >>> episode.observe(reward=1.0, next_state=1, action_mask=[1, 0])
        >>> episode.step, episode.act()
        (1, 0)
        """
        if self.done or not self._acted:
            raise ValueError(_OVER if self.done else "Call act() before each observe().")
        state, reward = self._encode(next_state), float(reward)
        if self._structured or terminated or not self._low <= reward <= self._high:
            terminated = self._check(reward, state, bool(terminated))
        if action_mask is not None and not terminated:
            self._agent.restrict(next_state, action_mask)
        self.states.append(state)
        self.rewards.append(reward)
        self.step += 1
        self._acted, self.ended = False, terminated
        if terminated or truncated or self.step == self._length:
            self.close()

    def close(self) -> None:
        """Stop here, as if the episode were cut short. The agent keeps the steps observed.

        Examples
        --------
        >>> import mops_ppl as mops
        >>> episode = mops.MOPS(mops.Tabular(2, 2, horizon=5)).begin(0)
        >>> episode.close()
        >>> episode.done, episode.ended
        (True, False)
        """
        if not self.done:
            self.done = True
            self.flush()

    def _check(self, reward: float, state: Any, terminated: bool) -> bool:
        """Refuse a step that the class rules out, and return whether it ends the episode."""
        model_class = self._agent.model_class
        plain = model_class.terminates and self._low <= reward <= self._high
        if self._structured or getattr(model_class, "checks_rows", False) or not plain:
            row = self.step, self.states[-1], self.actions[-1], reward, state, terminated, True
            try:
                check_episodes(
                    Episodes(*(np.array([x]) for x in (*row, self._context, 1))), model_class
                )
            except ValueError as error:
                number = self._agent.n_episodes - bool(self._told)
                where = f"Episode {number}, step {self.step}"
                raise ValueError(str(error).replace("Row 0", where, 1)) from None
        return terminated or (self._structured and bool(model_class.terminal[state]))

    def _is_due(self, held: HeldDraw, pair: int) -> bool:
        """Whether a pair that has reached its limit calls for a new draw. A masked one does."""
        steps = self._agent.posterior.history.n_rows + self.step - self._told
        return steps >= held.earliest or not self._agent.model_class.allowed.item(pair)

    def _draw_again(self) -> HeldDraw:
        self.flush()
        self._agent.held = HeldDraw.draw(self._agent, self._context)
        return self._agent.held

    def flush(self) -> None:
        """Tell the agent the steps that it has not had yet."""
        first, last = self._told, self.step
        if first == last:
            return
        step, visited = np.arange(first, last), np.array(self.states[first:])
        ended = np.zeros(last - first, bool)
        ended[-1] = self.ended
        keep = np.ones(last - first, bool) if self._probe_step is None else step == self._probe_step
        actions, rewards = np.array(self.actions[first:last]), np.array(self.rewards[first:])
        own = np.array([self._context]), np.array([last - first])
        rows = Episodes(step, visited[:-1], actions, rewards, visited[1:], ended, keep, *own)
        if first:
            self._agent.posterior.extend(rows._replace(context=rows.context[:0]))
        else:
            if self.before_telling:
                self.before_telling(rows)
                self.before_telling = None
            self._agent.posterior.update(rows)
        self._told = last


def longest_episode(model_class: Any) -> int:
    """Return after how many steps `run` cuts an episode."""
    if model_class.horizon:
        return model_class.horizon
    return math.ceil(math.log(NEGLIGIBLE_WEIGHT) / math.log(model_class.discount))


_OVER = (
    "This episode is over: it ended, or the agent has since begun or been told another. "
    "Start a new one with agent.begin()."
)
