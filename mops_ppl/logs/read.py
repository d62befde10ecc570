"""From a file to a checked table of transitions."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mops_ppl.history.columns import Columns, find_columns, key, known_keys
from mops_ppl.history.survey import Survey, survey
from mops_ppl.history.table import FILE_ROW, AssumptionWarning, announce, with_index
from mops_ppl.logs import cells
from mops_ppl.logs.files import Cells, frame_cells, read_cells
from mops_ppl.spaces import Labels, Space

ENCODING = "utf-8-sig"
_FLAGS = ("terminated", "truncated", "done", "keep")

type Source = str | os.PathLike[str] | pd.DataFrame


def read_log(
    path: Source,
    *,
    columns: Columns | None = None,
    decimal: str | None = None,
    encoding: str = ENCODING,
    exact_labels: bool = False,
) -> pd.DataFrame:
    """Read a log of transitions into a table for `MOPS.tell`.

    Whatever had to be assumed, such as that dates only order the rows, is said in a warning.

    Parameters
    ----------
    path : path or pandas.DataFrame
        Delimited text, .xlsx, .jsonl, .json, .parquet, .feather, or a folder of Parquet parts. Text
        may be compressed as .gz, .bz2, .xz or .zip. At most 10 million rows and 2 GB.
    columns : dict, optional
        The log's own names for `episode`, `step`, `state`, `action`, `reward`, `next_state`,
        `terminated`, `truncated`, `context` or `keep`. A list of names makes a vector, and None
        says that there is no such column.
    decimal : {None, ".", ","}, optional
        The decimal mark. It is only needed when the rewards leave it open, as "1.234" can.
    encoding : str
        Of a text file. The default is UTF-8, with or without a byte-order mark.
    exact_labels : bool
        Accept labels that look like slips of the hand: "Aa" beside "aa", or "1O" among numbers.

    Returns
    -------
    pandas.DataFrame
        Under the names above, sorted by episode and step. Labels are integers if all of their kind
        are, or else text. Vectors are tuples.

    Raises
    ------
    ValueError
        Naming the row and column. A file's rows count from 1, as a spreadsheet shows them.

    Examples
    --------
    >>> visits = pd.DataFrame(
    ...     {"id": 7, "visit": [1, 2], "was": ["ill", "ill"], "drug": ["a", "b"], "reward": [0, 1],
    ...      "now": ["ill", "well"]}
    ... )
    >>> names = dict(episode="id", step="visit", state="was", action="drug", next_state="now")
    >>> read_log(visits, columns=names)
       episode  step state action  reward next_state
    0        7     0   ill      a     0.0        ill
    1        7     1   ill      b     1.0       well
    """
    return read_numbered(path, decimal, encoding, exact_labels, columns).reset_index(drop=True)


def read_numbered(
    path: Source,
    decimal: str | None,
    encoding: str,
    exact_labels: bool,
    columns: Columns | None = None,
) -> pd.DataFrame:
    """Return the table of `read_log`, indexed so that errors from `tell` name the file's rows."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns must be a dict, such as {{'action': 'drug'}}, not {columns!r}.")
    named, places = dict(columns or {}), {}

    def choose(header: Sequence[Any], where: str) -> set[int]:
        places.update(find_columns(header, named, where))
        return {place for found in places.values() for place in found}

    try:
        if isinstance(path, pd.DataFrame):
            found = frame_cells(with_index(path), choose, "The table", 0)
        else:
            found = read_cells(Path(path), encoding, known_keys(named), choose)
        table = _interpret(found, places, decimal, exact_labels)
        del found
        result = survey(table.rename_axis(FILE_ROW))
    except ValueError as error:
        raise ValueError(error if isinstance(path, pd.DataFrame) else f"{path}: {error}") from None
    announce(result.table.assumed, stacklevel=4)
    table = _tabulate(result)
    table.attrs = {"exact_labels": True} if exact_labels else {}
    return table


def read_text_table(
    path: str | os.PathLike[str], names: Iterable[str], encoding: str = ENCODING
) -> pd.DataFrame:
    """Read a file of any format that `read_log` takes, as text, indexed by the file's rows.

    Only the columns with these `names` are returned, whatever their letter case in the file.
    """
    wanted = {key(name): name for name in names}

    def choose(header: Sequence[Any], where: str) -> list[int]:
        return [place for place, name in enumerate(header) if key(name) in wanted]

    try:
        found = read_cells(Path(path), encoding, set(wanted), choose)
        table = found.columns.rename(columns=lambda place: wanted[key(found.header[place])])
        if table.columns.has_duplicates:
            raise ValueError(f"Two columns are named {table.columns.value_counts().idxmax()!r}.")
        return table.apply(cells.tidy) if len(table) else table
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


@contextmanager
def assumptions() -> Iterator[list[str]]:
    """Collect what is assumed about a log within the block, in place of warning of it."""
    found: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", AssumptionWarning)
        show = warnings.showwarning

        def collect(message: Any, category: type[Warning], *rest: Any, **more: Any) -> None:
            if category is not AssumptionWarning:
                show(message, category, *rest, **more)
            elif str(message) not in found:
                found.append(str(message))

        warnings.showwarning = collect
        yield found


def parse_columns(words: Iterable[str]) -> dict[str, str | list[str] | None]:
    """Read the command line's "action=drug", "state=x,v", "step=" or "episode=id,step=day"."""
    found: dict[str, list[str]] = {}
    for word in words:
        if "=" not in word.split(",")[0]:
            raise ValueError(f"--columns takes OURS=YOURS, such as action=drug, not {word!r}.")
        for part in word.split(","):
            if "=" in part:
                name, _, part = part.partition("=")
                parts = found[name.strip()] = []
            parts += [part] if part else []
    return {name: x[0] if len(x) == 1 else x or None for name, x in found.items()}


def _interpret(
    found: Cells, places: dict[str, list[int]], decimal: str | None, exact_labels: bool
) -> pd.DataFrame:
    """Give the cells their types. Cells that may be empty, and are, become missing values."""
    if found.columns.empty:
        raise ValueError("The file has a header, but no transitions.")
    text = {
        name: [cells.tidy(found.columns[x].rename(str(found.header[x]).strip())) for x in parts]
        for name, parts in places.items()
        if parts
    }
    rows = found.columns.index
    text.setdefault("state", [pd.Series("0", rows, "str", "state")])
    # An episode may close with a row that holds only its last state.
    bare = cells.is_vacant(text["reward"][0]) & cells.is_vacant(text["action"][0])
    vacant = dict.fromkeys(("action", "reward"), bare)
    vacant |= {name: bare & cells.is_vacant(text[name][0]) for name in _FLAGS if name in text}
    if "next_state" in text:
        following = text["next_state"][0]
        # "NA" may be a state, if it is ever left.
        vacant["next_state"] = cells.is_vacant(following)
        if vacant["next_state"].any():
            states = text["state"][0]
            vacant["next_state"] &= ~following.isin(states[cells.is_vacant(states)].unique())
    for name, parts in text.items():
        gaps = vacant.get(name, np.False_)
        text[name] = [cells.filled(part[~gaps] if gaps.any() else part) for part in parts]

    [rewards] = text["reward"]
    mark = "." if places["reward"][0] in found.typed else decimal
    mark = mark or cells.decimal_mark(rewards, found.delimiter)
    table = {"reward": cells.numbers(rewards, mark)}
    table |= {name: cells.flags(text[name][0]) for name in _FLAGS if name in text}
    if "step" in text:
        table["step"] = cells.steps(text["step"][0], mark)
    kinds = [["episode"], ["action"], ["state", "next_state"], ["context"]]
    if "context" in text and len(text["context"]) == len(text["state"]):
        pairs = zip(text["context"], text["state"], strict=True)
        if all(context.isin(state.unique()).all() for context, state in pairs):
            kinds[2] += kinds.pop()
    for kind in kinds:
        if names := [name for name in kind if name in text]:
            checked = not exact_labels and names != ["episode"]
            read = _members([text[name] for name in names], mark, found.delimiter, checked)
            table |= zip(names, read, strict=True)
    frame = pd.DataFrame({name: _padded(column, rows) for name, column in table.items()})
    if "episode" not in frame:
        return frame
    if (
        "step" not in frame and "next_state" not in frame
    ):  # the user has said that rows are in order
        frame["step"] = frame.groupby("episode").cumcount()
    # The order of episodes reaches the posterior through rounding, so the file's must not.
    return frame.sort_values("episode", kind="stable")


def _members(
    columns: list[list[pd.Series]], mark: str, delimiter: str | None, checked: bool
) -> list[pd.Series]:
    """Read columns that hold members of one set, each of which may be spread over several."""
    several = len(columns[0]) > 1
    entries = [
        cells.coordinates(alike, mark, delimiter) if several else cells.labels(alike, mark)
        for alike in zip(*columns, strict=True)
    ]
    for alike in entries if checked else ():
        if alike[0].dtype == "str":
            cells.refuse_slips(alike)
    if not several:
        return entries[0]
    return [
        pd.Series(list(zip(*(x.tolist() for x in parts), strict=True)), parts[0].index, object)
        for parts in zip(*entries, strict=True)
    ]


def _padded(column: pd.Series, rows: pd.Index) -> pd.Series:
    # A plain `reindex` would make floats of integers.
    return column if len(column) == len(rows) else column.astype(object).reindex(rows)


def _tabulate(found: Survey) -> pd.DataFrame:
    """Return the episodes in the user's labels, with each optional column that says something."""
    episodes, given = found.episodes, found.table.columns
    label = episodes.episode
    if "episode" in given:
        label = pd.Series(given["episode"]).array[found.table.rows]
    table = {
        "episode": label,
        "step": episodes.step,
        "state": _decode(found.states, episodes.state),
        "action": _decode(found.actions, episodes.action),
        "reward": episodes.reward,
        "next_state": _decode(found.states, episodes.next_state),
    }
    if "terminated" in given or episodes.terminated.any():
        table["terminated"] = episodes.terminated
    if "context" in given:
        table["context"] = _decode(found.contexts, episodes.context[episodes.episode])
    if "keep" in given or not episodes.keep.all():
        table["keep"] = episodes.keep
    return pd.DataFrame(table).set_axis(pd.Index(found.table.numbers).take(found.table.rows))


def _decode(space: Space, codes: np.ndarray) -> Any:
    if isinstance(space, Labels):
        return pd.Series(space.labels).take(codes).reset_index(drop=True)
    return list(map(tuple, codes.tolist()))
