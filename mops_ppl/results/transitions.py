"""The groups with one entry per stored transition."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mops_ppl.classes.base import ModelClass
from mops_ppl.history import Episodes
from mops_ppl.posterior import Target
from mops_ppl.results.drawn import Drawn, has_tables, pair_index
from mops_ppl.spaces import Labels

DIMS = {
    "outcome": ["transition"],
    "reward": ["transition"],
    "terminated": ["transition"],
    "next_state": ["transition", "state_component"],
}


class Transitions:
    """The transitions in a target's likelihood, and what drawn models say about them.

    The squared-error term is a normal likelihood with variance 1 / (2 eta). Both the pointwise
    terms and the simulated rewards use that law.
    """

    def __init__(self, model_class: ModelClass, target: Target) -> None:
        self._class, self._eta = model_class, target.eta
        self.episodes = target.history.since(0).kept()
        self.dims = {
            name: dims[: self.episodes.state.ndim if name == "next_state" else 1]
            for name, dims in DIMS.items()
        }

    def __len__(self) -> int:
        return len(self.episodes.step)

    def data(self) -> dict[str, xr.Dataset]:
        """Return the groups `observed_data` and `constant_data`."""
        episodes = self.episodes
        observed = self._outcomes(episodes.reward, episodes.next_state, episodes.terminated)
        given = {"step": episodes.step, "state": episodes.state, "action": episodes.action}
        given["episode"] = episodes.episode
        if self._class.contexts is not self._class.states:
            given["context"] = episodes.context[episodes.episode]
        constant = {n: (["transition", f"{n}_component"][: x.ndim], x) for n, x in given.items()}
        coords = {"transition": np.arange(len(self))}
        return {
            "observed_data": xr.Dataset(
                {n: (self.dims[n], x) for n, x in observed.items()}, coords
            ),
            "constant_data": xr.Dataset(constant, coords),
        }

    def log_likelihood(self, model: Drawn) -> dict[str, np.ndarray]:
        """Return the log-density of each reward and next state together, without `eta_prime`."""
        mean, terms = model.predict(self.episodes)
        if self._eta != 0:
            eta = self._precision(model)
            terms = terms + 0.5 * np.log(eta / math.pi) - eta * (mean - self.episodes.reward) ** 2
        return {"outcome": terms}

    def replicate(self, model: Drawn, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw a new outcome for each stored state and action."""
        reward, _ = model.predict(self.episodes)
        if self._eta != 0:
            reward = rng.normal(reward, (2 * self._precision(model)) ** -0.5)
        return self._outcomes(reward, *model.simulate(self.episodes, rng))

    def _outcomes(
        self, reward: np.ndarray, next_state: np.ndarray, terminated: np.ndarray
    ) -> dict[str, np.ndarray]:
        outcomes = {"reward": reward, "next_state": next_state}
        if self._class.terminates:
            outcomes["terminated"] = terminated.astype(np.int8)
            if isinstance(states := self._class.states, Labels):
                # Models say that an episode ends, but not where.
                outcomes["next_state"] = np.where(terminated, states.n, next_state)
        return outcomes

    def _precision(self, model: Drawn) -> Any:
        eta = model.variables["eta"] if self._eta is None else self._eta
        return np.ravel(eta)[self._cells] if np.ndim(eta) else eta

    @cached_property
    def _cells(self) -> np.ndarray:
        """Each transition's entry in an `eta` that has the shape of the class's `reward_count`."""
        statistics, episodes = self._class.statistics(), self.episodes
        before = np.array(statistics.data()["reward_count"])
        if has_tables(self._class) and before.shape == getattr(self._class, "pair_shape", None):
            return pair_index(episodes, before.shape)
        # A class with a layout of its own is shown one transition of each kind.
        context = episodes.context[episodes.episode]
        kinds = np.column_stack([context, episodes.step, episodes.state, episodes.action])
        _, first, kind = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
        cells = np.empty(len(first), int)
        for number, row in enumerate(first):
            columns = [column[row : row + 1] for column in (*episodes[:-2], context)]
            statistics.update(Episodes._make([*columns, np.ones(1, np.int64)]))
            after = np.array(statistics.data()["reward_count"])
            cells[number], before = np.argmax(after - before), after
        return cells[kind]
