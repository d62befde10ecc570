"""Find a table in a file, as cells of text. Each keeps the number of its row, for messages."""

import csv
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from mops_ppl.history.cells import is_missing, plain
from mops_ppl.history.columns import key

MAX_ROWS = 10_000_000
MAX_BYTES = 2_000_000_000
MAX_TITLE_ROWS = 100
_DELIMITERS = ",;\t| "
_CHUNK = 2000
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_ARROW = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".arrow": "feather"}
_DAMAGED = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

# From a header, and where it is, to the positions of the columns that are wanted.
Choose = Callable[[Sequence[Any], str], Iterable[int]]


class Cells(NamedTuple):
    """The wanted columns of a file.

    Attributes
    ----------
    header : list
        The names of all its columns.
    columns : pandas.DataFrame
        Text, with "" for an empty cell. Columns are labelled by position, and rows by number.
    delimiter : str or None
    typed : container of int
        The columns that the file holds as numbers, whose decimal mark is therefore a point.
    """

    header: Sequence[Any]
    columns: pd.DataFrame
    delimiter: str | None = None
    typed: Container[int] = ()


def read_cells(path: Path, encoding: str, known: set[str], choose: Choose) -> Cells:
    """Read a file as its suffix says. Its header is the row with most of the `known` keys."""
    if not path.exists():
        raise ValueError("There is no such file.")
    if path.is_dir():
        return _read_arrow(path, "parquet", choose)
    _check_size(path.stat().st_size, 0)
    compressed = path.suffix.lower() in _COMPRESSED
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    if suffix in _ARROW:
        return _read_arrow(path, _ARROW[suffix], choose)
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, known, choose)
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as raw:
            size = lines = 0
            while block := raw.handle.read(1 << 20):
                size, lines = size + len(block), lines + block.count(b"\n")
                _check_size(size, 0)
            _check_size(size, lines - 1)
        with get_handle(path, "r", compression="infer", encoding=encoding) as text:
            if suffix in (".jsonl", ".ndjson", ".json"):
                return _read_json(text.handle, suffix != ".json", choose)
            return _read_text(text.handle, known, choose)
    except UnicodeError, LookupError:
        raise ValueError(
            f"The file is not text in the encoding {encoding!r}. Save it as CSV UTF-8, or name its "
            "encoding, as in encoding='cp1252' or --encoding utf-16. Other formats are known by "
            "their suffix: .parquet, .feather, .xlsx, or .gz after that of a text file."
        ) from None
    except _DAMAGED as error:
        if not compressed:
            raise
        raise ValueError(f"The file is cut short, or is no {path.suffix} file: {error}") from None


def frame_cells(frame: pd.DataFrame, choose: Choose, where: str, first_row: int) -> Cells:
    """Return a typed table as the text that a CSV file would hold, so that one rule reads both."""
    columns = {place: frame.iloc[:, place] for place in choose(list(frame.columns), where)}
    text = pd.DataFrame({place: _as_text(column) for place, column in columns.items()})
    text.index = pd.RangeIndex(first_row, first_row + len(frame))
    typed = {
        place
        for place, column in columns.items()
        if pd.api.types.infer_dtype(column.dropna())
        in ("integer", "floating", "mixed-integer-float", "decimal")
    }
    return Cells(list(frame.columns), text[(text != "").any(axis=1)], None, typed)


def _as_text(column: pd.Series) -> pd.Series:
    if column.dtype == object:
        cells = (plain(cell) for cell in column.tolist())
        return pd.Series(["" if is_missing(x) else str(x) for x in cells], dtype="str")
    if column.dtype.kind in "iuf":  # Arrow writes numbers many times faster
        column = pd.Series(pa.array(column).cast(pa.large_string()), dtype="str")
    return column.astype("str").fillna("").reset_index(drop=True)


def _read_arrow(path: Path, kind: str, choose: Choose) -> Cells:
    from pyarrow import dataset

    try:
        parts = dataset.dataset(path, format=kind, partitioning="hive" if path.is_dir() else None)
        if not parts.files:
            raise ValueError("The folder holds no Parquet file.")
        # Left to itself, Arrow would take the first part's columns for those of all.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        parts = parts.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
        _check_size(sum(Path(file).stat().st_size for file in parts.files), parts.count_rows())
        header = parts.schema.names
        places = sorted(set(choose(header, "The file")))
        frame = parts.to_table([header[place] for place in places]).to_pandas(ignore_metadata=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"The file is cut short, or is not {kind.title()}: {error}") from None
    found = frame_cells(frame, lambda names, _: range(len(names)), "The file", 1)
    typed = {place for number, place in enumerate(places) if number in found.typed}
    return Cells(header, found.columns.set_axis(places, axis=1), None, typed)


def _read_workbook(path: Path, known: set[str], choose: Choose) -> Cells:
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (*_DAMAGED, KeyError, SyntaxError) as error:
        raise ValueError(f"The file is cut short, or is no workbook: {error}") from None
    found = {}
    for name, sheet in sheets.items():
        scores = [_score(cells, known) for cells in sheet.head(MAX_TITLE_ROWS + 1).to_numpy()]
        found[name] = max(scores, default=0), int(np.argmax(scores or [0]))
    most = max(score for score, _ in found.values())
    _require_header(most)
    if len(names := [name for name in found if found[name][0] == most]) > 1:
        raise ValueError(
            f"The sheets {names} all look like logs. Keep one, or read the one that you want with "
            "pandas.read_excel and give that table to read_log."
        )
    sheet, row = sheets[names[0]], found[names[0]][1]
    header, body = sheet.iloc[row], sheet.iloc[row + 1 :]
    body = body.mask((body == "") | (body == header).all(axis=1).to_numpy()[:, None])
    return frame_cells(body.set_axis(header.tolist(), axis=1), choose, f"Row {row + 1}", row + 2)


def _read_json(file: IO[str], lines: bool, choose: Choose) -> Cells:
    text = io.StringIO(file.read())  # so that a fault of the encoding is reported as one
    try:
        frame = pd.read_json(text, lines=lines, dtype=False, precise_float=True)
    except (ValueError, TypeError) as error:
        form = "one JSON object on each line" if lines else "a JSON list of rows, or of columns"
        raise ValueError(f"The file does not hold {form}: {error}") from None
    return frame_cells(frame, choose, "The file", 1)


def _read_text(file: IO[str], known: set[str], choose: Choose) -> Cells:
    top = [file.readline(csv.field_size_limit()) for _ in range(MAX_TITLE_ROWS + 1)]
    row, delimiter, header = _find_header(top, known)
    places, width = set(choose(header, f"Row {row}")), len(header)
    lines = itertools.chain(top[row:], file)
    rows: list[np.ndarray] = [np.empty(0, np.int64)]
    chunks: dict[int, list[pa.Array]] = {place: [] for place in sorted(places)}
    for numbers, cells in _records(lines, delimiter, header, row, width - 1 in places):
        rows.append(numbers)
        for place, parts in chunks.items():
            parts.append(cells.take(np.arange(place, len(cells), width)))
    columns = {
        place: pd.Series(pa.chunked_array(parts, pa.large_string()), dtype="str")
        for place, parts in chunks.items()
    }
    return Cells(header, pd.DataFrame(columns).set_axis(np.concatenate(rows)), delimiter)


def _find_header(lines: list[str], known: set[str]) -> tuple[int, str, list[str]]:
    """Return the first line that a delimiter splits into the most known names, and its number."""
    best: tuple[int, str, list[str]] = 1, ",", []
    most = 0.0
    for (row, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
        # numpy.savetxt makes its header a comment.
        line = line.removeprefix("# ")
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        score: float = _score(cells, known)
        if delimiter == " ":  # a title may use the same words, among others
            score = score * score / max(len(cells), 1) - 0.5
        if score > most:
            best, most = (row, delimiter, cells), score
    _require_header(most)
    return best


def _score(cells: Iterable[Any], known: set[str]) -> int:
    return len(set(map(key, cells)) & known)


def _require_header(score: float) -> None:
    if not score:
        raise ValueError(
            f"None of the first {MAX_TITLE_ROWS} rows is a header with columns such as state, "
            "action and reward, separated by commas, semicolons, tabs, bars or spaces. If they "
            "have other names, give columns={'state': 'NAME', ...} or --columns state=NAME ..."
        )


def _records(
    lines: Iterable[str], delimiter: str, header: list[str], row: int, ends_full: bool
) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Yield the numbers of some rows that hold data, and their cells, as many as the header has."""
    width, usual = len(header), 0
    for chunk in _parse(lines, delimiter, row):
        kept = np.ones(len(chunk), bool)
        # Only a row of another length, or one that starts like a blank or a header, needs a look.
        suspects = "", header[0].strip()
        odd = [k for k, x in enumerate(chunk) if len(x) != width or x[0].strip() in suspects]
        for k in odd if usual else range(len(chunk)):
            if (cells := chunk[k]) == header or not "".join(cells).strip():
                kept[k] = False
                continue
            usual = usual or len(cells)
            # A stray delimiter pushes the last cell out, which shows only if that is filled.
            shifted = "".join(cells[width:]).strip() or not (ends_full or len(cells) == usual)
            if len(cells) > width and shifted:
                raise ValueError(
                    f"Row {row + k + 1}, column {width + 1}: the row has {len(cells)} cells, but "
                    f"the header has {width}. Put quotes around a cell that holds {delimiter!r}."
                )
            kept[k] = not (len(cells) < width and cells[0].startswith("#"))
            chunk[k] = cells[:width] + [""] * (width - len(cells))
        flat = itertools.chain.from_iterable(itertools.compress(chunk, kept.tolist()))
        yield row + 1 + np.flatnonzero(kept), pa.array(list(flat), pa.large_string())
        row += len(chunk)


def _parse(lines: Iterable[str], delimiter: str, row: int) -> Iterator[list[list[str]]]:
    """Yield the rows after `row` in chunks, since Python's strings take ten times Arrow's room."""
    # Without `strict`, a stray quotation mark would swallow the rest of the file.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        chunk: list[list[str]] = []
        try:
            chunk.extend(itertools.islice(reader, _CHUNK))
        except csv.Error as error:
            number = row + len(chunk) + 1
            raise ValueError(f"Row {number}: {error}. Look for a stray quotation mark.") from None
        if not chunk:
            return
        yield chunk
        row += len(chunk)


def _check_size(size: int, rows: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"The file has at least {size:,} bytes, and the limit is {MAX_BYTES:,}.")
    if rows > MAX_ROWS:
        raise ValueError(f"The file has {rows:,} rows, and the limit is {MAX_ROWS:,}.")
