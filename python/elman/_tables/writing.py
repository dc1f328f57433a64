"""Writes a table as CSV, TSV or Parquet."""

import sys
from pathlib import Path

import pandas as pd

from elman._files import _replacing
from elman._tables.table import TEXT


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """The path "-" is standard output, as CSV."""
    suffix = path.suffix.lower()
    if suffix != ".parquet":
        texts = {name: _as_literals(cells) for name, cells in frame.items() if cells.dtype == TEXT}
        frame = frame.assign(**texts).set_axis(_as_literals(pd.Series(frame.columns, dtype=TEXT)), axis=1)
    if str(path) == "-":
        frame.to_csv(sys.stdout, index=False)
        return
    with _replacing(path) as draft:
        if suffix == ".parquet":
            frame.to_parquet(draft, index=False)
        else:
            frame.to_csv(draft, sep="\t" if suffix == ".tsv" else ",", index=False)


def _as_literals(text: pd.Series) -> pd.Series:
    """A spreadsheet runs a cell that starts with = + - or @ as a formula, but not one that starts with an apostrophe.

    Where the separator is a semicolon, it also starts a cell after each one. A number such as -5 is harmless.
    """
    is_number = text.str.fullmatch(r"\s*[+-]?\d+(?:[.,]\d+)?\s*")
    return text.where(is_number, text.str.replace(r"(^|[;\t\r\n])(\s*\"*[=+\-@])", r"\1'\2", regex=True))
