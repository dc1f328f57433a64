"""A table's rows as series: one for each group, each in order of time."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from elman._tables.categories import key_of, read_categories
from elman._tables.numbers import read_numbers
from elman._tables.table import Column, Table, shown
from elman._tables.times import Times, read_times

# Months and quarters differ in length by less than this share, and count as even steps.
_EVEN = 0.12


class Series:
    """Every array here runs over the rows in that order, the series end to end."""

    def __init__(self, table: Table, time: Sequence[Column], group: Sequence[Column]) -> None:
        self.table, self.time, self.group = table, time, group
        times = read_times(time) if time else Times(np.arange(len(table), dtype=np.float64))
        # "north" and "North" are one series, unless they have a time in common: then they are two identifiers.
        for key in (key_of, str.strip):
            groups = _group_numbers(len(table), group, [[key(name) for name in it.typed] for it in group])
            self.order = np.lexsort((times.instants, groups))  # each row's index in the table
            self.times = times[self.order]
            begins = np.diff(groups[self.order], prepend=-1) != 0
            repeated = np.flatnonzero(~begins[1:] & (np.diff(self.times.instants) == 0))
            if len(repeated) == 0:
                break
        else:
            self._reject_repeated(repeated[0])
        self.starts = np.flatnonzero(begins)
        self.lengths = np.diff(self.starts, append=len(table))
        self.position = np.arange(len(table)) - self.of_each_row(self.starts)  # within its series
        self._numbers: dict[Column, np.ndarray] = {}

    def _reject_repeated(self, row: int) -> None:
        first, second = self.row_number(row), self.row_number(row + 1)
        where = f" in the series {shown(self.name(row))}" if self.group else ""
        advice = (
            "Remove one of them" if self.group else "If the table holds several series, name their column with --group"
        )
        self.table.fail(
            f"rows {first} and {second} have the same time, {shown(self.typed(self.time, row))}{where}. {advice}"
        )

    def row_number(self, row: int) -> int:
        return int(self.table.row_numbers[self.order[row]])

    def typed(self, columns: Sequence[Column], row: int) -> str:
        return " ".join(column.typed[column.codes[self.order[row]]].strip() for column in columns)

    def name(self, row: int) -> str:
        """Of the series that holds a row."""
        return self.typed(self.group, row)

    def of_each_row(self, of_each_series: np.ndarray) -> np.ndarray:
        return np.repeat(of_each_series, self.lengths)

    def in_file_order(self, values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        result[self.order] = values
        return result

    def numbers(self, name: str, known: np.ndarray | None = None) -> np.ndarray:
        """`known` are the column's numbers in the table's order, if they have been read already."""
        column = self.table.column(name)
        if column not in self._numbers:
            self._numbers[column] = (read_numbers(column) if known is None else known)[self.order]
        return self._numbers[column]

    def categories(self, name: str, categories: Sequence[str]) -> np.ndarray:
        return read_categories(self.table.column(name), categories)[self.order]

    def last_known(self, values: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
        """Each row's value, or for NaN the latest one before it in its series, or else `otherwise`."""
        rows = np.arange(len(values))
        latest = np.maximum.accumulate(np.where(np.isnan(values), -1, rows))
        return np.where(rows - latest <= self.position, values[latest], otherwise)

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Since the row before. NaN at the start of a series."""
        return np.where(self.position > 0, np.diff(values, prepend=0), np.nan)

    @cached_property
    def steps(self) -> np.ndarray:
        return self.changes(self.times.instants)

    def uneven(self, usual_step: float) -> np.ndarray:
        return np.abs(self.steps / usual_step - 1) > _EVEN


def _group_numbers(rows: int, columns: Sequence[Column], keys: list[list[str]]) -> np.ndarray:
    """They count the groups in the order of their names, so that the order of the rows does not matter."""
    numbers = np.zeros(rows, np.int64)
    for column, names in zip(columns, keys, strict=True):
        column.reject(column.text.eq("").to_numpy(bool), "names no series")  # but NA may, as for Namibia
        indices, distinct = pd.factorize(np.array(names, dtype=object), sort=True)
        numbers, _ = pd.factorize(numbers * len(distinct) + indices[column.codes], sort=True)
    return numbers
