"""Where the posterior is still unsure, by state and action."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mops_ppl.plots import reading, style

MAPS = {
    "visits": ("Visits (grey: none)", "Greens"),
    "transition_spread": ("Transitions: squared Hellinger distance between draws", "Oranges"),
    "reward_sd": ("Mean reward: sd", "Purples"),
    "action_share": ("How often a drawn policy takes the action", "Blues"),
}
MAX_NAMED = 64
DETAIL = 24


def uncertainty(
    result: xr.DataTree,
    *,
    states: Iterable[Any] | None = None,
    step: int | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Map visits, the spread of transitions and rewards, and the drawn policies' actions.

    With more than 64 states, the 24 most visited are named on the left, and all of them appear on
    the right in order of visits.

    Parameters
    ----------
    result : DataTree
        From `diagnostics.summarise`, for a class of tables.
    states : list, optional
        Show only these.
    step : int, optional
        For tables that differ by step. By default visits are summed and the rest is averaged.
    figure : Figure, optional
        An empty figure to draw in, such as ``plt.figure(layout="constrained")``.
    """
    table = pair_table(result, step)
    if states is not None:
        table = table.isel(state=_positions(table["state"].values, states))
    views = [(table, "state")]
    if (n_states := table.sizes["state"]) > MAX_NAMED:
        table = table.isel(state=reading.top(table["visits"].sum("action"), n_states))
        views = [
            (table.isel(state=slice(DETAIL)), f"the {DETAIL} most visited states"),
            (table, f"all {n_states:,} states, ranked by visits"),
        ]
    height = 0.6 + 0.17 * min(table.sizes["action"], 12) + 0.15 * len(views)
    axes = style.panels(figure, len(MAPS) * len(views), len(views), height)
    for row, (name, (title, palette)) in enumerate(MAPS.items()):
        largest = float(table[name].max()) or 1.0
        norm = LogNorm(0.5, max(largest, 10)) if name == "visits" else Normalize(0, largest)
        colours = colormaps[palette].with_extremes(bad="#cccccc")
        for column, (view, caption) in enumerate(views):
            ax, last = axes[row * len(views) + column], row == len(MAPS) - 1
            cells = view[name].transpose("action", "state").values
            blend = "nearest" if view.sizes["state"] <= 400 else "auto"
            image = ax.imshow(cells, colours, norm, aspect="auto", interpolation=blend)
            ax.spines[["top", "right"]].set(visible=True, color=style.GREY)
            ax.set(xticks=[], yticks=[])
            if column == 0:
                _name_cells(ax.yaxis, view["action"].values, 12)
            if last and column == 0:
                _name_cells(ax.xaxis, view["state"].values, MAX_NAMED)
            elif last:
                style.count_ticks(ax.xaxis)
            style.describe(ax, title * (column == 0), caption * last, "action" * (column == 0))
        bar = ax.inset_axes((1 + 0.012 * len(views), 0, 0.014 * len(views), 1))
        ax.figure.colorbar(image, bar, ticks=None if name == "visits" else MaxNLocator(3))
        bar.tick_params(labelsize=8)
        style.plain_ticks(bar.yaxis)
    return style.figure_of(axes[0])


def pair_table(result: xr.DataTree, step: int | None = None) -> xr.Dataset:
    """Return the group `uncertainty` over (state, action): at one step, or over all of them."""
    table = reading.group(result, "uncertainty")
    if table is None:
        raise ValueError(
            "This plot needs what diagnostics.summarise returns for a class with finitely many "
            "states and actions. For other classes, az.plot_forest shows the parameters."
        )
    if "step" not in table.dims:
        if step is not None:
            raise ValueError("This class has the same tables at every step, so leave step= out.")
        return table
    if step is None:
        return table.mean("step").assign(visits=table["visits"].sum("step"))
    if step not in range(table.sizes["step"]):
        raise ValueError(f"step must be from 0 to {table.sizes['step'] - 1}, not {step!r}.")
    return table.isel(step=step)


def _positions(labels: np.ndarray, states: Iterable[Any]) -> list[int]:
    # A stored label is a whole number or else text, as for tuples.
    known, wanted = {str(label): i for i, label in enumerate(labels)}, list(map(str, states))
    if (unknown := [state for state in wanted if state not in known]) or not wanted:
        raise ValueError(f"states must list some of the class's states. Unknown: {unknown}.")
    return [known[state] for state in wanted]


def _name_cells(axis: Axis, labels: np.ndarray, most: int) -> None:
    shown = range(0, len(labels), -(-len(labels) // most))
    names = [style.plain(labels[i], 16) for i in shown]
    room = 100 if most == MAX_NAMED and len(labels) != DETAIL else 50  # characters across
    crowded = axis.axis_name == "x" and len(names) * (max(map(len, names)) + 1) > room  # type: ignore[attr-defined]
    axis.set_ticks(shown, names, rotation=90 * crowded, fontsize=8 if len(names) <= 40 else 7)
