"""Write a result and its report to disk."""

import os
import tempfile
from pathlib import Path

import xarray as xr

from mops_ppl.report.page import render, run_figure


def write_outputs(result: xr.DataTree, directory: str | os.PathLike[str]) -> list[Path]:
    """Write result.nc, report.html and, if there is a run, regret.png. Return their paths."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=directory) as name:
        draft = Path(name)
        result.to_netcdf(draft / "result.nc", engine="h5netcdf")
        (draft / "report.html").write_text(render(result), encoding="utf-8")
        if picture := run_figure(result):
            (draft / "regret.png").write_bytes(picture)
        return [path.replace(directory / path.name) for path in sorted(draft.iterdir())]
