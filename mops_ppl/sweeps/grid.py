"""The axes of a sweep: labelled seeds, priors and settings."""

import inspect
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from mops_ppl.agent import MOPS
from mops_ppl.spaces import positive_integer

MAX_CELLS = 100_000
MAX_EPISODES = 100_000_000

# The sweep itself gives the seed.
SETTINGS = [
    name
    for name, parameter in inspect.signature(MOPS).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name != "seed"
]


class Axis(NamedTuple):
    """The labels along one dimension, and the value behind each."""

    labels: list[Any]
    values: list[Any]


def read_seeds(seeds: int | Iterable[int]) -> list[int]:
    """Accept a count or the seeds themselves."""
    if not isinstance(seeds, Iterable):
        seeds = range(positive_integer(seeds, "seeds"))
    listed: list[int] = []
    for seed in seeds:
        if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise ValueError(f"A seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
        listed.append(int(seed))
        check_size(len(listed), 1)
    _check_labels(listed, "seeds")
    return listed


def read_priors(priors: Mapping[str, pm.Model | None]) -> Axis:
    """Check that each prior has a name."""
    if not isinstance(priors, Mapping):
        raise TypeError('priors must be a dict with names, as in {"default": None, "flat": flat}.')
    for name, prior in priors.items():
        if not isinstance(prior, pm.Model | None):
            raise TypeError(f"The prior {name!r} must be a pm.Model or None, not {prior!r}.")
    return _axis(priors, "priors")


def read_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Axis]]:
    """Split keyword arguments of `MOPS` into those with one value and those that vary."""
    if not isinstance(settings, Mapping):
        raise TypeError('settings must be a dict, as in {"optimism": [0, 0.1]}.')
    fixed, axes = {}, {}
    for name, given in settings.items():
        if name not in SETTINGS:
            raise ValueError(f"{name!r} is not a setting to sweep. Choose from {SETTINGS}.")
        if isinstance(given, Iterable) and not isinstance(given, str):
            axes[name] = _axis(given, name)
        else:
            fixed[name] = given
    return fixed, axes


def check_size(cells: int, episodes: int) -> None:
    """Refuse a sweep whose result would not fit in memory."""
    if cells > MAX_CELLS or cells * episodes > MAX_EPISODES:
        raise ValueError(
            f"A sweep may have {MAX_CELLS:,} cells and {MAX_EPISODES:,} episodes in all. "
            "Split this one into several."
        )


def _axis(given: Iterable[Any], name: str) -> Axis:
    if isinstance(given, Mapping):
        labels, values = list(given), list(given.values())
    else:
        labels = values = [x.item() if isinstance(x, np.generic) else x for x in given]
    if not all(isinstance(label, Real) for label in labels):
        labels = ["default" if x is None else str(getattr(x, "__name__", x)) for x in labels]
    _check_labels(labels, name)
    return Axis(labels, values)


def _check_labels(labels: list[Any], name: str) -> None:
    if not labels:
        raise ValueError(f"There are no values for {name}. Give at least one.")
    if len(set(labels)) < len(labels):
        advice = "" if name == "seeds" else " To name functions, give a dict from labels to them."
        raise ValueError(f"The values for {name} must differ: {str(labels)[:200]}.{advice}")
