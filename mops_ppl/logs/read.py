"""From a file to a checked table of transitions."""

import os
from pathlib import Path

import pandas as pd

from mops_ppl.logs import cells
from mops_ppl.logs.files import Cells, read_cells

ENCODING = "utf-8-sig"


def read_log(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    encoding: str = ENCODING,
    exact_labels: bool = False,
) -> pd.DataFrame:
    """Read a CSV or Parquet file of transitions into a table for `MOPS.tell`.

    Parameters
    ----------
    path : path
        With the columns `episode`, `step`, `state`, `action`, `reward` and `next_state`, and
        optionally `terminated`, `context` and `keep`. Others are ignored. At most 10 million rows
        and 2 GB.
    decimal : {".", ","}, optional
        The decimal mark. It is only needed when the rewards leave it open, as "1.234" can.
    encoding : str
        Of a CSV file. The default is UTF-8, with or without a byte-order mark.
    exact_labels : bool
        Accept labels such as "Aa" and "aa" side by side. By default one is refused as a likely
        misspelling of the other.

    Returns
    -------
    pandas.DataFrame
        Sorted by episode and step. Labels are integers if all of their kind are, or else text.

    Raises
    ------
    ValueError
        Naming the row and column. Rows count from 1, as a spreadsheet shows them.
    """
    return read_numbered(path, decimal, encoding, exact_labels).reset_index(drop=True)


def read_numbered(
    path: str | os.PathLike[str], decimal: str | None, encoding: str, exact_labels: bool
) -> pd.DataFrame:
    """Return the table of `read_log`, indexed by the rows of the file."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    try:
        table = _interpret(read_cells(Path(path), encoding), decimal, exact_labels)
        # The order of episodes reaches the posterior through rounding, so the file's must not.
        table = table.sort_values(["episode", "step"], kind="stable")
        _check_episodes(table)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return table


def _interpret(found: Cells, decimal: str | None, exact_labels: bool) -> pd.DataFrame:
    if found.columns.empty:
        raise ValueError("The file has a header, but no transitions.")
    text = {name: cells.tidy(column) for name, column in found.columns.items()}
    mark = found.decimal or decimal or cells.decimal_mark(text["reward"], found.delimiter)
    table = {"step": cells.steps(text["step"], mark), "reward": cells.numbers(text["reward"], mark)}
    table |= {name: cells.flags(text[name]) for name in ("terminated", "keep") if name in text}
    kinds = [["episode"], ["action"], ["state", "next_state"]]
    if "context" in text and text["context"].isin(text["state"].unique()).all():
        kinds[-1].append("context")
    elif "context" in text:
        kinds.append(["context"])
    for names in kinds:
        table |= zip(names, cells.labels([text[name] for name in names], mark), strict=True)
        if not exact_labels and names != ["episode"]:
            cells.refuse_near_twins([table[name] for name in names])
    return pd.DataFrame({name: table[name] for name in text})


def _check_episodes(table: pd.DataFrame) -> None:
    """Make the checks of `tell` that need no model class, with the file's rows in the messages."""
    step, before = table["step"], table.index.to_series().shift(fill_value=0)
    continues = table["episode"].duplicated()

    def episode(row: int) -> str:
        return f"episode {table['episode'][row]}"

    cells.refuse(
        continues & (step == step.shift()),
        step,
        lambda row: f"{episode(row)} already has step {step[row]}, in row {before[row]}.",
    )
    if "terminated" in table:
        cells.refuse(
            continues & table["terminated"].shift(fill_value=False),
            step,
            lambda row: f"{episode(row)} has already terminated, in row {before[row]}.",
        )
    if "context" in table:
        cells.refuse(
            continues & (table["context"] != table["context"].shift()),
            table["context"],
            lambda row: f"{episode(row)} has another context in row {before[row]}.",
        )
    else:
        cells.refuse(
            ~continues & (step != 0),
            step,
            lambda row: (
                f"{episode(row)} begins at step {step[row]}, so its start state is unknown. "
                "Count steps from 0, or add a 'context' column."
            ),
        )
