"""Read each draw of the posterior without optimism, for the checks and the uncertainty by pair."""

import math
from typing import Any

import numpy as np
import xarray as xr

from mops_ppl.agent import MOPS
from mops_ppl.diagnostics.estimates import EstimateCheck
from mops_ppl.diagnostics.fit import FEWEST_REPLICATES, REPLICATES, FitCheck
from mops_ppl.diagnostics.metrics import Metrics, is_solvable, recent
from mops_ppl.results.drawn import Drawn
from mops_ppl.results.store import Moments
from mops_ppl.spaces import Labels

KEPT_POLICIES = 20
# About how many draws get the metrics that need another pass over the model, by its pairs.
COSTLY_DRAWS, COSTLY_DRAWS_IF_LARGE, LARGE = 200, 25, 2000


class Inspector:
    """Call it on each of `size` draws without optimism.

    Attributes
    ----------
    metrics : Metrics or None
        None before the first episode.
    """

    def __init__(self, agent: MOPS, size: int, rng: np.random.Generator) -> None:
        self._class: Any = agent.model_class
        self._size, self._count, self._exact = size, 0, agent.sampler.independent
        self._policies: list[np.ndarray] = []
        self._shortfalls: list[float] = []
        self._moments: dict[str, Moments] = {}
        target = agent.posterior.target.without_optimism()
        self._told = told = target.history.since(0)
        self.metrics = self._fit = self._estimates = None
        if agent.n_episodes:
            self.metrics = Metrics(self._class, recent(target.history), rng)
        self._by_pair = self.metrics is not None and is_solvable(self._class)
        large = self._by_pair and self._class.allowed.size > LARGE
        self._costly = COSTLY_DRAWS_IF_LARGE if large else COSTLY_DRAWS
        if size >= FEWEST_REPLICATES and told.keep.any():
            self._fit = FitCheck(self._class, target, rng)
            spaces = self._class.states, self._class.actions, self._class.contexts
            if all(isinstance(space, Labels) for space in spaces):
                self._estimates = EstimateCheck(self._class, told)

    def note_policy(self, model: Drawn) -> dict[str, Any]:
        """Remember the policy of an optimistic draw, to try it in the others."""
        if self.metrics and self._by_pair:
            self._policies.append(model.mdp(self.metrics.context).solve().actions)
            if len(self._policies) > 2 * KEPT_POLICIES:
                del self._policies[::2]
        return {}

    def __call__(self, model: Drawn) -> dict[str, Any]:
        if self.metrics:
            self.metrics(model)
            if self._by_pair and self._count:
                self._add_pairs(self.metrics)
        if self._fit and self._is_among(REPLICATES):
            self._fit(model)
        if self._estimates:
            self._estimates(model)
        self._count += 1
        return {}

    def means(self) -> dict[str, Any]:
        """Return the metrics, and the cost of optimism."""
        means = self.metrics.means() if self.metrics else {}
        if self._shortfalls:
            means["optimism_cost"] = np.mean(self._shortfalls) - means["policy_gap"]
        return means

    def groups(self) -> dict[str, xr.Dataset]:
        """Return the groups `fit`, `estimates` and `uncertainty`, where they apply."""
        groups = {
            "fit": self._fit.result() if self._fit else None,
            "estimates": self._estimates.result(self._exact) if self._estimates else None,
            "uncertainty": self._uncertainty() if self._moments else None,
        }
        return {name: group for name, group in groups.items() if group is not None}

    def _is_among(self, count: int) -> bool:
        return self._count % max(self._size // count, 1) == 0

    def _add_pairs(self, metrics: Metrics) -> None:
        mdp = metrics.mdp
        actions, spread = mdp.solve().actions, None
        costly = self._count == 1 or self._is_among(self._costly)
        if costly:
            spread = metrics.pair_spread()
            self._shape = np.broadcast_shapes(spread.shape, mdp.rewards.shape)
        shape, size = self._shape, math.prod(self._shape)
        pairs = np.arange(actions.size) * mdp.n_actions + actions.ravel()
        votes = np.bincount(pairs % size, minlength=size).reshape(shape)
        tables = {"reward_mean": mdp.rewards, "action_share": votes * shape[0] / len(actions)}
        if costly:
            tables["transition_spread"] = spread
            reached = mdp.occupancy(actions, metrics.start)
            tables["occupancy"] = reached.reshape(-1, *shape).sum(axis=0)
            if self._policies:
                policy = self._policies[len(self._shortfalls) % len(self._policies)]
                self._shortfalls.append(metrics.shortfall(policy))
        for name, table in tables.items():
            if name not in self._moments:
                self._moments[name] = Moments(shape)
            self._moments[name].add(np.broadcast_to(table, shape))

    def _uncertainty(self) -> xr.Dataset:
        model_class, told = self._class, self._told.kept()
        means = {name: moments.finish()[0] for name, moments in self._moments.items()}
        means["reward_sd"] = self._moments["reward_mean"].finish()[1]
        shape = means["reward_sd"].shape
        place = np.ravel_multi_index((told.step % shape[0], told.state, told.action), shape)
        tables = {"visits": np.bincount(place, minlength=math.prod(shape)).reshape(shape)}
        tables |= {name: np.where(model_class.allowed, x, np.nan) for name, x in means.items()}
        coords = {
            "step": np.arange(shape[0]),
            "state": model_class.states.coordinate,
            "action": model_class.actions.coordinate,
        }
        group = xr.Dataset({name: (tuple(coords), x) for name, x in tables.items()}, coords)
        group.attrs["latest_context"] = int(model_class.contexts is not model_class.states)
        if group.attrs["latest_context"] and isinstance(model_class.contexts, Labels):
            group.attrs["context"] = f"context {model_class.contexts.decode(told.context[-1])}"
        return group if shape[0] > 1 else group.isel(step=0, drop=True)
