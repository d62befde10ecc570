"""Compare the configurations of a sweep, in a table and in a plot."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.special import stdtrit

from mops_ppl import plots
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
        ``attrs["variable"]`` names what was summed.
    """
    variable = variable or _main_variable(result)
    offered = [name for name, x in result.data_vars.items() if {"seed", "episode"} <= set(x.dims)]
    if variable not in offered:
        raise ValueError(f"variable must be one of this sweep's {offered}, not {variable!r}.")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}.")
    totals = result[variable].sum("episode", skipna=False).transpose(..., "seed")
    dims, rows = totals.dims[:-1], totals.values.reshape(-1, totals.sizes["seed"])
    finished = np.isfinite(rows).sum(axis=1)
    # The best row would be a biased reference, since luck helps to make it the best.
    reference = rows[np.argmax(finished > 0)]
    index = pd.Index(["all"], name="cells")
    if dims:
        index = pd.MultiIndex.from_product([totals[dim].values for dim in dims], names=dims)
    table = pd.DataFrame(
        [[*_interval(row, level), *_interval(row - reference, level)] for row in rows],
        index=index.get_level_values(0) if len(dims) == 1 else index,
        columns=["mean", "low", "high", "difference", "difference_low", "difference_high"],
    )
    table.insert(0, "seeds", finished)
    table.insert(1, "failed", rows.shape[1] - finished)
    table.attrs["variable"] = variable
    return table


def plot(result: xr.Dataset) -> Figure:
    """Plot cumulative regret, or else the return, with an interval for each mean over seeds."""
    draw = plots.regret if _main_variable(result) == "regret" else plots.returns
    return draw(result, band="mean")


def write_outputs(result: xr.Dataset, directory: str | os.PathLike) -> list[Path]:
    """Write sweep.nc, sweep.csv and, unless there are too many curves, sweep.png."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    data, text, image = (Path(directory, f"sweep.{kind}") for kind in ("nc", "csv", "png"))
    replace_file(data, result.to_netcdf(engine="h5netcdf"))
    table = compare(result)
    rows = table.reset_index()
    settings = {name: rows[name].map(_as_number) for name in table.index.names if name != "prior"}
    replace_file(text, spreadsheet_csv(rows.assign(**settings)))
    if len(table) > MAX_CURVES:
        image.unlink(missing_ok=True)  # it would show an earlier sweep
        return [data, text]
    plot(result).savefig(picture := io.BytesIO(), format="png")
    replace_file(image, picture.getvalue())
    return [data, text, image]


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
