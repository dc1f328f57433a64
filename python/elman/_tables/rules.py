"""The rules that make features and targets of a table. A prepared folder and a model file keep them, as JSON.

A row's features depend on that row and the ones before it in its series, and on constants from the training part.
"""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from elman._tables.categories import NONE
from elman._tables.folder import FORMAT_VERSION
from elman._tables.reading import read_table
from elman._tables.series import Series
from elman._tables.table import Spelling, shown
from elman._tables.times import DAY, YEAR

CYCLES = {"day": DAY, "week": 7 * DAY, "year": YEAR}


def duration(step: float, dated: bool) -> str:
    """For example "15 minutes"."""
    if not dated:
        return f"{step:g}"
    unit, size = next((it for it in (("day", DAY), ("hour", 3600), ("minute", 60)) if step >= it[1]), ("second", 1))
    return f"{step / size:g} {unit}{'' if step == size else 's'}"


class Rule:
    kind: ClassVar[str]

    def features(self) -> dict[str, str]:
        """Each feature's name and meaning. A model takes any folder whose features have the names of its own."""
        raise NotImplementedError

    def encode(self, series: Series) -> np.ndarray:
        """One value for each row."""
        raise NotImplementedError

    def expand(self, encoded: np.ndarray) -> np.ndarray:
        """The features `[rows, F]` of some of those values."""
        return encoded[:, None]


@dataclass
class Number(Rule):
    kind = "number"
    column: str
    offset: float  # taken off a column whose changes float32 could not show
    fill: float  # the training part's mean, less the offset

    @property
    def name(self) -> str:
        return (
            f"{self.column} {'-' if self.offset > 0 else '+'} {abs(self.offset):.17g}" if self.offset else self.column
        )

    def features(self) -> dict[str, str]:
        return {self.name: f"in a gap, the last known value; before the first, {self.fill!r}"}

    def values(self, series: Series) -> np.ndarray:
        return series.numbers(self.column) - self.offset

    def encode(self, series: Series) -> np.ndarray:
        return series.last_known(self.values(series), self.fill).astype(np.float32)


@dataclass
class Change(Rule):
    kind = "change"
    column: str

    def features(self) -> dict[str, str]:
        return {f"change of {self.column}": "the value less the last known one before it; 0 if either is lacking"}

    def encode(self, series: Series) -> np.ndarray:
        return np.nan_to_num(series.changes(series.last_known(series.numbers(self.column)))).astype(np.float32)


@dataclass
class Gap(Rule):
    kind = "gap"
    column: str

    def features(self) -> dict[str, str]:
        return {f"gap in {self.column}": "1 if the value is missing, else 0"}

    def encode(self, series: Series) -> np.ndarray:
        return np.isnan(series.numbers(self.column))


@dataclass
class Category(Rule):
    kind = "category"
    column: str
    categories: list[str]
    fill: int  # the training part's commonest, for the naive baseline

    def features(self) -> dict[str, str]:
        return {f"{self.column} is {name}": "1 or 0; 0 in a gap" for name in self.categories}

    def values(self, series: Series) -> np.ndarray:
        indices = self.encode(series)
        return np.where(indices == NONE, np.nan, indices)

    def encode(self, series: Series) -> np.ndarray:
        return series.categories(self.column, self.categories)

    def expand(self, encoded: np.ndarray) -> np.ndarray:
        return encoded[:, None] == np.arange(len(self.categories))


@dataclass
class Cycle(Rule):
    kind = "cycle"
    cycle: str

    def features(self) -> dict[str, str]:
        angle = f"2 pi t / {CYCLES[self.cycle]:.0f}, where t is the time as typed, in seconds since 1970-01-01 00:00"
        return {f"{function} of the {self.cycle}": f"{function} of {angle}" for function in ("sin", "cos")}

    def encode(self, series: Series) -> np.ndarray:
        assert series.times.clock is not None
        return (series.times.clock / CYCLES[self.cycle] % 1).astype(np.float32)

    def expand(self, encoded: np.ndarray) -> np.ndarray:
        return np.stack([np.sin(2 * np.pi * encoded), np.cos(2 * np.pi * encoded)], 1)


@dataclass
class Step(Rule):
    """For uneven steps. It is the last feature, where a timed model takes its dt."""

    kind = "step"
    usual: float
    dated: bool
    longest: float  # in the training part, in usual steps

    def features(self) -> dict[str, str]:
        meaning = f"the time since the row before, in that unit, and at most {self.longest!r}; 1 at a series' start"
        return {f"step / {duration(self.usual, self.dated)}": meaning}

    def encode(self, series: Series) -> np.ndarray:
        return np.minimum(np.nan_to_num(series.steps / self.usual, nan=1), self.longest).astype(np.float32)


_KINDS: dict[str, Any] = {rule.kind: rule for rule in (Number, Change, Gap, Category, Cycle, Step)}


@dataclass
class Rules:
    time: list[str]
    group: list[str]
    dated: bool  # the times are dates, and not plain numbers
    usual_step: float | None  # None without a time, or if no series has two rows to train on
    horizon: int
    missing: list[str]  # the words of --missing
    targets: list[Number | Category]  # numbers, or one category
    inputs: list[Rule]

    @property
    def classes(self) -> list[str] | None:
        return self.targets[0].categories if isinstance(self.targets[0], Category) else None

    @property
    def timed(self) -> bool:
        return isinstance(self.inputs[-1], Step)

    def input_columns(self) -> list[str]:
        return list(dict.fromkeys(vars(rule)["column"] for rule in self.inputs if "column" in vars(rule)))

    @property
    def when(self) -> str:
        return f"{self.horizon} row{'s' if self.horizon > 1 else ''} later" if self.horizon else "in the same row"

    def outputs(self) -> dict[str, str]:
        if self.classes is not None:
            return {f"{self.targets[0].column} is {name}": f"its logit, {self.when}" for name in self.classes}
        return {target.name: f"its value {self.when}" for target in self.targets if isinstance(target, Number)}

    def to_json(self) -> dict[str, Any]:
        def described(meanings: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
            return [{"name": name, "meaning": meaning} for name, meaning in meanings]

        return {
            "format_version": FORMAT_VERSION,
            **asdict(self),
            **{key: [{"rule": it.kind, **asdict(it)} for it in getattr(self, key)] for key in ("targets", "inputs")},
            # The rest follows from the above. It is for `elman new`, and for the C++ program.
            "task": "regression" if self.classes is None else "classification",
            "residual": self.classes is None and self.inputs[: len(self.targets)] == self.targets,
            "timed": self.timed,
            "features": described([item for rule in self.inputs for item in rule.features().items()]),
            "outputs": described(list(self.outputs().items())),
        }

    @staticmethod
    def from_json(record: dict[str, Any]) -> "Rules":
        def rule(fields: dict[str, Any]) -> Any:
            return _KINDS[fields["rule"]](**{key: value for key, value in fields.items() if key != "rule"})

        lists = {key: list(map(rule, record[key])) for key in ("targets", "inputs")}
        return Rules(**{**{key: record[key] for key in Rules.__annotations__}, **lists})

    def series_of(self, path: Path, spelling: Spelling) -> Series:
        """Reads a table that these rules were not made from."""
        spelling = replace(spelling, missing=[*self.missing, *spelling.missing])
        table = read_table(path, [*self.time, *self.group, *self.input_columns()], spelling)
        series = Series(table, list(map(table.column, self.time)), list(map(table.column, self.group)))
        dated = series.times.clock is not None
        if self.time and dated != self.dated:
            kinds = ("dates", "plain numbers") if dated else ("plain numbers", "dates")
            table.fail(f"column {shown(self.time[0])} holds {kinds[0]}, and the model was made for {kinds[1]}")
        if self.usual_step and not self.timed and (uneven := np.flatnonzero(series.uneven(self.usual_step))).size:
            warnings.warn(
                f"{path}: the model knows only steps of {duration(self.usual_step, dated)}, but row "
                f"{series.row_number(uneven[0])} comes {duration(series.steps[uneven[0]], dated)} after the one before "
                f"it. Such steps ({len(uneven):,} in all) are taken for usual ones",
                stacklevel=2,
            )
        return series


class Features:
    """A table's features, made for a few rows at a time: a category takes one number a row until then."""

    def __init__(self, rules: Rules, series: Series) -> None:
        self._encoded = [(rule, rule.encode(series)) for rule in rules.inputs]
        self.width = sum(len(rule.features()) for rule in rules.inputs)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rule.expand(encoded[rows]) for rule, encoded in self._encoded], 1, dtype=np.float32)
