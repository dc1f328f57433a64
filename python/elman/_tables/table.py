"""A table in memory, with each cell as it was typed and each row's number in its file."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa

TEXT = pd.ArrowDtype(pa.large_string())

# In a column of numbers or times, these stand for a missing value. Letter case does not matter.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "\\n", "missing", "none"}
    | {"nil", "?", ".", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
)


def folded(text: str) -> str:
    """What two names or words share if they differ only in letter case, spacing, or how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def listed(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shown(text: str) -> str:
    """A user's text, fit for a one-line message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


@dataclass(frozen=True)
class Spelling:
    """The flags that say how a file is written, where the file cannot."""

    encoding: str = "utf-8-sig"
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_format: str | None = None
    missing: Sequence[str] = ()


class Column:
    """Row i holds `cells[codes[i]]`. Each distinct cell is read once, so most arrays here run over `cells`."""

    def __init__(self, table: "Table", name: str, rows: pd.Series) -> None:
        self.table, self.name = table, name
        codes, cells = pd.factorize(rows, use_na_sentinel=False)
        self.codes: np.ndarray = codes.astype(np.int32)
        self.cells = pd.Series(cells, dtype=cells.dtype)

    @cached_property
    def typed(self) -> pd.Series:
        return as_text(self.cells)

    @cached_property
    def text(self) -> pd.Series:
        """Without spaces at the ends, and in lower case."""
        return self.typed.str.strip().str.lower()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.cells))

    def is_missing(self, words: Iterable[str] = MISSING) -> np.ndarray:
        return self.text.isin([*words, *(word.strip().lower() for word in self.table.spelling.missing)]).to_numpy(bool)

    def reject(self, bad: np.ndarray, problem: str) -> None:
        """Raises, naming the first row whose cell is bad, if there is one."""
        if bad.any():
            rows = np.flatnonzero(bad[self.codes])
            others = f" (as in {len(rows) - 1:,} more rows)" if len(rows) > 1 else ""
            cell = self.typed[self.codes[rows[0]]]
            place = f"row {self.table.row_numbers[rows[0]]}, column {shown(self.name)}{others}"
            self.table.fail(f"{place}: {shown(cell) if cell.strip() else 'an empty cell'} {problem}")


class Table:
    """Rows are numbered as a spreadsheet shows them: from 1, with the title, the header and empty rows counted."""

    def __init__(
        self, path: Path, names: list[str], frame: pd.DataFrame, first_row: int, spelling: Spelling, separator: str = ""
    ) -> None:
        self.path, self.spelling, self.separator = path, spelling, separator
        filled = np.setdiff1d(np.arange(len(frame)), _empty_rows(frame), assume_unique=True)
        self.row_numbers = filled + first_row
        if len(filled) == 0:
            self.fail("there are no rows under the header")
        self.columns = [
            Column(self, name, rows if len(filled) == len(rows) else rows.iloc[filled])
            for name, (_, rows) in zip(names, frame.items(), strict=True)
            if name
        ]
        self._by_name: dict[str, list[Column]] = {}
        for column in self.columns:
            self._by_name.setdefault(folded(column.name), []).append(column)
        self.decimal_marks: set[str] | None = None  # those that some number in the table can only mean as such

    def __len__(self) -> int:
        return len(self.row_numbers)

    def fail(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.path}: {cause}")

    def matches(self, name: str) -> list[Column]:
        alike = self._by_name.get(folded(name), [])
        return [column for column in alike if column.name == name] or alike

    def column(self, name: str) -> Column:
        found = self.matches(name)
        if len(found) > 1:
            self.fail(f"{len(found)} columns are named {shown(name)}; rename all but one")
        if not found:
            names = {key: columns[0].name for key, columns in self._by_name.items()}
            close = difflib.get_close_matches(folded(name), names, n=1)
            hint = f" Did you mean {shown(names[close[0]])}?" if close else ""
            self.fail(f"there is no column {shown(name)}. The header has {listed(names.values())}.{hint}")
        return found[0]

    def select(self, words: Iterable[str]) -> list[Column]:
        """The columns that a flag names. A word that is no column's name may be a list with commas."""
        names = [name for word in words for name in ([word] if self.matches(word) else word.split(","))]
        return list(dict.fromkeys(self.column(name.strip()) for name in names))


def as_text(cells: pd.Series) -> pd.Series:
    """Cells of any type as a CSV file would hold them. A null becomes empty."""
    if cells.dtype == TEXT:
        return cells.fillna("")
    text = cells.astype(TEXT) if _is_arrow_number(cells) else cells.astype(object).map(str).astype(TEXT)
    text = text.mask(cells.isna().to_numpy(bool), "")
    # A workbook has no dates, only times at midnight.
    dates = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1", regex=True)
    return text if dates.str.contains(r"^\d{4}-\d\d-\d\d \d\d:").any() else dates


def _is_arrow_number(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.kind in "iuf"


def _empty_rows(frame: pd.DataFrame) -> np.ndarray:
    rows = np.arange(len(frame))
    for _, cells in frame.items():
        if len(rows) == 0:
            break
        cells = cells if len(rows) == len(cells) else cells.iloc[rows]
        blank = as_text(cells).str.strip() == "" if cells.dtype in (TEXT, object) else cells.isna()
        rows = rows[blank.to_numpy(bool)]
    return rows
