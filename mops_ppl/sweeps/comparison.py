"""Compare the configurations of a sweep, in a table, a sentence and plots."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import stdtrit

from mops_ppl import display, plots
from mops_ppl.plots import style
from mops_ppl.plots.runs import MAX_CURVES
from mops_ppl.storage.atomic import replace_file
from mops_ppl.storage.spreadsheet import spreadsheet_csv

LEVEL = 0.9  # as in the plots


def compare(result: xr.Dataset, variable: str | None = None, level: float = LEVEL) -> pd.DataFrame:
    """Tabulate each configuration's total over the episodes, as a mean over seeds.

    Parameters
    ----------
    result : xarray.Dataset
        From `mops.sweep`.
    variable : str, optional
        By default `regret`, or `episode_return` where the true model is unknown.
    level : float
        The coverage of each Student-t interval, taken by itself.

    Returns
    -------
    pandas.DataFrame
        One row per configuration: `seeds` and `failed` count cells; `mean`, `low` and `high`
        describe the total; `difference`, `difference_low` and `difference_high` compare it, seed
        by seed, with the first row that has results. One seed gives no interval.
        In `attrs`, `variable` and `measure` name what was summed, `better` is "lower" or "higher",
        and `reference` names that first row.

    Examples
    --------
    >>> regret = np.array([[[4.0], [6.0]], [[1.0], [3.2]]])
    >>> result = xr.Dataset({"regret": (("eta", "seed", "episode"), regret)}, {"eta": [1, 2]})
    >>> compare(result)["difference"].round(1).tolist()
    [0.0, -2.9]
    """
    variable = variable or _main_variable(result)
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}.")
    index, rows = _totals(result, variable)
    finished = np.isfinite(rows).sum(axis=1)
    # The best row would be a biased reference, since luck helps to make it the best.
    first = np.argmax(finished > 0)
    table = pd.DataFrame(
        [[*_interval(row, level), *_interval(row - rows[first], level)] for row in rows],
        index=index,
        columns=["mean", "low", "high", "difference", "difference_low", "difference_high"],
    )
    table.insert(0, "seeds", finished)
    table.insert(1, "failed", rows.shape[1] - finished)
    table.attrs.update(
        variable=variable,
        measure=f"total {variable.removeprefix('episode_').replace('_', ' ')}",
        better="lower" if "regret" in variable else "higher",
        reference=names(table)[first],
    )
    return table


def conclude(result: xr.Dataset) -> tuple[str, str]:
    """Say which configuration won, and whether its lead is real.

    A lead is real if the winner beats every other configuration seed by seed, with 90% intervals
    that are widened for their number. That allows for the winner having been picked.

    Parameters
    ----------
    result : xarray.Dataset
        From `mops.sweep`.

    Returns
    -------
    headline : str
    evidence : str

    Examples
    --------
    >>> regret = np.array([[[4.0], [6.0]], [[1.0], [3.2]]])
    >>> result = xr.Dataset({"regret": (("eta", "seed", "episode"), regret)}, {"eta": [1, 2]})
    >>> conclude(result)[0]
    'eta = 2 wins, and its lead is real.'
    """
    table = compare(result)
    sign, labels = (-1 if table.attrs["better"] == "lower" else 1), names(table)
    labels = [f"({label})" if ", " in label else label for label in labels]
    rows, means = sign * _totals(result, table.attrs["variable"])[1], table["mean"].to_numpy()
    order = np.argsort(-sign * means, kind="stable")[: np.isfinite(means).sum()].tolist()
    if not order:
        return "No run finished.", ""
    best, *others = order
    total = f"Its mean {table.attrs['measure']} is {display.rounded(means[best])}."
    if not others:
        return f"There is nothing to compare {labels[best]} with.", total
    leads = {i: _interval(rows[best] - rows[i], 1 - (1 - LEVEL) / len(others)) for i in others}
    close = [i for i in others if not leads[i][1] > 0]
    rival = (close or others)[0]
    evidence = (
        f"{total} Seed by seed, it leads {labels[rival]} by {display.interval(*leads[rival])}"
    )
    if np.isnan(leads[rival][1]):
        headline = f"{labels[best]} leads, but one seed cannot show that the lead is real."
        return headline, f"{evidence}."
    widened = f" that is widened for {len(others)} comparisons" * (len(others) > 1)
    evidence += f", with a 90% interval{widened}."
    if not close:
        return f"{labels[best]} wins, and its lead is real.", evidence
    if not any(leads[rival]):
        return f"{labels[best]} and {labels[rival]} tie, on every seed.", total
    return f"{labels[best]} leads, but that may be luck.", f"{evidence} More seeds would tell."


def names(table: pd.DataFrame) -> list[str]:
    """Name each row of `compare`, as in "prior = flat, optimism = 0"."""
    if table.index.names == ["cells"]:
        return ["the one configuration"]
    settings = table.index.to_frame().to_dict("records")
    return [", ".join(f"{k} = {display.text(x)}" for k, x in row.items()) for row in settings]


def plot(result: xr.Dataset, *, ax: Axes | None = None) -> Figure:
    """Plot cumulative regret, or else the return, with an interval for each mean over seeds.

    Parameters
    ----------
    result : xarray.Dataset
        From `mops.sweep`.
    ax : Axes, optional

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> regret = np.array([[[4.0], [6.0]], [[1.0], [3.2]]])
    >>> result = xr.Dataset({"regret": (("eta", "seed", "episode"), regret)}, {"eta": [1, 2]})
    >>> len(plot(result.assign_coords(episode=[0])).axes)
    1
    """
    draw = plots.regret if _main_variable(result) == "regret" else plots.returns
    return draw(result, band="mean", ax=ax)


def plot_differences(result: xr.Dataset) -> Figure:
    """Plot each configuration's difference from the first, for each seed and as in `compare`.

    Parameters
    ----------
    result : xarray.Dataset
        From `mops.sweep`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> regret = ("eta", "seed", "episode"), np.ones((2, 3, 4))
    >>> result = xr.Dataset({"regret": regret}, {"eta": [1, 2]})
    >>> plot_differences(result).axes[0].get_ylabel(), plot(result).axes[0].get_ylabel()
    ('configuration', 'reward lost')
    """
    table = compare(result)
    rows, labels = _totals(result, table.attrs["variable"])[1], names(table)
    first = labels.index(table.attrs["reference"])
    shown = [i for i in range(len(labels)) if i != first]
    if not 0 < len(shown) < MAX_CURVES:
        raise ValueError(f"This plot takes 2 to {MAX_CURVES} configurations, not {len(labels)}.")
    margins = [style.Margins(left=0.4, top=0.4, bottom=0.65)]
    (ax,) = style.panels(None, margins, 2, 0.6 + 0.45 * len(shown))
    for height, i in enumerate(shown):
        row, colour = table.iloc[i], style.PALETTE[i % len(style.PALETTE)]
        ax.plot(rows[i] - rows[first], np.full(rows.shape[1], height), ".", c=style.GREY, ms=5)
        bar = row[["difference_low", "difference", "difference_high"]].to_numpy(float)
        ax.plot(bar, [height] * 3, "o-", markevery=[1], c=colour, lw=2.5)
        place = ax.get_yaxis_transform()
        ax.text(0.02, height - 0.22, style.plain(labels[i], 56), size=8.5, transform=place)
    ax.axvline(0, color=style.GREY, lw=0.8)
    ax.set(yticks=[], ylim=(len(shown) - 0.5, -0.8))
    measure = f"{table.attrs['measure']} ({table.attrs['better']} is better)"
    across = f"difference in {measure}\nfrom {style.plain(labels[first], 50)}"
    style.describe(ax, "Paired differences", across, "configuration")
    return style.figure_of(ax)


def write_outputs(result: xr.Dataset, directory: str | os.PathLike) -> list[Path]:
    """Write sweep.nc, sweep.csv, sweep.html and, unless there are too many curves, sweep.png.

    Parameters
    ----------
    result : xarray.Dataset
        From `mops.sweep`.
    directory : path

    Returns
    -------
    list of Path

    Examples
    --------
    >>> import tempfile
    >>> result = xr.Dataset({"regret": (("seed", "episode"), np.ones((2, 3)))})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in write_outputs(result, folder)]
    ['sweep.nc', 'sweep.csv', 'sweep.html', 'sweep.png']
    """
    from mops_ppl.report.sweep import render  # which imports this module

    Path(directory).mkdir(parents=True, exist_ok=True)
    kinds = "nc", "csv", "html", "png"
    data, text, page, image = paths = [Path(directory, f"sweep.{kind}") for kind in kinds]
    replace_file(data, result.to_netcdf(engine="h5netcdf"))
    table = compare(result)
    rows = table.reset_index()
    settings = {name: rows[name].map(_as_number) for name in table.index.names if name != "prior"}
    about = {name: table.attrs[name] for name in ("measure", "better", "reference")}
    about |= {"episodes_per_run": result.sizes["episode"], "interval_level": LEVEL}
    replace_file(text, spreadsheet_csv(rows.assign(**settings, **about)))
    replace_file(page, render(result).encode())
    if len(table) > MAX_CURVES:
        image.unlink(missing_ok=True)  # it would show an earlier sweep
        return paths[:-1]
    replace_file(image, style.png(plot(result)))
    return paths


def _totals(result: xr.Dataset, variable: str) -> tuple[pd.Index, np.ndarray]:
    """Return the configurations, and their totals of shape (configuration, seed)."""
    offered = [name for name, x in result.data_vars.items() if {"seed", "episode"} <= set(x.dims)]
    if variable not in offered:
        raise ValueError(f"variable must be one of this sweep's {offered}, not {variable!r}.")
    totals = result[variable].sum("episode", skipna=False).transpose(..., "seed")
    dims, rows = totals.dims[:-1], totals.values.reshape(-1, totals.sizes["seed"])
    if not dims:
        return pd.Index(["all"], name="cells"), rows
    index = pd.MultiIndex.from_product([totals[dim].values for dim in dims], names=dims)
    return index.get_level_values(0) if len(dims) == 1 else index, rows


def _main_variable(result: xr.Dataset) -> str:
    return "regret" if "regret" in result else "episode_return"


def _interval(values: np.ndarray, level: float) -> tuple[float, float, float]:
    values = values[np.isfinite(values)]
    mean = values.mean() if len(values) else np.nan
    if len(values) < 2:
        return mean, np.nan, np.nan
    margin = stdtrit(len(values) - 1, (1 + level) / 2) * values.std(ddof=1) / np.sqrt(len(values))
    return mean, mean - margin, mean + margin


def _as_number(label: Any) -> Any:
    """Give a setting back the type that it lost by sharing a coordinate with "default"."""
    with suppress(ValueError):
        return float(label) if isinstance(label, str) else label
    return label
