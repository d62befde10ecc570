"""Metropolis moves for mean rewards under their default prior, which NUTS handles badly.

A lump is far narrower than the uniform part, so a step size that suits it rarely gets out.
Proposals come instead from each reward's posterior without optimism, a mixture of truncated
normals. The model's own density decides whether they are accepted.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
from scipy.special import expit, log_expit, logit, ndtr, ndtri

from mops_ppl.classes.tabular_prior import reward_parts
from mops_ppl.posterior import Target
from mops_ppl.samplers.base import State

if TYPE_CHECKING:
    from mops_ppl.samplers.nuts.density import Density

NEEDS = ("R_weights", "eta")
TRIES = 8


def find(model: pm.Model, terms: Sequence[Any]) -> Any:
    """Return the value variable of `R` if it is among the terms and has the default prior."""
    R = model.named_vars.get("R")
    return model.rvs_to_values[R] if R in terms and hasattr(R.tag, "lumped_range") else None


class Redraw:
    """A step that redraws random subsets of the mean rewards. It is reversible.

    It works with rewards scaled to (0, 1), whose logits are the point's coordinates.
    """

    def __init__(self, density: "Density") -> None:
        self._density, R = density, density.model["R"]
        self._name = density.model.rvs_to_values[R].name
        self._low, high = R.tag.lumped_range
        self._width, parts = high - self._low, reward_parts(R.tag.lumped_range)
        centres, sd = (np.array(parts.centres) - self._low) / self._width, parts.width / self._width
        # Each has one row for each part, the uniform one first.
        self._centre = np.append(0.5, centres)[:, None]
        self._precision = np.append(0.0, np.full(len(centres), sd**-2))[:, None]
        self._height = self._width * np.array(parts.peaks)[:, None]

    def __call__(self, point: State, target: Target, rng: np.random.Generator) -> State:
        density, data, shape = self._density, target.statistics.data(), point[self._name].shape
        weights, eta = density.outputs(point, target, NEEDS).values()
        # The floor keeps the uniform part of an unvisited pair a truncated normal too.
        precision = np.maximum(2 * eta * data["reward_count"] * self._width**2, 1e-4).ravel()
        mean = np.clip((data["reward_mean"].ravel() - self._low) / self._width, 0, 1)
        heights = self._height * weights[:, None]
        with np.errstate(all="ignore"):
            fresh = logit(self._propose(heights, mean, precision, rng))
            logits = np.vstack([point[self._name].ravel(), fresh])
            scores = self._log_proposal(logits, heights, mean, precision)

        def log_ratio(z: np.ndarray, score: np.ndarray) -> float:
            logp, _ = density.logp(point | {self._name: z.reshape(shape)}, target)
            return float(logp) - float(score.sum())

        current, ratio = (logits[0], scores[0]), log_ratio(logits[0], scores[0])
        for z, score in zip(logits[1:], scores[1:], strict=True):
            # All at once suits weak optimism, and a few at a time suits strong.
            chosen = rng.random(len(z)) < len(z) ** rng.uniform(-1, 0.5)
            proposed = np.where(chosen, z, current[0]), np.where(chosen, score, current[1])
            if ratio - (new := log_ratio(*proposed)) < rng.standard_exponential():
                current, ratio = proposed, new
        return point | {self._name: current[0].reshape(shape)}

    def _propose(
        self, heights: np.ndarray, mean: np.ndarray, precision: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        joint = self._precision + precision
        centre, sd = (self._precision * self._centre + precision * mean) / joint, joint**-0.5
        below, above = ndtr(-centre / sd), ndtr((1 - centre) / sd)
        gap = self._precision * precision / joint * (mean - self._centre) ** 2
        log_mass = np.log(heights * sd * (above - below)) - gap / 2
        part = (log_mass + rng.gumbel(size=(TRIES, *log_mass.shape))).argmax(axis=1)
        at = part, np.arange(len(mean))
        return centre[at] + sd[at] * ndtri(rng.uniform(below[at], above[at]))

    def _log_proposal(
        self, logits: np.ndarray, heights: np.ndarray, mean: np.ndarray, precision: np.ndarray
    ) -> np.ndarray:
        R = expit(logits)
        parts = heights * np.exp(-self._precision * (R[:, None] - self._centre) ** 2 / 2)
        jacobian = log_expit(logits) + log_expit(-logits)
        return np.log(parts.sum(axis=1)) - precision * (R - mean) ** 2 / 2 + jacobian
