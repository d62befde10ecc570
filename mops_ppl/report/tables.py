"""The report's tables, as HTML."""

import numpy as np
import xarray as xr

from mops_ppl import display
from mops_ppl.diagnostics.runs import has_regret
from mops_ppl.diagnostics.values import TAILS
from mops_ppl.plots import reading
from mops_ppl.plots.pairs import pair_table
from mops_ppl.plots.posterior import true_value, value_samples

_SUMMARY = ("mean", "sd", "5%", "95%")
MAX_ENTRIES = 16  # of one parameter, to be listed entry by entry
MAX_STATES = 8


def run_totals(run: xr.Dataset) -> str:
    """Tabulate the means of a run's first and last tenth, and its totals."""
    names = {"episode_return": "return", "steps": "steps"}
    if has_regret(run):
        names = {"regret": "regret", **names}
        if not np.allclose(run["executed_regret"], run["regret"], atol=0):
            names["executed_regret"] = "regret as played, with the generator's probe"
    n = max(run.sizes["episode"] // 10, 1)
    series = {label: run[name].values for name, label in names.items()}
    rows = [(label, x[:n].mean(), x[-n:].mean(), float(x.sum())) for label, x in series.items()]
    total = f"total of {run.sizes['episode']:,} episodes"
    return display.table(rows, ("", f"mean of the first {n:,}", f"mean of the last {n:,}", total))


def values(result: xr.DataTree) -> str:
    """Tabulate `value` with optimism, without it and under the prior, and V* if it is known."""
    exact, samples = "models" in result.children, value_samples(result)
    rows = [(label, *_summary(x, p if exact else None)) for label, (x, p) in samples.items()]
    if (truth := true_value(result)) is not None:
        rows.append(("true V*", truth, "", "", ""))
    return display.table(rows, ("value", *_SUMMARY))


def undecided_states(result: xr.DataTree) -> str:
    """Tabulate the states where the most visits meet the most doubt about the action."""
    table = pair_table(result)
    visits, share = table["visits"].sum("action"), table["action_share"]
    doubt = visits * (1 - share.max("action")).round(6)
    rows = []
    for i in reading.top(doubt, min(MAX_STATES, int((doubt > 0).sum()))):
        shares = share.isel(state=i)
        leaders = shares[reading.top(shares, 3)].to_series()
        actions = ", ".join(f"{action} ({p:.0%})" for action, p in leaders.items() if p >= 0.005)
        rows.append((str(table["state"].values[i]), int(visits[i]), actions))
    header = ("state", "visits", "action (share of drawn policies, over all steps)")
    caption = "Much-visited states where the action varies"
    return display.table(rows, header, caption) if rows else ""


def parameters(result: xr.DataTree) -> str:
    """Tabulate the small variables of the posterior, and name the large ones."""
    if "models" in result.children:
        return ""
    rows, large = [], []
    for name, draws in result["posterior"].to_dataset().drop_vars("value").items():
        entries = draws.transpose(..., "chain", "draw")
        dims, shape = entries.dims[:-2], entries.shape[:-2]
        if np.prod(shape) > MAX_ENTRIES:
            large.append(str(name))
            continue
        labels = [entries[dim].values for dim in dims]
        for index in np.ndindex(shape):
            place = ", ".join(str(axis[i]) for axis, i in zip(labels, index, strict=True))
            rows.append((f"{name}[{place}]" if dims else name, *_summary(entries.values[index])))
    side = "with" if reading.includes_optimism(result) else "without"
    summary = reading.group(result, "posterior_summary")
    parts = [display.table(rows, (f"{side} optimism", *_SUMMARY))] if rows else []
    if large:
        parts.append(display.paragraph(f"Too large to list: {', '.join(large)}. See result.nc."))
    if summary is not None:
        names = summary.attrs["variables"]
        parts.append(
            display.paragraph(f"Stored only as mean and sd, in posterior_summary: {names}.")
        )
    return "".join(parts)


def settings(result: xr.DataTree) -> str:
    """Tabulate what the result is a posterior of."""
    attrs, (chains, draws) = result.attrs, result["posterior"]["value"].shape
    facts = {
        "class": attrs["model_class"],
        "preset": attrs["preset"],
        "sampler": attrs["sampler"],
        "draws": f"{chains} x {draws:,}",
        "eta": attrs["eta"],
        "eta_prime": attrs["eta_prime"],
        "optimism": attrs["optimism_weight"] / max(attrs["episodes"], 1),
    }
    return display.facts("", facts)


def _summary(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, ...]:
    """Return `_SUMMARY` of some draws, as the verdict computes it, or exactly from weights."""
    values = values.ravel().astype(float)
    mean = float(np.average(values, weights=weights))
    if weights is None:
        sd = float(values.std(ddof=len(values) > 1))
        tails = np.quantile(values, TAILS, method="weibull")
    else:
        sd = float(np.sqrt(weights @ (values - mean) ** 2))
        tails = np.quantile(values, TAILS, weights=weights, method="inverted_cdf")
    # What is left of a constant after rounding is no spread.
    return mean, sd * (sd > 1e-12 * abs(mean)), *tails.tolist()
