"""Reads a column of numbers, with a decimal point or a decimal comma, and with or without marks between thousands."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from elman._tables.table import TEXT, Column, Table, as_text

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_CURRENCIES = "$\N{EURO SIGN}\N{POUND SIGN}\N{YEN SIGN}\N{INDIAN RUPEE SIGN}"
_THOUSANDS = {".": f",'\N{RIGHT SINGLE QUOTATION MARK}{_SPACES}", ",": f".'\N{RIGHT SINGLE QUOTATION MARK}{_SPACES}"}
_LARGEST = float(np.finfo(np.float32).max)


def _pattern(decimal: str) -> str:
    mark = f"[{_THOUSANDS[decimal]}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}})"  # the last as in India
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"


class _Readings:
    """Which of a column's cells are numbers under each decimal mark."""

    def __init__(self, column: Column) -> None:
        self.column = column
        cells = column.cells
        # Parquet and workbooks hold numbers as such.
        self.native = np.full(len(cells), np.nan)
        if cells.dtype.kind in "iuf":
            self.native = cells.to_numpy(np.float64, na_value=np.nan)
        elif cells.dtype == object:
            self.native = np.array([cell if type(cell) in (int, float) else np.nan for cell in cells], np.float64)
        self.spelled = np.isnan(self.native)
        text = as_text(cells[self.spelled]).str.strip().str.lower()
        self.percent = text.str.endswith("%").to_numpy(bool)
        text = text.str.replace("\N{MINUS SIGN}", "-", regex=False)
        text = text.str.replace(f"[{_SPACES}]*(?:[{_CURRENCIES}][{_SPACES}]*|%$)", "", regex=True)
        self.text = text.str.replace(r"^\(([\d.,]+)\)$", r"-\1", regex=True)  # as accountants write a loss
        self.valid = {mark: self.text.str.fullmatch(_pattern(mark)).to_numpy(bool) for mark in _THOUSANDS}

    @cached_property
    def votes(self) -> dict[str, int]:
        """How many rows are numbers under one mark only."""
        counts, point, comma = self.column.counts[self.spelled], self.valid["."], self.valid[","]
        return {".": int(counts[point & ~comma].sum()), ",": int(counts[comma & ~point].sum())}

    def spread(self, of_spelled: np.ndarray, of_native: np.ndarray) -> np.ndarray:
        of_native[self.spelled] = of_spelled
        return of_native

    def values(self, mark: str) -> np.ndarray:
        text = self.text.where(self.valid[mark], "nan").str.replace(f"[{_THOUSANDS[mark]}]", "", regex=True)
        text = text.str.replace(mark, ".", regex=False).astype(TEXT)
        values = text.astype(pd.ArrowDtype(pa.float64())).to_numpy(np.float64, na_value=np.nan)
        return self.spread(np.where(self.percent, values / 100, values), self.native.copy())


def _marks_in(table: Table) -> set[str]:
    if table.decimal_marks is None:
        every = [readings for readings in map(_Readings, table.columns) if _mostly_numbers(readings)]
        table.decimal_marks = {max(it.votes, key=it.votes.__getitem__) for it in every if any(it.votes.values())}
    return table.decimal_marks


def _decimal_mark(readings: _Readings) -> str:
    """1,234 and 1.234 are numbers under either mark. The column's other cells decide, and then the other columns."""
    column, table = readings.column, readings.column.table
    if table.spelling.decimal or any(readings.votes.values()):
        return table.spelling.decimal or max(readings.votes, key=readings.votes.__getitem__)
    has_mark = {
        mark: readings.valid["."] & readings.text.str.contains(mark, regex=False).to_numpy(bool) for mark in ".,"
    }
    doubtful = has_mark["."] | has_mark[","]
    if not doubtful.any():
        return "."
    marks = _marks_in(table)
    if marks == {"."} or (marks == {","} and table.separator != ","):  # there, "1,2" is as likely a list
        return next(iter(marks))
    if marks or has_mark[","].any() or table.separator == ";":  # which is how decimal commas are saved
        problem = "may hold a decimal mark or a mark between thousands; say which with --decimal . or --decimal ,"
        column.reject(readings.spread(doubtful, np.zeros(len(column.cells), bool)), problem)
    return "."


def _mostly_numbers(readings: _Readings) -> bool:
    column = readings.column
    number = readings.spread(readings.valid["."] | readings.valid[","], np.ones(len(column.cells), bool))
    word = ~number & ~column.is_missing()
    return bool(number.sum() > word.sum() or column.counts[number].sum() > column.counts[word].sum())


def numbers_in(column: Column, advice: str = "") -> np.ndarray | None:
    """Each row's value, with NaN where it is missing; or None if the column is not mostly numbers."""
    readings = _Readings(column)
    return _checked(readings, advice) if _mostly_numbers(readings) or _has_a_unit(column) else None


def _has_a_unit(column: Column) -> bool:
    """Cells such as "12.5 mm" are refused, where they would otherwise pass for as many categories."""
    text = column.text.head(1000)
    units = text.str.extract(r"^[+-]?\d[\d.,]*\s*(?P<unit>[^\d.,]{1,8})$")["unit"].value_counts()
    return len(units) > 0 and bool(units.max() > max(len(text) / 2, 10))


def read_numbers(column: Column) -> np.ndarray:
    """The same for a column that must be numbers."""
    return _checked(_Readings(column), "")


def _checked(readings: _Readings, advice: str) -> np.ndarray:
    column, mark = readings.column, _decimal_mark(readings)
    values = readings.values(mark)
    missing = np.isnan(values)
    if missing.any():
        expected = "a number with a decimal comma" if mark == "," else "a number"
        problem = f"is not {expected}. If it marks a gap, name it with --missing{advice}"
        column.reject(missing & ~column.is_missing(), problem)
    if words := column.table.spelling.missing:  # -9999 also stands for -9999.0
        markers = pd.to_numeric(pd.Series(words).str.replace(mark, ".", regex=False), errors="coerce")
        values[np.isin(values, markers)] = np.nan
    column.reject(np.abs(values) > _LARGEST, "is too large for float32. If it marks a gap, name it with --missing")
    return values[column.codes]
