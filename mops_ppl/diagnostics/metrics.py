"""Measure each draw against an earlier one and, where it is known, against the true model.

Distances between models are averaged over recent transitions, that is, where the agent now goes.
"""

from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mops_ppl.classes.base import ModelClass
from mops_ppl.diagnostics import cells
from mops_ppl.diagnostics.truth import loss_parts, regret_split
from mops_ppl.history import Episodes, History
from mops_ppl.mdp import FiniteMDP, TableMDP
from mops_ppl.results.drawn import Drawn
from mops_ppl.spaces import Labels

RECENT_EPISODES = 16
# Neighbours in a Markov chain are too alike, so a draw is paired with the one this far back.
LAG = 4
NEAR = 0.01
PROBED_ROWS, PROBED_ACTIONS = 100, 10
MOST_IMPLIED = 200_000  # entries of a table that must be worked out by asking `predict`


def recent(history: History) -> Episodes:
    """Return the latest episodes."""
    return history.since(max(history.n_episodes - RECENT_EPISODES, 0))


def is_solvable(model_class: Any) -> bool:
    """Whether each model is a `FiniteMDP` that is cheap enough to build for every draw."""
    if (allowed := model_class.allowed) is None:
        return False
    own = type(model_class).mdp is not ModelClass.mdp
    return own or model_class.n_steps * allowed.size * len(allowed) <= MOST_IMPLIED


class _Earlier(NamedTuple):
    """What is kept of a draw, whose own memory is only borrowed."""

    model: Any  # a TableMDP, or else the parameters
    actions: np.ndarray


class Metrics:
    """Means over draws. Call it on each draw in turn.

    Policies are compared in the latest context, if the class has contexts of its own.

    Parameters
    ----------
    model_class : ModelClass
    episodes : Episodes
        Where to measure.
    rng : numpy.random.Generator
    truth : FiniteMDP, optional

    Attributes
    ----------
    context : code
    mdp : FiniteMDP or None
        The latest draw, for a class that `is_solvable`.
    start : ndarray, shape (state,)
        The share of episodes that began in each state, for a class that `is_solvable`.
    gains : list of ndarray
        The first step's gain in each draw, if the plans are linear.
    """

    def __init__(
        self,
        model_class: Any,
        episodes: Episodes,
        rng: np.random.Generator,
        truth: FiniteMDP | None = None,
    ) -> None:
        self._class, self._rng, self._solvable = model_class, rng, is_solvable(model_class)
        self._parts: Any = None
        self._truth = truth if self._solvable else None
        self.context = episodes.context[-1]
        self._earlier: deque[_Earlier] = deque(maxlen=LAG)
        self._sums: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()
        self.gains: list[np.ndarray] = []
        self._probe = cells.select(episodes, _evenly(len(episodes.step), PROBED_ROWS))
        self._one_table = model_class.contexts is model_class.states
        self._loss: Any = None
        if self._solvable:
            first = episodes.context if self._one_table else episodes.state[episodes.step == 0]
            self.start = np.bincount(first, minlength=len(model_class.allowed)) / len(first)
            self._places = episodes.step % model_class.n_steps, episodes.state
            self._cells = _flat(model_class, *self._places, episodes.action)
            self._columns = np.arange(len(model_class.allowed) + 1)
        else:
            last = episodes.between(len(episodes.length) - 1, len(episodes.length))
            rows = _evenly(len(last.step), PROBED_ACTIONS)
            self._places = last.step[rows], last.state[rows]
        if isinstance(truth, TableMDP) and self._solvable and self._one_table:
            self._loss = _Loss(truth, model_class, self._probe, self.start)

    def __call__(self, model: Drawn) -> None:
        mdp: Any = model.mdp(self.context) if self._solvable else None
        if mdp is None:
            plan, (steps, states) = model.draw.plan(self.context), self._places
            taken = zip(steps.tolist(), states, strict=True)
            actions = np.array([plan.action(step, state) for step, state in taken])
            if hasattr(plan, "gains"):
                self.gains.append(np.array(plan.gains[0]))
        else:
            actions = mdp.solve().actions
        exact = isinstance(mdp, TableMDP) and self._one_table
        self._model, self.mdp, self._parts = model, mdp, None
        if self._earlier:
            self._partner = other = self._earlier[0]
            if exact:
                tables = (x for side in (mdp, other.model) for x in (side.rows, side.R))
                self._parts = parts = loss_parts(*tables, self._columns)
                distances = parts[:, self._cells % parts.shape[1]]
            else:
                distances = self._simulated(self._probe)
            self._note(hellinger_spread=distances[0], reward_spread=distances[1])
            self._compare(actions, other.actions)
        if self._loss is not None:
            self._note(**self._loss(mdp, self._cells) if exact else self._loss.predicted(model))
        kept = mdp.copy() if exact else {n: np.copy(x) for n, x in model.draw.variables().items()}
        self._earlier.append(_Earlier(kept, actions))

    def split_regret(self, model: Drawn) -> None:
        """Add Lemma 1's split of a draw's regret, if the true model is known."""
        if self._truth is not None:
            split = regret_split(model.mdp(self.context), self._truth, start=self.start)
            self._note(expected_regret=split.regret, bellman_error=split.bellman_error)
            self._note(value_gap=split.value_gap)

    def shortfall(self, actions: np.ndarray) -> float:
        """Return the value that another draw's optimal actions lose in the latest draw."""
        mdp = self.mdp
        return float((mdp.solve().values[0] - mdp.evaluate(actions, check=False)[0]) @ self.start)

    def pair_spread(self) -> np.ndarray:
        """Return the squared Hellinger distance of the latest draw from its partner, by pair.

        The shape is (step or 1, state, action). Without tables it is a noisy, unbiased estimate.
        """
        shape = self._class.allowed.shape
        if self._parts is not None:
            return self._parts[0].reshape(-1, *shape)
        state, action = np.nonzero(self._class.allowed)
        pairs = cells.select(self._probe, np.full(len(state), len(self._probe.step) - 1))
        spread = np.zeros((1, *shape))
        spread[0, state, action] = self._simulated(pairs._replace(state=state, action=action))[0]
        return spread

    def means(self) -> dict[str, Any]:
        """Return each metric's mean over the draws so far."""
        means = {name: total / self._counts[name] for name, total in self._sums.items()}
        return {name: x if name == "bellman_error" else np.mean(x) for name, x in means.items()}

    def _note(self, **metrics: Any) -> None:
        """Add a draw's metrics. One that is given by row is averaged over the rows at the end."""
        for name, value in metrics.items():
            self._sums[name] = self._sums.get(name, 0.0) + value
            self._counts[name] += 1

    def _compare(self, actions: np.ndarray, others: np.ndarray) -> None:
        if self._solvable:
            self._note(policy_gap=self.shortfall(others))
            actions, others = actions[self._places], others[self._places]
        if isinstance(self._class.actions, Labels):
            self._note(policy_disagreement=actions != others)
        else:
            self._note(action_gap=np.linalg.norm(actions - others, axis=-1))

    def _simulated(self, rows: Episodes) -> np.ndarray:
        """Return the two parts of the loss between the latest draw and its partner, by row."""
        model = self._model
        following, ended = model.simulate(rows, self._rng)
        imagined = rows._replace(next_state=following, terminated=ended)
        reward, log_p = model.predict(imagined)
        other_reward, other_log_p = self._class.predict(self._partner.model, imagined)
        # sum (sqrt p - sqrt q)^2 is the mean of this bounded function under (p + q) / 2.
        # The two draws are exchangeable, so outcomes from one of them will do.
        ratio = np.exp(-np.abs(log_p - other_log_p) / 2)
        return np.array([2 * (1 - ratio) ** 2 / (1 + ratio**2), (reward - other_reward) ** 2])


class _Loss:
    """The paper's loss l between a draw and the true tables."""

    def __init__(self, truth: TableMDP, model_class: Any, probe: Episodes, start: Any) -> None:
        self._truth, self._class, self._probe, self._start = truth, model_class, probe, start
        (first, column, probability), end = truth.rows, truth.n_states
        self._matrix = csr_array(
            (probability[: first[-1]], column[: first[-1]], first), (len(first) - 1, end + 1)
        )
        self._same_outcomes = model_class.terminates == (self._matrix.indices == end).any()
        # One side may say "the episode ends" where the other moves to a final state.
        self._columns = np.append(np.where(model_class.terminal, end, np.arange(end)), end)
        if not self._same_outcomes:
            self._columns[self._final_states()] = end
        self._best = truth.occupancy(truth.solve().actions, start)
        # A draw may take an action that the agent has yet to see masked.
        self._played = truth.replace(allowed=model_class.allowed)
        self._unit = np.ptp(truth.R) or 1.0

    def __call__(self, mdp: TableMDP, places: np.ndarray) -> dict[str, Any]:
        """Return the loss at some flat (step, state, action), and if it is near the truth."""
        truth, actions = self._truth, mdp.solve().actions
        parts = loss_parts(mdp.rows, mdp.R, truth.rows, truth.R, self._columns)
        excess = (parts[0] + parts[1] / self._unit**2 - NEAR).reshape(-1, *truth.allowed.shape)

        # A model that only matches where the agent has been is not yet near the truth. It must
        # match along the optimal policy and along its own.
        near = (self._best * excess).sum() <= 0
        if near:
            near = (self._played.occupancy(actions, self._start, check=False) * excess).sum() <= 0
        return {"loss": (parts[0] + parts[1])[places % parts.shape[1]], "mass_near_truth": near}

    def predicted(self, model: Drawn) -> dict[str, float]:
        """Return the mean loss for a model that forms no tables, where the outcomes match.

        The squared Hellinger distance is 2 - 2 sum sqrt(P_M P*), and only the true support adds.
        """
        if not self._same_outcomes or self._class.terminal.any():
            return {}
        probe, truth = self._probe, self._truth
        places = _flat(self._class, probe.step % truth.n_steps, probe.state, probe.action)
        entries = self._matrix[places % self._matrix.shape[0]].tocoo()
        entries.sum_duplicates()
        rows, ended = cells.select(probe, entries.row), entries.col == truth.n_states
        following = np.where(ended, rows.state, entries.col)
        reward, log_p = model.predict(rows._replace(next_state=following, terminated=ended))
        squared = entries.data @ (reward - truth.R[places % len(truth.R)][entries.row]) ** 2
        return {"loss": 2 + (squared - 2 * np.sqrt(entries.data) @ np.exp(log_p / 2)) / len(places)}

    def _final_states(self) -> np.ndarray:
        """Return the states from which no reward can ever follow."""
        shape = -1, *self._truth.allowed.shape
        live = self._truth.rewards.any(axis=(0, 2))
        while True:
            leads = (self._matrix @ np.append(live, 0.0)).reshape(shape).any(axis=(0, 2))
            if not (leads & ~live).any():
                return np.flatnonzero(~live)
            live |= leads


def _flat(model_class: Any, *codes: np.ndarray) -> np.ndarray:
    return np.ravel_multi_index(codes, (model_class.n_steps, *model_class.allowed.shape))


def _evenly(size: int, count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)
