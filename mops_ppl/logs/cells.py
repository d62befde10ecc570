"""What the text in a log's cells means. A form that could mean two things is refused.

A column is a Series of text, named after the column and indexed by the rows of the file.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

# Spreadsheets that write semicolons also translate their truth values.
_TRUE = ("1", "true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("0", "false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
# Not "none", which beside numbers may be a dose.
_MISSING = ("na", "n/a", "nan", "null", "<na>", "-", "?")
_SPREADSHEET_ERROR = r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL)!|NAME\?)"
_SPACERS = " \u00a0\u202f'\u2019"
_OTHER = {".": ",", ",": "."}
_TWO_READINGS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def refuse(wrong: pd.Series, column: pd.Series, reason: Callable[[Any], str] | str) -> None:
    """Name the file's first row at which `wrong` holds, if there is one."""
    if wrong.any():
        row = wrong.index[wrong].min()
        [cell] = column.loc[[row]].tolist()
        text = f"{cell!r:.60} {reason}" if isinstance(reason, str) else reason(row)
        raise ValueError(f"Row {row}, column {column.name!r}: {text}")


def tidy(column: pd.Series) -> pd.Series:
    """Drop the space around cells, and refuse those that hold no value."""
    column = column.str.strip()
    refuse(column == "", column, lambda row: "the cell is empty. Fill it in, or remove the row.")
    refuse(column.str.fullmatch(_SPREADSHEET_ERROR), column, "is a spreadsheet's error, no value.")
    return column


def decimal_mark(rewards: pd.Series, delimiter: str | None) -> str:
    """Return the decimal mark that the rewards show, and refuse any that could be read two ways."""
    cells = _signed(rewards)
    unclear = cells.str.fullmatch(_TWO_READINGS)
    reads = {mark: cells.str.fullmatch(_number(mark)) for mark in _OTHER}
    shows = {mark: reads[mark] & ~reads[_OTHER[mark]] for mark in _OTHER}
    shown = sorted((mark for mark in shows if shows[mark].any()), key=lambda m: shows[m].idxmax())
    # A point needs no proof where commas separate the cells.
    mark = shown[0] if shown else "." if delimiter == "," else ""
    if len(shown) == 2:
        first = shows[mark].idxmax()
        reason = f"has another decimal mark than {rewards[first]!r} in row {first}. Use one."
        refuse(shows[shown[1]], rewards, reason)
    if mark:
        grouped = (shows[mark] & cells.str.contains(_OTHER[mark], regex=False)).any()
        unclear &= ~(cells.str.contains(mark, regex=False) | grouped)
    refuse(
        unclear,
        rewards,
        "could hold a decimal mark or a thousands separator. Name the decimal mark, as in "
        "decimal=',' or --decimal '.'.",
    )
    return mark or "."


def numbers(column: pd.Series, mark: str) -> pd.Series:
    """Read finite numbers, whose digits may be grouped in threes."""
    cells = _signed(column)
    reason = f"is not a number{' with a decimal comma' if mark == ',' else ''}."
    refuse(~cells.str.fullmatch(_number(mark)), column, reason)
    plain = cells.str.replace(f"[{_OTHER[mark]}{_SPACERS}]", "", regex=True).str.replace(mark, ".")
    values = plain.astype(float)
    refuse(~np.isfinite(values), column, "is not a finite number.")
    return values


def steps(column: pd.Series, mark: str) -> pd.Series:
    """Read whole numbers from 0 on."""

    def read(distinct: pd.Series) -> pd.Series:
        values = numbers(distinct.str.replace(r"[.,]0{1,2}$", "", regex=True), mark)
        wrong = (values < 0) | (values % 1 != 0) | (values > 2**53)
        refuse(wrong, distinct, "is not a step. Steps are whole numbers that count from 0.")
        return values.astype(np.int64)

    return _by_distinct(column, read)


def flags(column: pd.Series) -> pd.Series:
    """Read truth values."""

    def read(distinct: pd.Series) -> pd.Series:
        words = distinct.str.lower().str.replace(r"[.,]0+$", "", regex=True)
        refuse(~words.isin(_TRUE + _FALSE), distinct, "is neither true nor false.")
        return words.isin(_TRUE)

    return _by_distinct(column, read)


def labels(columns: Sequence[pd.Series], mark: str) -> list[pd.Series]:
    """Read columns that draw on one set of labels: integers if all are, and otherwise text.

    "007" stays text, and so does "NA" among words, which may well be North America.
    """
    every = pd.concat([column.drop_duplicates() for column in columns]).drop_duplicates()
    lower, signed = every.str.lower(), _signed(every)
    fraction = rf"[{mark}](0|00|0000+)|\.0"
    digits = rf"0|[1-9][0-9]{{0,17}}|{_grouped(mark, '{1,5}')}"
    whole = signed.str.fullmatch(rf"[+-]?({digits})({fraction})?")
    if whole.any() and (whole | lower.isin(_MISSING)).all():
        for column in columns:
            reason = "marks a missing value. Fill it in, or remove the row."
            refuse(column.isin(every[~whole]), column, reason)

    def read(distinct: pd.Series) -> pd.Series:
        if whole.all():
            bare = _signed(distinct).str.replace(rf"({fraction})$", "", regex=True)
            return bare.str.replace(r"[^-0-9]", "", regex=True).astype(np.int64)
        if lower.isin(("true", "false")).all():
            return distinct.str.capitalize()
        if signed.str.fullmatch(rf"-?[0-9]+([{mark}][0-9]+)?").all():
            # 2 and 2.0 are one label, while 1.1 and 1.10 may well be two.
            return _signed(distinct).str.replace(mark, ".").str.replace(r"\.0$", "", regex=True)
        return distinct.str.normalize("NFC")

    return [_by_distinct(column, read) for column in columns]


def refuse_near_twins(columns: Sequence[pd.Series]) -> None:
    """Refuse labels that differ as a slip of the hand would, which would add a state or action."""
    counts = pd.concat(columns).value_counts()
    usual: dict[str, str] = {}
    for label in counts.index if counts.index.dtype == "str" else ():
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
        if usual.setdefault(key, label) != label:
            reason = (
                f"may be a misspelling of {usual[key]!r}. Spell them alike, or if they are two "
                "labels, give exact_labels=True or --exact-labels."
            )
            for column in columns:
                refuse(column == label, column, reason)


def _by_distinct(column: pd.Series, read: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Read each distinct cell once, at its first row."""
    codes, _ = pd.factorize(column)
    first = np.unique(codes, return_index=True)[1]
    return read(column.iloc[first]).iloc[codes].set_axis(column.index)


def _signed(column: pd.Series) -> pd.Series:
    return column.str.replace("\u2212", "-")


def _number(mark: str) -> str:
    whole = rf"([0-9]+|{_grouped(mark, '+')})"
    return rf"[+-]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"


def _grouped(mark: str, repeats: str) -> str:
    return rf"[1-9][0-9]{{0,2}}([{_OTHER[mark]}{_SPACERS}][0-9]{{3}}){repeats}"
