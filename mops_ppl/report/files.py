"""A result and its report on disk."""

import os
from collections.abc import Callable
from pathlib import Path

import xarray as xr

from mops_ppl import plots
from mops_ppl.diagnostics import policy_frame
from mops_ppl.diagnostics.runs import has_regret
from mops_ppl.plots import reading, style
from mops_ppl.report import sweep
from mops_ppl.report.html import OPENING
from mops_ppl.report.page import check_result, is_result, render
from mops_ppl.storage.atomic import replace_file
from mops_ppl.storage.spreadsheet import spreadsheet_csv

RESULT, REPORT, PICTURE, POLICY = "result.nc", "report.html", "regret.png", "policy.csv"
# What HDF5, h5netcdf and xarray raise for a damaged file.
_DAMAGE = (OSError, ValueError, KeyError, RuntimeError, TypeError, AttributeError, IndexError)


def write_outputs(result: xr.DataTree, directory: str | os.PathLike[str]) -> list[Path]:
    """Write result.nc, report.html and, where they apply, regret.png and policy.csv.

    Each file is replaced in one step. Where regret is unknown, regret.png shows the returns.

    Parameters
    ----------
    result : xarray.DataTree
        From `diagnostics.summarise`.
    directory : path
        It is made if need be.

    Returns
    -------
    list of Path
        The files written.

    Examples
    --------
    >>> import tempfile, mops_ppl as mops
    >>> result = mops.diagnostics.summarise(mops.MOPS(mops.Tabular(2, 2, 2)), draws=5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     print([path.name for path in write_outputs(result, folder)])
    ['result.nc', 'report.html']
    """
    check_result(result)
    Path(directory).mkdir(parents=True, exist_ok=True)
    stored = Path(directory, RESULT)
    replacing = stored.exists()
    # The result goes first, since the rest can be rebuilt from it.
    replace_file(stored, result.to_netcdf(engine="h5netcdf"))
    contents = {REPORT: render(result).encode()}
    if (run := reading.episodes(result)) is not None:
        contents[PICTURE] = style.png((plots.regret if has_regret(run) else plots.returns)(run))
    if "policy" in result.children and result["policy"].attrs["complete"]:
        contents[POLICY] = spreadsheet_csv(policy_frame(result["policy"]))
    for name in (REPORT, PICTURE, POLICY):
        if name in contents:
            replace_file(Path(directory, name), contents[name])
        elif replacing:
            Path(directory, name).unlink(missing_ok=True)  # it would describe the earlier result
    return [stored, *(Path(directory, name) for name in contents)]


def read_result(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a result.nc into memory.

    Parameters
    ----------
    path : path

    Returns
    -------
    xarray.DataTree
        As `diagnostics.summarise` returned it.

    Raises
    ------
    ValueError
        If the file is cut, damaged or foreign.

    Examples
    --------
    >>> import tempfile, mops_ppl as mops
    >>> result = mops.diagnostics.summarise(mops.MOPS(mops.Tabular(2, 2, 2)), draws=5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.to_netcdf(f"{folder}/result.nc")
    ...     print(read_result(f"{folder}/result.nc").attrs["episodes"])
    0
    """
    return _read(path, is_result)


def _read(path: str | os.PathLike[str], wanted: Callable[[xr.DataTree], bool]) -> xr.DataTree:
    with open(path, "rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
                if wanted(tree):
                    return tree.load()
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is cut short, damaged, or no netCDF file. Give an intact {RESULT} from "
                "`mops run` or `mops fit`."
            ) from error
    raise ValueError(
        f"{path} is a netCDF file, but no stored result. Give the {RESULT} of `mops run` or "
        "`mops fit`. From an agent, diagnostics.summarise(agent) makes one."
    )


def rebuild(source: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the report on a stored result or sweep.

    Parameters
    ----------
    source : path
        A result's or a sweep's file, or the folder that holds result.nc or else sweep.nc.
    out : path, optional
        A file or an existing folder. By default the report goes beside the result: report.html for
        result.nc, and NAME.html for any other NAME.nc. Only an earlier report is ever replaced.

    Returns
    -------
    Path
        The page.

    Examples
    --------
    >>> import tempfile, mops_ppl as mops
    >>> result = mops.diagnostics.summarise(mops.MOPS(mops.Tabular(2, 2, 2)), draws=5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.to_netcdf(f"{folder}/result.nc")
    ...     rebuild(folder).name
    'report.html'
    """
    if (source := Path(source)).is_dir():
        found = [name for name in (RESULT, "sweep.nc") if (source / name).exists()]
        source /= found[0] if found else RESULT
    if not source.is_file():
        raise ValueError(f"There is no file {source}. Give a {RESULT}, or the folder that has one.")
    target = source.parent if out is None else Path(out)
    if target.is_dir():
        target /= REPORT if source.name == RESULT else f"{source.stem}.html"
    if target.exists() and not _is_replaceable(target):
        raise ValueError(
            f"{target} exists and is no MOPS report. Write to another file with --out."
        )
    result = _read(source, lambda tree: is_result(tree) or sweep.is_sweep(tree.dataset))
    try:
        page = render(result) if is_result(result) else sweep.render(result.to_dataset())
    except KeyError as error:
        raise ValueError(
            f"{source} is an incomplete result: {error.args[0]!s:.80} is missing. Give the file as "
            "`mops run` or `mops fit` wrote it."
        ) from error
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, page.encode())
    return target


def _is_replaceable(path: Path) -> bool:
    """Whether a path is a plain file that is empty or a report."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(OPENING)) in (OPENING.encode(), b"")
