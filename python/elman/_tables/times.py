"""Reads a column of times: dates in their common spellings, with or without a clock, or plain numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from elman._tables.numbers import numbers_in
from elman._tables.table import TEXT, Column, shown

DAY = 86_400.0
YEAR = 365.2425 * DAY
_SPREADSHEET_1970 = 25_569  # the number that a spreadsheet gives 1970-01-01

_PARTS = (
    r"^(?P<date>.*?)(?:(?:t|_|,? +|,? at )"
    r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?|\d{6}|\d\d? ?[ap]m)"
    r" ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
_CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p", "%I%p", "%H%M%S"]

# Dates are first brought to words and numbers with one space between them.
_DATE_SPELLINGS = {
    r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*": "",
    r"(\d)(?:st|nd|rd|th)\b": r"\1",
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": r" \1 ",
    r"^(\d{4})(\d\d)(\d\d|)$": r"\1 \2 \3",
    r"[-/., ]+": " ",
    r"^ | $": "",
    r"^(\d{4}) ?m(\d\d?)$": r"\1 \2",
    r"^(q[1-4]) ?(\d{4})$": r"\2 \1",
    **{rf"^(\d{{4}}) ?q{quarter + 1}$": rf"\1 {3 * quarter + 1}" for quarter in range(4)},
}
_CLEAR_DATES = [
    "%Y %m %d",
    "%d %b %Y",
    "%b %d %Y",
    "%Y %b %d",
    "%d %b %y",
    "%b %d %y",
    "%Y %m",
    "%m %Y",
    "%b %Y",
    "%Y %b",
]
_DATES_BY_ORDER = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}


@dataclass
class Times:
    """For dates, seconds since 1970: `instants` in UTC, and `clock` as the time reads where it was typed."""

    instants: np.ndarray
    clock: np.ndarray | None = None  # None for plain numbers

    def __getitem__(self, rows: np.ndarray) -> "Times":
        instants = self.instants[rows]
        if self.clock is None:
            return Times(instants)
        return Times(instants, instants if self.clock is self.instants else self.clock[rows])


def looks_like_dates(column: Column) -> bool:
    if column.cells.dtype.kind == "M":
        return True
    dates = column.text.str.contains(r"^(?:\d{4}-\d\d\b|\d\d?[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d\d)")
    return bool(dates.sum() > len(dates) / 2)


def read_times(columns: Sequence[Column]) -> Times:
    """Several columns are joined, as a date and a clock, or a year, a month and a day."""
    column = columns[0]
    if len(columns) > 1:
        column = Column(column.table, " ".join(it.name for it in columns), _joined(columns))
    if column.cells.dtype.kind == "M":
        if (missing := column.cells.isna().to_numpy(bool)).any():
            column.reject(missing, "is not a time")
        return _of_datetimes(column.cells)[column.codes]
    column.reject(column.is_missing(), "is not a time")
    if time_format := column.table.spelling.time_format:
        instants = _seconds(pd.to_datetime(column.typed.str.strip(), format=time_format, errors="coerce", utc=True))
        column.reject(np.isnan(instants), f"does not fit --time-format {time_format}")
        return Times(instants, instants)[column.codes]
    if len(columns) == 1 and not _are_compact_dates(column.text) and (numbers := _plain_numbers(column)) is not None:
        return _of_numbers(numbers, column.name)
    return _of_text(column)[column.codes]


def _joined(columns: Sequence[Column]) -> pd.Series:
    parts = [
        pa.array(it.typed.str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)).take(it.codes) for it in columns
    ]
    return pd.Series(pc.binary_join_element_wise(*parts, pa.scalar(" ", TEXT.pyarrow_dtype)), dtype=TEXT)


def _plain_numbers(column: Column) -> np.ndarray | None:
    if column.text.head(100).str.contains(r"\d[-/:]|^\d\d?\.\d\d?\.\d\d").sum() > min(len(column.cells), 100) / 2:
        return None
    numbers = numbers_in(column)
    if numbers is not None and np.isnan(numbers).any():
        column.reject(np.bincount(column.codes, np.isnan(numbers)) > 0, "is not a time")
    return numbers


def _are_compact_dates(text: pd.Series) -> bool:
    return bool(text.str.fullmatch(r"(?:1[89]|2[01])\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])?").all())


def _of_numbers(numbers: np.ndarray, name: str) -> Times:
    """Some numbers are dates: Unix times from 2001 to 2096, and a spreadsheet's days from 1954 to 2091."""
    if "date" in name.lower() and numbers.min() >= 20_000 and numbers.max() < 70_000:
        seconds = np.round((numbers - _SPREADSHEET_1970) * DAY, 2)
        return Times(seconds, seconds)
    for unit in (1, 1e3, 1e6, 1e9):
        if numbers.min() >= 1e9 * unit and numbers.max() < 4e9 * unit:
            seconds = numbers / unit
            return Times(seconds, seconds)
    return Times(numbers)


def _seconds(times: pd.Series) -> np.ndarray:
    """NaN where there is no time."""
    naive = pd.DatetimeIndex(times).tz_localize(None).to_numpy("datetime64[us]")
    return (naive - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _of_datetimes(cells: pd.Series) -> Times:
    times = pd.DatetimeIndex(cells)
    clock = _seconds(times)
    return Times(clock if times.tz is None else _seconds(times.tz_convert("UTC")), clock)


def _parsed(text: pd.Series, formats: Sequence[str]) -> np.ndarray:
    """Seconds since 1970, by the first format that fits."""
    seconds = np.full(len(text), np.nan)
    for form in formats:
        left = np.isnan(seconds)
        seconds[left] = _seconds(pd.to_datetime(text[left], format=form, errors="coerce"))
    return seconds


def _once_each(text: pd.Series, read: Callable[[pd.Series], np.ndarray]) -> np.ndarray:
    """Millions of times have only thousands of dates and clocks."""
    codes, distinct = pd.factorize(text.fillna(""))
    return read(pd.Series(distinct))[..., codes]


def _clocks(text: pd.Series) -> np.ndarray:
    text = text.str.replace(r" ?([ap])\.?m\.?", r"\1m", regex=True).str.replace(",", ".", regex=False)
    seconds = _parsed(text.where(text != "", "0:00"), ["%H:%M"])
    seconds = np.where(np.isnan(seconds), _parsed(text, _CLOCKS), seconds) % DAY
    return np.where(text.str.fullmatch(r"24:00(?::00)?").to_numpy(bool), DAY, seconds)


def _zones(text: pd.Series) -> np.ndarray:
    digits = [zone.replace(":", "").ljust(5, "0") for zone in text]
    return np.array([(-60 if zone[0] == "-" else 60) * (60 * int(zone[1:3]) + int(zone[3:])) for zone in digits])


def _dates(text: pd.Series) -> np.ndarray:
    """One row for each of _DATES_BY_ORDER, and one that is 1 where the year has two digits."""
    for pattern, replacement in _DATE_SPELLINGS.items():
        text = text.str.replace(pattern, replacement, regex=True)
    readings = [_parsed(text, _CLEAR_DATES + formats) for formats in _DATES_BY_ORDER.values()]
    return np.stack([*readings, ~text.str.contains(r"\d{4}").to_numpy(bool)])


def _of_text(column: Column) -> Times:
    parts = column.text.str.extract(_PARTS)
    codes, distinct = pd.factorize(parts["date"].fillna(""))
    *by_order, short_year = _dates(pd.Series(distinct))
    clock = _choose_order(column, dict(zip(_DATES_BY_ORDER, by_order, strict=True)), codes)[codes]
    if short_year.any() and np.nanmax(clock, initial=-np.inf) - np.nanmin(clock, initial=np.inf) > 60 * YEAR:
        column.reject(short_year[codes] > 0, "does not say its century; save the years with four digits")
    clock += _once_each(parts["clock"], _clocks)
    column.reject(np.isnan(clock), "is not a time. If others are spelled like it, give a --time-format such as %Y-%j")
    zones = _once_each(parts["zone"], _zones)
    return Times(clock - zones if zones.any() else clock, clock)


def _choose_order(column: Column, readings: dict[str, np.ndarray], codes: np.ndarray) -> np.ndarray:
    """03/04/2024 has two readings. A column's other dates, such as 13/04/2024, most often leave one."""
    if order := column.table.spelling.date_order:
        return readings[order]
    failures = {order: np.isnan(seconds).sum() for order, seconds in readings.items()}
    best = min(("dmy", "mdy"), key=failures.__getitem__)
    for rival in ("mdy", "ymd"):
        differs = ~np.isnan(readings[rival]) & (readings[rival] != readings[best])
        # Nearly any 15/03/24 is also a day of 2015, so that reading is ruled out by scrambling a file that is in order.
        ruled_out = rival == "ymd" and _in_order(readings[best]) and not _in_order(readings[rival])
        if failures[rival] <= failures[best] and differs.any() and not ruled_out:
            cell = column.typed[differs[codes].argmax()]
            column.table.fail(
                f"column {shown(column.name)}: dates such as {shown(cell)} do not show the order of day, month and "
                f"year. Say it with --date-order {best} or --date-order {rival}"
            )
    return readings[best]


def _in_order(seconds: np.ndarray) -> bool:
    steps = np.diff(seconds[~np.isnan(seconds)])
    return len(steps) > 0 and bool((steps >= 0).all() or (steps <= 0).all())
