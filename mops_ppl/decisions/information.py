"""Where more data would change the decision: the expected value of knowing one pair."""

from typing import Any

import numpy as np
import xarray as xr

from mops_ppl.decisions.draws import as_matrix, count_draws, count_steps, hold, sample
from mops_ppl.decisions.starts import find_starts, read_contexts
from mops_ppl.mdp import TableMDP
from mops_ppl.mdp.mean import mean_table
from mops_ppl.posterior import Target
from mops_ppl.samplers import Sampler

MAX_CONTEXTS = 8
REPLANNING_WORK = 3e9  # multiplications, which take a second or two


def value_of_information(
    sampler: Sampler,
    target: Target,
    rng: np.random.Generator,
    context: Any = None,
    draws: int | None = None,
) -> xr.DataArray:
    """Do the work of `MOPS.value_of_information`."""
    model_class: Any = sampler.posterior.model_class
    if model_class.allowed is None:
        raise ValueError(
            f"The value of information is by state and action, and {model_class!r} has infinitely "
            "many."
        )
    contexts = read_contexts(model_class, target.history.since(0), context)
    starts = find_starts(model_class, contexts, rng, MAX_CONTEXTS)
    drawn = sample(sampler, target, count_draws(model_class, draws), rng)
    held = hold(drawn, [start.context for start in starts])
    gains, replanned = np.zeros(model_class.allowed.shape), True
    for start, models in zip(starts, held, strict=True):
        gain, complete = pair_gains(models, start.law, REPLANNING_WORK / len(starts))
        gains, replanned = gains + start.share * gain, replanned and complete
    approximation = "All other pairs stay at their posterior means." + (not replanned) * (
        " For the less promising pairs, only the choice in their own state may change."
    )
    coords = {"state": model_class.states.coordinate, "action": model_class.actions.coordinate}
    attrs = {"approximation": approximation, "draws": len(held[0])}
    return xr.DataArray(gains, coords, ("state", "action"), "value_of_information", attrs)


def pair_gains(models: list[TableMDP], start: np.ndarray, work: float) -> tuple[np.ndarray, bool]:
    """Return the gain from knowing each pair, and whether `work` sufficed to replan for all.

    To replan is to put each draw's version of the pair into the mean model, and to set the best
    policy there against the one that is best now. Pairs that are not replanned keep the gain from
    switching actions in their own state, which leaves out changes of route.
    """
    mean = mean_table(models)
    gains, promise = _switching_gains(mean, models, start)
    replanner = _Replanner(mean, models, start)
    order = np.argsort(-promise, axis=None, kind="stable")[: np.count_nonzero(promise)]
    affordable = order[: int(work / replanner.cost)]
    for pair in affordable:
        gains.flat[pair] = max(replanner.gain(pair), 0.0)  # below 0 only by rounding
    return gains, len(affordable) == len(order)


def _switching_gains(
    mean: TableMDP, models: list[TableMDP], start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's gain from switching alone, and a score for how much it may matter."""
    (values, actions), allowed = mean.solve(), mean.allowed
    Q, taken = mean.backup(values), actions[..., None] == np.arange(mean.n_actions)
    # What the best other action is worth, against this one as it now stands.
    runner_up = np.where(allowed & ~taken, Q, -np.inf).max(axis=-1, keepdims=True)
    rival = np.where(taken, runner_up, values[:-1, :, None])
    visits = mean.occupancy(actions, start).sum(axis=-1, keepdims=True)
    gain, error, use = np.zeros((3, *Q.shape))
    for model in models:
        drawn = model.backup(values)
        gain += np.maximum(np.where(taken, rival - drawn, drawn - rival), 0)
        error += abs(drawn - Q)
        use += model.occupancy(model.solve().actions, start)
    gains = (visits * gain).sum(axis=0) * allowed / len(models)
    # A pair that no drawn policy used counts as used once, so that it comes last but is not lost.
    promise = ((use + 1 / mean.n_steps) * error).sum(axis=0) * allowed / len(models) ** 2
    return gains, gains + promise


class _Replanner:
    """Runs backward induction in the mean model, for all draws of one pair at once."""

    def __init__(self, mean: TableMDP, models: list[TableMDP], start: np.ndarray) -> None:
        self._mean, self._models, self._start = mean, models, start
        self._steps, pairs, P = count_steps(mean), mean.allowed.size, as_matrix(mean)
        # Dense products are about eight times as quick for each entry.
        dense = P.shape[0] * P.shape[1] < 8 * P.nnz
        P = P.toarray() if dense else P
        self._P = [P[row : row + pairs] for row in range(0, P.shape[0], pairs)]
        entries = (P.size / 8 if dense else P.nnz) / len(self._P) + 8 * pairs
        self.cost = 2 * self._steps * len(models) * entries

    def gain(self, pair: int) -> float:
        """Return the mean gain of the best policy over the present one, once `pair` is known."""
        mean, draws, states = self._mean, len(self._models), np.arange(self._mean.n_states)
        values, actions = mean.solve()
        rows, rewards = self._drawn(pair)
        live = mean.allowed.any(axis=1)[:, None]
        R = np.where(mean.allowed, mean.rewards, -np.inf).reshape(-1, mean.allowed.size, 1)
        # The first half of the columns follows the best policy, and the second the present one.
        V = np.zeros((len(states) + 1, 2 * draws))
        V[:-1] = values[-1, :, None]
        for step in reversed(range(self._steps)):
            Q = self._P[step % len(self._P)] @ (mean.discount * V) + R[step % len(R)]
            onward = np.einsum("ks,sik->ik", rows[step % len(rows)], V.reshape(-1, 2, draws))
            Q[pair] = (rewards[step % len(rewards)] + mean.discount * onward).ravel()
            Q = Q.reshape(len(states), -1, 2 * draws)
            V[:-1, :draws] = np.where(live, Q[..., :draws].max(axis=1), 0)
            V[:-1, draws:] = np.where(live, Q[states, actions[step % len(actions)], draws:], 0)
        return float(self._start @ (V[:-1, :draws] - V[:-1, draws:]).mean(axis=1))

    def _drawn(self, pair: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pair's rows (step or 1, draw, column) and rewards (step or 1, draw)."""
        pairs = self._mean.allowed.size
        rows = np.zeros((len(self._P), len(self._models), self._mean.n_states + 1))
        for k, model in enumerate(self._models):
            start, column, probability = model.rows
            for step, row in enumerate(range(pair, len(start) - 1, pairs)):
                entries = slice(start[row], start[row + 1])
                np.add.at(rows[step, k], column[entries], probability[entries])
        return rows, np.transpose([model.R[pair::pairs] for model in self._models])
