"""Collect a sampler's draws."""

from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from mops_ppl.posterior import Target
from mops_ppl.results.checks import check_convergence
from mops_ppl.samplers import Sampler
from mops_ppl.spaces import positive_integer


def sample_posterior(
    sampler: Sampler, target: Target, draws: int, chains: int, rng: np.random.Generator
) -> xr.DataTree:
    """Draw from a target, and warn once if the draws fail their checks."""
    draws, chains = positive_integer(draws, "draws"), positive_integer(chains, "chains")
    groups: dict[str, dict[str, Any]] = {"posterior": {}, "sample_stats": {}}
    for index, draw in enumerate(sampler.sample(target, draws, chains, rng)):
        scores = draw.scores()
        variables = {"value": scores.pop("value"), **draw.variables()}
        for group, values in zip(groups.values(), (variables, scores), strict=True):
            for name, value in values.items():
                if index == 0:
                    first = np.asarray(value)
                    group[name] = np.empty((chains, draws, *first.shape), first.dtype)
                group[name][divmod(index, draws)] = value
    dims, coords = sampler.labels()
    idata = az.from_dict(
        groups,
        dims={name: list(names) for name, names in dims.items()},
        coords={dim: np.asarray(labels) for dim, labels in coords.items()},
    )
    idata.attrs.update(sampler=repr(sampler), optimism_weight=target.weight)
    check_convergence(idata, sampler)
    return idata
