"""Find a log's columns in a file. Each cell keeps the number of its row, for messages."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mops_ppl.history.table import OPTIONAL, REQUIRED, check_names

MAX_ROWS = 10_000_000
MAX_BYTES = 2_000_000_000
MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t|"
_CHUNK = 2000
_NAMES = {name.replace("_", ""): name for name in REQUIRED + OPTIONAL}


class Cells(NamedTuple):
    """The known columns of a file, indexed by row, with its delimiter or known decimal mark."""

    columns: pd.DataFrame
    delimiter: str | None
    decimal: str | None = None


def read_cells(path: Path, encoding: str) -> Cells:
    """Read a CSV or Parquet file."""
    if not path.is_file():
        raise ValueError("There is no such file.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"The file has {size:,} bytes, and the limit is {MAX_BYTES:,}.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path)
    with open(path, "rb") as raw:
        _check_rows(sum(block.count(b"\n") for block in iter(lambda: raw.read(1 << 20), b"")) - 1)
    try:
        with open(path, encoding=encoding, newline="") as file:
            return _read_text(file)
    except (UnicodeError, LookupError):
        raise ValueError(
            f"The file is not text in the encoding {encoding!r}. Save it as CSV UTF-8, or name its "
            "encoding, as in encoding='cp1252' or --encoding utf-16. The name of a Parquet file "
            "must end in .parquet."
        ) from None


def _read_parquet(path: Path) -> Cells:
    try:
        with pq.ParquetFile(path) as file:
            _check_rows(file.metadata.num_rows)
            header = file.schema_arrow.names
            places = _places(header, "The file")
            table = file.read([header[place] for place in places.values()])
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"The file is cut short, or is not Parquet: {error}") from None
    columns = {name: _from_arrow(table[header[place]]) for name, place in places.items()}
    frame = pd.DataFrame(columns).set_axis(pd.RangeIndex(1, len(table) + 1))
    kind = table[header[places["reward"]]].type
    typed = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    return Cells(frame[(frame != "").any(axis=1)], None, "." if typed else None)


def _from_arrow(column: pa.ChunkedArray) -> pd.Series:
    """Return a column as the text that a CSV file would hold, so that both are read by one rule."""
    if pa.types.is_nested(column.type):
        cells = ["" if cell is None else str(_as_tuple(cell)) for cell in column.to_pylist()]
        return pd.Series(cells, dtype="str")
    if pa.types.is_floating(column.type):
        column = pa.array(column.to_numpy(), from_pandas=True)  # NaN is an empty cell
    return pd.Series(column.cast(pa.large_string()).fill_null(""), dtype="str")


def _as_tuple(cell: object) -> object:
    return tuple(map(_as_tuple, cell)) if isinstance(cell, list) else cell


def _read_text(file: TextIO) -> Cells:
    header_row, delimiter, header = _find_header(file)
    places = _places(header, f"Row {header_row}")
    records = _records(file, delimiter, header, header_row, len(header) - 1 in places.values())
    rows: list[np.ndarray] = [np.empty(0, np.int64)]
    chunks: dict[str, list[pa.Array]] = {name: [] for name in places}
    # Python's strings take ten times the room of Arrow's, so only a chunk of them lives at once.
    for chunk in itertools.batched(records, _CHUNK):
        numbers, cells = zip(*chunk, strict=True)
        rows.append(np.array(numbers))
        for name, place in places.items():
            chunks[name].append(pa.array([record[place] for record in cells], pa.large_string()))
    columns = {
        name: pd.Series(pa.chunked_array(parts, pa.large_string()), dtype="str")
        for name, parts in chunks.items()
    }
    return Cells(pd.DataFrame(columns).set_axis(np.concatenate(rows)), delimiter)


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    """Read up to the header: the first line that some delimiter splits into the required names."""
    best: tuple[int, str, list[str]] = 1, ",", []
    most = 0
    for row in range(1, MAX_TITLE_ROWS + 2):
        line = file.readline(csv.field_size_limit())
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            found = len({_NAMES.get(_key(cell)) for cell in cells} & set(REQUIRED))
            if found > most:
                best, most = (row, delimiter, cells), found
        if most == len(REQUIRED):
            break
    if not most:
        raise ValueError(
            f"None of the first {MAX_TITLE_ROWS} rows is a header with the columns "
            f"{', '.join(REQUIRED)}, separated by commas, semicolons, tabs or bars."
        )
    return best


def _records(
    lines: Iterable[str], delimiter: str, header: list[str], row: int, ends_full: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that hold data, each with its number and at least as long as the header."""
    # Without `strict`, a stray quotation mark would swallow the rest of the file.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width, usual = len(header), 0
    try:
        for cells in reader:
            row += 1
            if cells == header or not "".join(cells).strip():
                continue
            usual = usual or len(cells)
            if len(cells) != width:
                # A stray delimiter pushes the last cell out, which shows only if that is filled.
                shifted = "".join(cells[width:]).strip() or not (ends_full or len(cells) == usual)
                if len(cells) > width and shifted:
                    raise ValueError(
                        f"Row {row}, column {width + 1}: the row has {len(cells)} cells, but the "
                        f"header has {width}. Put quotes around a cell that holds {delimiter!r}."
                    )
                if len(cells) < width and cells[0].startswith("#"):
                    continue
                cells += [""] * (width - len(cells))
            yield row, cells
    except csv.Error as error:
        raise ValueError(f"Row {row + 1}: {error}. Look for a stray quotation mark.") from None


def _places(header: Sequence[str], where: str) -> dict[str, int]:
    """Return the position of each known column."""
    keys, places = [_key(cell) for cell in header], {}
    for key, name in _NAMES.items():
        if keys.count(key) > 1:
            raise ValueError(f"{where} has two columns named {name!r}. Rename or remove one.")
        if key in keys:
            places[name] = keys.index(key)
    check_names([*places, *keys], where, header)
    return places


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"The file has {rows:,} rows, and the limit is {MAX_ROWS:,}.")
