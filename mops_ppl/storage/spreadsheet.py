"""Tables for people, who will open them in a spreadsheet."""

import csv
import re

import pandas as pd

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    rf"\s*[-=+@'#\uff1d\uff0b\uff0d\uff20].*|[\t\r\n].*|true|false|\(\d[\d.,]*\)"
    rf"|(?=.*\d)(?:[-+.,:/%$€£\s\d]|(?<=[\d.])(?:e|t|\s?[ap]m)|{_MONTH})++",
    re.IGNORECASE | re.DOTALL,
)


def spreadsheet_csv(table: pd.DataFrame) -> bytes:
    """Return a table as CSV, with an apostrophe before each label that would not stay text."""
    guarded = {
        name: column.map({x: _as_text(x) for x in column.unique()})
        for name, column in table.select_dtypes(["str", "object"]).items()
    }
    text = table.assign(**guarded).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    # Without the byte-order mark, Excel does not take the file for UTF-8.
    return text.encode("utf-8-sig")


def _as_text(label: object) -> object:
    return f"'{label}" if isinstance(label, str) and _NOT_TEXT.fullmatch(label) else label
