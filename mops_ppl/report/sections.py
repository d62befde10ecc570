"""The report's evidence. Each section is HTML, or empty where the result has nothing for it."""

import xarray as xr

from mops_ppl import display, plots
from mops_ppl.diagnostics.estimates import WELL_VISITED
from mops_ppl.diagnostics.runs import has_regret, has_split
from mops_ppl.diagnostics.verdicts import FEWEST_EPISODES, trend
from mops_ppl.plots import progress, reading, style
from mops_ppl.report import html, tables


def build(result: xr.DataTree) -> dict[str, str]:
    """Return each section under its title, in order."""
    return {
        "The run": _run(result),
        "Value": _value(result),
        "Estimates beside the data": _estimates(result),
        "Checks of fit": _fit(result),
        "Concentration": _concentration(result),
        "Where the regret comes from": _lemma_1(result),
        "Weights of the models": _weights(result),
        "Uncertainty by state and action": _uncertainty(result),
        "The three terms of the density": _terms(result),
        "Parameters": tables.parameters(result),
        "Settings": tables.settings(result),
    }


def _run(result: xr.DataTree) -> str:
    if (run := reading.episodes(result)) is None:
        return ""
    known = has_regret(run)
    shown = [plots.regret] * known + [plots.returns]
    axes = style.panels(None, [style.Margins(top=0.35)] * len(shown), 2, 2.3)
    for plot, ax in zip(shown, axes, strict=True):
        plot(run, ax=ax)
    caption = "The true model is not exposed, so there is no regret to show."
    if known:
        caption = "Regret is what the agent loses against the best policy of the true model."
        if run.sizes["episode"] >= FEWEST_EPISODES:
            slope = trend(regret := run["regret"].values)
            # A steep start is no flattening if most of the rise comes after it.
            flat = slope.falls and slope.late.mean() < regret.mean() / 2
            shape = "flattens" if flat else "has not flattened" if regret.any() else "is flat"
            if slope.falls and not (flat or slope.stalls):
                shape = "bends, but still rises"
            caption += f" The curve {shape}: its slope {slope.words}"
    note = display.paragraph("The run was interrupted.") if run.attrs.get("interrupted") else ""
    if run.attrs.get("continuing"):
        note += display.paragraph(
            "The task is continuing. On this page an episode is a stretch of "
            f"{int(run['steps'].max()):,} steps, and regret is taken from the best average reward."
        )
    return note + html.figure(style.figure_of(axes[0]), caption) + tables.run_totals(run)


def _value(result: xr.DataTree) -> str:
    text = (
        "A model's value, V_M, is what its best policy would earn from the starts seen, if the "
        "model were true. The row without optimism is the estimate. The stored draws "
    )
    text += "include optimism." if reading.includes_optimism(result) else "are without optimism."
    if approximation := result.attrs["approximation"]:
        text += f" {approximation.rstrip('.')}."
    caption = "The most extreme 1% of draws are left out of the final posterior."
    if reading.checkpoints(result) is not None:
        caption += " Episode 0 is the prior."
    return (
        display.paragraph(text) + tables.values(result) + html.figure(plots.value(result), caption)
    )


def _estimates(result: xr.DataTree) -> str:
    if (pairs := reading.group(result, "estimates")) is None:
        return ""
    text = (
        f"Mean rewards, where a state and action has {WELL_VISITED} visits or more, worst first. "
        "The score is about how many standard errors the posterior's mean lies from the sample's, "
        "or 0 if the gap is too small to matter. With this many pairs, a score above "
        f"{pairs.attrs['threshold']:.1f} is an alarm."
    )
    return display.paragraph(text) + tables.estimates(pairs)


def _fit(result: xr.DataTree) -> str:
    if (fit := reading.group(result, "fit")) is None:
        return ""
    text = (
        "Each check groups the data, and compares it with data simulated from the posterior. The "
        "score is about how many sds the real data lie beyond the simulated, and one above "
        f"{fit.attrs['threshold']:g} is an alarm. The step, the previous state and the episode "
        "should make no difference."
    )
    columns = (fit[name].values.tolist() for name in ("check", "score", "where"))
    rows = [(check, f"{score:z.1f}", where) for check, score, where in zip(*columns, strict=True)]
    return display.paragraph(text) + html.table(rows, ("check", "score", "worst place"))


def _concentration(result: xr.DataTree) -> str:
    if (run := reading.checkpoints(result)) is None:
        return ""
    side = "with" if reading.records_optimism(run) else "without"
    caption = (
        f"Each point comes from about {float(run['draws'].median()):.0f} draws {side} optimism. "
        "Distances are averaged over recent transitions."
    )
    if "loss" in run:
        caption += " Dashed lines use the true model, which the agent never sees."
    return html.figure(plots.concentration(result), caption) + html.glossary(progress.meanings(run))


def _lemma_1(result: xr.DataTree) -> str:
    if (run := reading.episodes(result)) is None or not (has_split(run) or "bellman_error" in run):
        return ""
    caption = (
        "For the models that the agent explores with. Bellman error is what a drawn model wrongly "
        "expects along its own policy, and playing that policy exposes it. Regret that comes from "
        "underestimating V*, where V_M - V* is below 0, is not exposed that way: optimism is there "
        "to prevent it."
    )
    return html.figure(plots.lemma_1(result), caption)


def _weights(result: xr.DataTree) -> str:
    if "models" not in result.children:
        return ""
    caption = "The weights are exact. Only the leading models are named."
    return html.figure(plots.weights(result), caption)


def _uncertainty(result: xr.DataTree) -> str:
    if "uncertainty" not in result.children:
        return ""
    text = (
        "States are in rows and actions in columns, without optimism. A pair may stay uncertain "
        "for good because no plausible model has a use for it."
    )
    if (attrs := result["uncertainty"].attrs).get("latest_context"):
        name = attrs.get("context", "the latest one")
        text += f" Visits count all contexts, and the rest is for {name}."
    terms = {
        "Doubt about the next state": "the squared Hellinger distance between two draws, from 0 "
        "where they agree to 2 where they share no next state.",
        "Taken by drawn policies": "the share of draws and steps in which the action is the best.",
    }
    return display.paragraph(text) + tables.uncertainty(result) + html.glossary(terms)


def _terms(result: xr.DataTree) -> str:
    caption = (
        "Each dot is a draw, measured from the mean of its own colour, and the most extreme 2% of "
        "values are left out. A term that rises with value pulls the posterior towards higher "
        "values."
    )
    if "models" in result.children:
        caption = (
            "Each model against the likeliest one. With the log of the prior odds, the three bars "
            "add up to the log of the posterior odds."
        )
    return html.figure(plots.terms(result), f"{caption} A nat is a factor of e in the density.")
