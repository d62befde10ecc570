"""A result and its report on disk."""

import os
from pathlib import Path

import xarray as xr

from mops_ppl.report.page import OPENING, check_result, compose, is_result, render
from mops_ppl.report.sections import run_picture
from mops_ppl.storage.atomic import replace_file

RESULT, REPORT, PICTURE = "result.nc", "report.html", "regret.png"
# What HDF5, h5netcdf and xarray raise for a damaged file.
_DAMAGE = (OSError, ValueError, KeyError, RuntimeError, TypeError, AttributeError, IndexError)


def write_outputs(result: xr.DataTree, directory: str | os.PathLike[str]) -> list[Path]:
    """Write result.nc, report.html and, if there is a run, regret.png. Return their paths.

    Each file is replaced in one step. Where regret is unknown, regret.png shows the returns.
    """
    check_result(result)
    Path(directory).mkdir(parents=True, exist_ok=True)
    stored, page, image = (Path(directory, name) for name in (RESULT, REPORT, PICTURE))
    replacing = stored.exists()
    # The result goes first, since the rest can be rebuilt from it.
    replace_file(stored, result.to_netcdf(engine="h5netcdf"))
    picture = run_picture(result)
    replace_file(page, compose(result, picture).encode())
    if picture is None:
        if replacing:
            image.unlink(missing_ok=True)  # it would show the earlier result's run
        return [stored, page]
    replace_file(image, picture)
    return [stored, page, image]


def read_result(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a result.nc into memory, or raise `ValueError` if it is cut, damaged or foreign."""
    with open(path, "rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
                if is_result(tree):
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
    """Write the report on a stored result, and return its path.

    Parameters
    ----------
    source : path
        A result's file, or the folder that holds result.nc.
    out : path, optional
        A file or an existing folder. By default the report goes beside the result: report.html for
        result.nc, and NAME.html for any other NAME.nc. Only an earlier report is ever replaced.
    """
    source = Path(source, RESULT) if Path(source).is_dir() else Path(source)
    if not source.is_file():
        raise ValueError(f"There is no file {source}. Give a {RESULT}, or the folder that has one.")
    target = source.parent if out is None else Path(out)
    if target.is_dir():
        target /= REPORT if source.name == RESULT else f"{source.stem}.html"
    if target.exists() and not _is_replaceable(target):
        raise ValueError(
            f"{target} exists and is no MOPS report. Write to another file with --out."
        )
    result = read_result(source)
    try:
        page = render(result)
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
