"""The report's sections. Each is HTML, or empty where the result has nothing for it."""

import base64
from html import escape

import xarray as xr
from matplotlib.figure import Figure

from mops_ppl import display, plots
from mops_ppl.diagnostics.runs import has_regret
from mops_ppl.plots import reading
from mops_ppl.plots.style import png
from mops_ppl.report import tables


def build(result: xr.DataTree, run_picture: bytes | None) -> dict[str, str]:
    """Return each section under its title, in order."""
    return {
        "The run": _run(result, run_picture),
        "Value": _value(result),
        "Concentration": _concentration(result),
        "Where the regret comes from": _lemma_1(result),
        "Weights of the models": _weights(result),
        "Uncertainty by state and action": _uncertainty(result),
        "The three terms of the density": _terms(result),
        "Parameters": _scroll(tables.parameters(result)),
        "Checks of fit": _fit(result),
        "Settings": _scroll(tables.settings(result)),
    }


def run_picture(result: xr.DataTree) -> bytes | None:
    """Return a PNG of regret, or of returns if the truth is unknown, or None without a run."""
    if (run := reading.episodes(result)) is None:
        return None
    return png((plots.regret if has_regret(run) else plots.returns)(run))


def _run(result: xr.DataTree, picture: bytes | None) -> str:
    if (run := reading.episodes(result)) is None or picture is None:
        return ""
    name, caption = "Returns", "The true model is not exposed, so there is no regret to show."
    if has_regret(run):
        name = "Cumulative regret"
        caption = (
            "Each episode adds V* minus the true value of the drawn model's policy, computed "
            "exactly. The curve flattens as the agent learns."
        )
    note = display.paragraph("The run was interrupted.") if run.attrs.get("interrupted") else ""
    return note + _figure(picture, name, caption) + _scroll(tables.run_totals(run))


def _value(result: xr.DataTree) -> str:
    text = "The stored value, V_M averaged over the contexts seen, is without optimism."
    if reading.includes_optimism(result):
        text = (
            "The stored value, V_M averaged over the contexts seen, includes optimism, which is "
            "for exploring. For an estimate, read the row without it."
        )
    if approximation := result.attrs["approximation"]:
        text += f" Approximation: {approximation.rstrip('.')}."
    caption = "A model's value is what its best policy would earn if the model were true."
    if reading.checkpoints(result) is not None:
        caption += " Episode 0 is the prior."
    figure = _figure(plots.value(result), "The posterior of value", caption)
    return display.paragraph(text) + _scroll(tables.values(result)) + figure


def _concentration(result: xr.DataTree) -> str:
    if (run := reading.checkpoints(result)) is None:
        return ""
    caption = (
        f"Each point comes from about {float(run['draws'].median()):.0f} draws of the posterior "
        "that the agent explored with. Distances are squared (Hellinger for transitions) and "
        "averaged over recent transitions. Contraction is the share of the prior's variance that "
        "is gone."
    )
    if "loss" in run:
        caption += " Dashed lines use the true model, which the agent never sees."
    return _figure(plots.concentration(result), "Measures of concentration over time", caption)


def _lemma_1(result: xr.DataTree) -> str:
    if (run := reading.episodes(result)) is None or not has_regret(run):
        return ""
    caption = (
        "Bellman error is what a drawn model wrongly expects along its own policy, and playing "
        "that policy exposes it. Regret that comes from underestimating V*, where V_M - V* "
        "is below 0, is not exposed that way: optimism is there to prevent it."
    )
    return _figure(plots.lemma_1(result), "Regret split by Lemma 1", caption)


def _weights(result: xr.DataTree) -> str:
    if "models" not in result.children:
        return ""
    caption = "The weights are exact. Only the leading models are named."
    return _figure(plots.weights(result), "Posterior weights of the models", caption)


def _uncertainty(result: xr.DataTree) -> str:
    if "uncertainty" not in result.children:
        return ""
    caption = (
        "Without optimism. Uncertainty matters where drawn policies go: a pair may stay uncertain "
        "for good because no plausible model has a use for it."
    )
    figure = _figure(plots.uncertainty(result), "Maps over states and actions", caption)
    return figure + _scroll(tables.undecided_states(result))


def _terms(result: xr.DataTree) -> str:
    caption = (
        "Each dot is a draw, and the most extreme 2% of values are left out. A term that rises "
        "with value pulls the posterior towards higher values."
    )
    if "models" in result.children:
        caption = (
            "Each model against the likeliest one. With the log of the prior odds, the three bars "
            "add up to the log of the posterior odds."
        )
    return _figure(plots.terms(result), "The reward, transition and optimism terms", caption)


def _fit(result: xr.DataTree) -> str:
    if (fit := reading.group(result, "fit")) is None:
        return ""
    text = (
        "Each check compares the data with data simulated from the posterior. A score above "
        f"{fit.attrs['threshold']:g} is an alarm."
    )
    columns = (fit[name].values.tolist() for name in ("check", "score", "where"))
    rows = [(check, round(score, 1), where) for check, score, where in zip(*columns, strict=True)]
    return display.paragraph(text) + _scroll(display.table(rows, ("check", "score", "worst place")))


def _scroll(content: str) -> str:
    return content and f'<div class="scroll">{content}</div>'


def _figure(picture: Figure | bytes, name: str, caption: str) -> str:
    data = base64.b64encode(picture if isinstance(picture, bytes) else png(picture)).decode()
    image = f'<img alt="{escape(name)}" src="data:image/png;base64,{data}">'
    return f"<figure>{_scroll(image)}<figcaption>{escape(caption)}</figcaption></figure>\n"
