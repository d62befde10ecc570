"""Whether the draws of a Markov chain can be trusted."""

import warnings
from collections.abc import Mapping

import arviz as az
import numpy as np
import xarray as xr

from mops_ppl.posterior import POTENTIALS
from mops_ppl.samplers import Sampler, SamplingWarning

MAX_R_HAT = 1.05
MIN_ESS = 200


def find_problems(posterior: xr.Dataset, stats: xr.Dataset) -> list[str]:
    """Describe each failed check of R-hat, effective size and divergences.

    Only scalars and the potentials are checked: entries of a table may swap labels harmlessly.
    """
    traces = {name: x.values for name, x in posterior.items() if x.ndim == 2}
    traces |= {f"the {name} term": stats[name].values for name in POTENTIALS[:2]}
    # A quantity that only varies by rounding has no meaningful ranks.
    traces = {name: x for name, x in traces.items() if np.ptp(x * 1.0) > 1e-9 * np.abs(x).max()}
    chains, draws = posterior["value"].shape
    problems = []
    if traces and draws >= 8:
        ess = {name: float(az.ess(x * 1.0)) for name, x in traces.items()}
        worst = min(ess, key=ess.__getitem__)
        if ess[worst] < min(MIN_ESS, chains * draws / 10):
            problems.append(f"{worst} has {ess[worst]:.0f} effective draws in {chains * draws}")
        if chains > 1:
            r_hat = {name: float(az.rhat(x * 1.0)) for name, x in traces.items()}
            worst = max(r_hat, key=r_hat.__getitem__)
            # Even independent draws give a noisy R-hat when the chains are short.
            if r_hat[worst] > MAX_R_HAT + 10 / draws:
                problems.append(f"R-hat of {worst} is {r_hat[worst]:.2f}")
    if "diverging" in stats and (divergent := int(stats["diverging"].sum())):
        problems.append(f"{divergent} of {chains * draws} transitions diverged")
    return problems


def describe_problems(groups: Mapping[str, xr.Dataset], sampler: Sampler) -> str:
    """Return the failed checks of `posterior` and `sample_stats` as one line, empty if none."""
    if sampler.independent:
        return ""
    return "; ".join(find_problems(groups["posterior"], groups["sample_stats"]))


def advise(problems: str) -> str:
    """Say what to do about failed checks."""
    if "diverged" in problems:
        return (
            "Divergences come from the prior's shape: keep Dirichlet concentrations above 0.05, "
            "and write hierarchies in non-centred form."
        )
    return "Ask for more draws, or lower optimism if it is far above the default."


def warn_of_problems(problems: str, sampler: Sampler) -> None:
    """Warn the caller of `MOPS.sample_posterior` once, if any check failed."""
    if problems:
        message = f"The {sampler.name} sampler failed its checks: {problems}. {advise(problems)}"
        warnings.warn(message, SamplingWarning, stacklevel=4)
