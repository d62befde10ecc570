"""Whether the draws of a Markov chain can be trusted."""

import warnings

import arviz as az
import numpy as np
import xarray as xr

from mops_ppl.posterior import POTENTIALS
from mops_ppl.samplers import Sampler, SamplingWarning

MAX_R_HAT = 1.05
MIN_ESS = 200


def find_problems(idata: xr.DataTree) -> list[str]:
    """Describe each failed check of R-hat, effective size and divergences.

    Only scalars and the potentials are checked: entries of a table may swap labels harmlessly.
    """
    posterior, stats = idata["posterior"].dataset, idata["sample_stats"].dataset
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


def check_convergence(idata: xr.DataTree, sampler: Sampler) -> None:
    """Store the failed checks in ``attrs["sampling_problems"]``, and warn once if there are any."""
    problems = "" if sampler.independent else "; ".join(find_problems(idata))
    idata.attrs["sampling_problems"] = problems
    if not problems:
        return
    advice = "Ask for more draws, or lower optimism if it is far above the default."
    if "diverged" in problems:
        advice = (
            "Divergences come from the prior's shape: keep Dirichlet concentrations above 0.05, "
            "and write hierarchies in non-centred form."
        )
    warnings.warn(
        f"The {sampler.name} sampler failed its checks: {problems}. {advice}",
        SamplingWarning,
        stacklevel=4,
    )
