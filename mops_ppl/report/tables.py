"""The report's tables, as HTML."""

import numpy as np
import xarray as xr

from mops_ppl import display
from mops_ppl.diagnostics.runs import has_regret
from mops_ppl.diagnostics.values import TAILS
from mops_ppl.plots import reading
from mops_ppl.plots.pairs import pair_table
from mops_ppl.plots.posterior import true_value, value_samples
from mops_ppl.report import html

_SUMMARY = ("mean", "sd", "5%", "95%")
MAX_ENTRIES = 8  # of one parameter, to be listed entry by entry
MAX_STATES, MAX_ACTIONS = 12, 6
_MAPS = {
    "visits": ("Visits", "{:,.0f}"),
    "action_share": ("Taken by drawn policies", "{:.0%}"),
    "transition_spread": ("Doubt about the next state", "{:.3f}"),
    "reward_sd": ("Doubt about the mean reward (sd)", "{:.2g}"),
}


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
    ends = [f"mean of the {end} {n:,}" if n > 1 else f"the {end}" for end in ("first", "last")]
    return html.table(rows, ("", *ends, total))


def values(result: xr.DataTree) -> str:
    """Tabulate `value` with optimism, without it and under the prior, and V* if it is known."""
    exact, samples = "models" in result.children, value_samples(result)
    rows = [(label, *_summary(x, p if exact else None)) for label, (x, p) in samples.items()]
    if (truth := true_value(result)) is not None:
        rows.append(("true V*", truth, "", "", ""))
    return html.table(rows, ("value", *_SUMMARY))


def estimates(pairs: xr.Dataset) -> str:
    """Tabulate the sample's and the posterior's mean reward of some pairs."""
    rows = [
        (
            row.Index,
            row.visits,
            f"{display.rounded(row.sample_mean)} ± {display.rounded(row.standard_error, 2)}",
            f"{display.rounded(row.posterior_mean)} ± {display.rounded(row.posterior_sd, 2)}",
            f"{row.score:.1f}",
        )
        for row in pairs.to_dataframe().itertuples()
    ]
    return html.table(rows, ("pair", "visits", "sample ± se", "posterior ± sd", "score"))


def uncertainty(result: xr.DataTree) -> str:
    """Map the most visited states and actions, as tables so that any script is drawn."""
    table, cut = pair_table(result), []
    table = table.isel(state=table["reward_sd"].notnull().any("action"))  # not the terminal ones
    for dim, other, most in (("state", "action", MAX_STATES), ("action", "state", MAX_ACTIONS)):
        visits = table["visits"].sum(other)
        if table.sizes[dim] > most:
            most = max(min(most, int((visits > 0).sum())), 1)
            cut.append(f"the {most} most visited of {table.sizes[dim]:,} {dim}s")
            table = table.isel({dim: sorted(reading.top(visits, most))})
    maps = []
    for name, (title, form) in _MAPS.items():
        values = table[name].transpose("state", "action").values
        levels = np.log1p(values) if name == "visits" else values
        levels = levels / (levels[np.isfinite(levels)].max(initial=0) or 1)
        cells = [
            [
                html.shaded(form.format(x), y) if np.isfinite(x) else "<td></td>"
                for x, y in zip(*row, strict=True)
            ]
            for row in zip(values, levels, strict=True)
        ]
        rows = dict(zip(table["state"].values, map("".join, cells), strict=True))
        maps.append(html.matrix(title, "state", table["action"].values, rows))
    note = display.paragraph(f"These are {' and '.join(cut)}.") if cut else ""
    return f'{note}<div class="tiles">{"".join(maps)}</div>'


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
            numbers = map(_short, _summary(entries.values[index]))
            rows.append((f"{name}[{place}]" if dims else name, *numbers))
    side = "with" if reading.includes_optimism(result) else "without"
    summary = reading.group(result, "posterior_summary")
    listed = html.table(rows, (f"{side} optimism", *_SUMMARY))
    parts = [f'<div class="long-names">{listed}</div>'] if rows else []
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
    episodes = max(attrs["episodes"], 1)
    facts = {
        "class": attrs["model_class"],
        "preset": attrs["preset"],
        "sampler": attrs["sampler"],
        "draws": f"{chains} x {draws:,}",
        "eta": attrs["eta"],
        "eta_prime": attrs["eta_prime"],
        "optimism": attrs.get("exploring_weight", attrs["optimism_weight"]) / episodes,
    }
    terms = {
        "eta": "the weight of the squared reward error, which is 1 / (2 x the noise variance).",
        "eta_prime": "the weight of the transitions' log-likelihood. 1 is Bayes' rule.",
        "optimism": "the weight of each episode's value while the agent explores.",
    }
    return html.table(facts.items()) + html.glossary(terms)


def _short(number: float) -> str:
    return f"{number:z.1e}" if 0 < abs(number) < 1e-3 else display.rounded(number)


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
