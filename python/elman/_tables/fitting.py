"""Decides what to make of each column. Every constant comes from the rows before the validation part."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elman._tables.categories import NONE, count_categories, find_categories
from elman._tables.numbers import numbers_in
from elman._tables.rules import CYCLES, Category, Change, Cycle, Gap, Number, Rule, Rules, Step, duration
from elman._tables.series import Series
from elman._tables.split import Split
from elman._tables.table import Column, Table, folded, listed, shown
from elman._tables.times import looks_like_dates

MOST_FEATURES = 10_000
MOST_CATEGORIES = 5_000  # of a column that a flag names
_USUAL_CATEGORIES = 100  # a column with more is left out, unless a flag names it


@dataclass
class Choices:
    """The flags of `prepare`."""

    target: Sequence[str]
    validation: float
    horizon: int = 0
    time: Sequence[str] = ()
    group: Sequence[str] = ()
    features: Sequence[str] | None = None
    categories: Sequence[str] = ()
    task: str | None = None


class Fitting:
    """Makes `series`, `split` and `rules`, and in `report` a line for each column."""

    def __init__(self, table: Table, choices: Choices) -> None:
        self._table, self._choices = table, choices
        self._targets, self._categories = table.select(choices.target), table.select(choices.categories)
        self._features = None if choices.features is None else table.select(choices.features)
        time, group = table.select(choices.time), table.select(choices.group)
        self._check_roles({"--time": time, "--group": group, "--target": self._targets})
        self.series = series = Series(table, time, group)
        self.report: dict[Column, str] = dict.fromkeys(self._table.columns, "left out: not in --features")
        classes = self._find_classes()
        known = np.zeros(len(self._table), bool)
        for column in self._targets:
            known |= series.categories(column.name, classes) != NONE if classes else ~np.isnan(self._numbers(column))
        self.split = Split(series, known, choices.horizon, choices.validation)
        if not self.split.training.any():
            self._table.fail(
                f"too short to train on: with --horizon {choices.horizon}, a series needs "
                f"{2 * choices.horizon + 2:,} rows or more, and the longest has {series.lengths.max():,}"
                + ("" if known.any() else ", but no target has a value")
            )

        targets = [self._target(column, classes) for column in self._targets]
        columns = self._input_columns()
        # The targets come first, where a residual model expects them.
        inputs: list[Rule] = [rule for column, rule in zip(self._targets, targets, strict=True) if column in columns]
        for column in sorted(columns, key=lambda column: folded(column.name)):
            inputs += self._extras_of_target(column, classes) if column in self._targets else self._feature(column)
        usual_step = self._usual_step()
        inputs += self._time_features(usual_step)
        self._check_width(inputs)
        self.rules = Rules(
            time=[column.name for column in series.time],
            group=[column.name for column in series.group],
            dated=series.times.clock is not None,
            usual_step=usual_step,
            horizon=choices.horizon,
            missing=list(self._table.spelling.missing),
            targets=targets,
            inputs=inputs,
        )

    def _check_roles(self, roles: dict[str, list[Column]]) -> None:
        for column in self._table.columns:
            if len(flags := [flag for flag, columns in roles.items() if column in columns]) > 1:
                self._table.fail(f"column {shown(column.name)} cannot be both {flags[0]} and {flags[1]}")
            if self._choices.horizon == 0 and column in self._targets and column in (self._features or ()):
                self._table.fail(f"with --horizon 0, the feature {shown(column.name)} would give its own target away")

    def _find_classes(self) -> list[str]:
        """Empty for regression."""
        for column in self._targets:
            if column.is_missing()[column.counts > 0].all():
                self._table.fail(f"the target {shown(column.name)} has no values")
        if self._choices.task == "regression":
            return []
        named = [it for it in self._targets if self._choices.task or it in self._categories or not self._is_number(it)]
        if not named:
            return []
        name = shown(named[0].name)
        if len(self._targets) > 1:
            self._table.fail(f"the target {name} holds classes, so it must be the only one; train a model for each")
        count = count_categories(named[0])
        if count > MOST_CATEGORIES or (not self._choices.task and count > max(len(self._table) / 2, _USUAL_CATEGORIES)):
            self._table.fail(
                f"the target {name} has {count:,} different values, such as {listed(named[0].typed[:3])}. It must hold "
                f"numbers, or up to {MOST_CATEGORIES:,} classes that repeat"
            )
        if len(classes := find_categories(named[0])) < 2:
            self._table.fail(f"the target {name} has only one class, {listed(classes)}")
        return classes

    def _is_number(self, column: Column) -> bool:
        numbers = numbers_in(column, "; for a column of names, use --categories, or --features to leave it out")
        if numbers is not None:
            self.series.numbers(column.name, numbers)
        return numbers is not None

    def _numbers(self, column: Column) -> np.ndarray:
        return self.series.numbers(column.name)

    def _input_columns(self) -> list[Column]:
        series = self.series
        for column in series.group:
            self.report[column] = f"group: {len(series.starts):,} series"
        if self._features is not None:
            return [column for column in self._features if column not in series.time]
        others = [*series.time, *series.group, *(self._targets if self._choices.horizon == 0 else ())]
        return [self._table.column(column.name) for column in self._table.columns if column not in others]

    def _target(self, column: Column, classes: list[str]) -> Number | Category:
        rule = self._category(column, classes) if classes else self._number(column)
        if np.isnan(rule.values(self.series)[self.split.past]).all():
            self._table.fail(f"the target {shown(column.name)} has no values before the part to validate on")
        self.report[column] = f"target: {self._summary(rule)}"
        if not classes and self._choices.task is None and np.isin(self._numbers(column), (0, 1)).all():
            self.report[column] += "; for classes, add --task classification"
        return rule

    def _extras_of_target(self, column: Column, classes: list[str]) -> list[Rule]:
        self.report[column] += "; its past is a feature"
        return [] if classes else [Change(column.name), *self._gap(column)]

    def _feature(self, column: Column) -> list[Rule]:
        named = self._features is not None or column in self._categories
        role = f"{self.report[column]}; feature" if column in self.series.group else "feature"
        rule: Number | Category
        if column in self._categories or column in self.series.group or not self._is_number(column):
            if looks_like_dates(column) and column not in self._categories:
                return self._leave_out(column, "dates" + ("" if self.series.time else ", which --time would sort by"))
            count = count_categories(column)
            most = MOST_CATEGORIES if named else min(_USUAL_CATEGORIES, max(len(self._table) // 2, 2))
            if count > most:
                return self._leave_out(column, f"text with {count:,} different values, and the limit is {most:,}")
            rule = self._category(column, find_categories(column))
        else:
            if not named and _counts_rows(column, self._numbers(column)):
                return self._leave_out(column, "it counts the rows")
            rule = self._number(column)
        past = rule.values(self.series)[self.split.past]
        gaps = np.isnan(past)
        if gaps.all():
            return self._leave_out(column, "empty in the part to train on")
        if not named and np.nanmin(past) == np.nanmax(past) and not gaps.any():
            return self._leave_out(column, "constant in the part to train on")
        self.report[column] = f"{role}: {self._summary(rule)}"
        return [rule, *self._gap(column)] if isinstance(rule, Number) else [rule]

    def _leave_out(self, column: Column, why: str) -> list[Rule]:
        if self._features is not None:
            self._table.fail(f"column {shown(column.name)} cannot be a feature: {why}")
        self.report[column] = f"left out: {why}"
        return []

    def _number(self, column: Column) -> Number:
        past = self._numbers(column)[self.split.past]
        past = past[~np.isnan(past)]
        mean = float(past.mean()) if len(past) else 0.0
        change = float(np.abs(np.diff(past)).mean()) if len(past) > 1 else 0.0
        offset = float(f"{mean:.6g}") if 0 < change * 1e5 < abs(mean) else 0.0
        return Number(column.name, offset, float(np.float32(mean - offset)))

    def _category(self, column: Column, categories: list[str]) -> Category:
        past = self.series.categories(column.name, categories)[self.split.past]
        counts = np.bincount(past[past != NONE], minlength=max(len(categories), 1))
        if counts.any() and (late := [categories[index] for index in np.flatnonzero(counts == 0)]):
            warnings.warn(f"column {shown(column.name)}: no row to train on holds {listed(late)}", stacklevel=2)
        return Category(column.name, categories, int(counts.argmax()))

    def _gap(self, column: Column) -> list[Rule]:
        return [Gap(column.name)] if np.isnan(self._numbers(column)[self.split.past]).any() else []

    def _summary(self, rule: Number | Category) -> str:
        values = rule.values(self.series)
        if isinstance(rule, Number):
            text = f"numbers from {np.nanmin(values) + rule.offset:.7g} to {np.nanmax(values) + rule.offset:.7g}"
        else:
            text = f"{len(rule.categories):,} categories ({listed(rule.categories, 6)})"
        gaps = np.isnan(values).sum()
        return text + (f", {gaps:,} missing" if gaps else "")

    def _past_steps(self) -> np.ndarray:
        return self.series.steps[self.split.past & (self.series.position > 0)]

    def _usual_step(self) -> float | None:
        steps = self._past_steps()
        return float(f"{np.quantile(steps, 0.5, method='lower'):.6g}") if self.series.time and len(steps) else None

    def _time_features(self, usual: float | None) -> list[Rule]:
        series, features = self.series, self._features
        rules: list[Rule] = []
        notes = []
        if usual:
            clock = series.times.clock
            uneven = series.uneven(usual)
            notes.append(f"steps of {duration(usual, clock is not None)}")
            if uneven.any():
                notes[0] += f", but for {uneven.sum():,}"
            if clock is not None and (features is None or series.time[0] in features):
                # A cycle can be learned if the steps resolve it, and the training part holds two of them.
                span = np.ptp(clock[self.split.past])
                cycles = [name for name, size in CYCLES.items() if 2 * usual <= size <= span / 2]
                rules += map(Cycle, cycles)
                notes += [f"the place in the {' and the '.join(cycles)} is a feature"] if cycles else []
            if uneven[self.split.past].any():
                rules.append(Step(usual, clock is not None, float(np.float32(self._past_steps().max() / usual))))
                notes.append("the length of a step is a feature")
        first, last = (series.typed(series.time, row) for row in _extremes(series.times.instants))
        for column in series.time:
            self.report[column] = "; ".join([f"time: {first} to {last}", *notes])
        return rules

    def _check_width(self, inputs: Sequence[Rule]) -> None:
        if not inputs:
            advice = "; with --horizon 1 or more, the target's own past is one" if self._choices.horizon == 0 else ""
            self._table.fail(f"no column can be a feature{advice}")
        if (width := sum(len(rule.features()) for rule in inputs)) > MOST_FEATURES:
            self._table.fail(
                f"its columns make {width:,} features, and the limit is {MOST_FEATURES:,}; name --features"
            )


def _counts_rows(column: Column, values: np.ndarray) -> bool:
    return len(column.cells) == len(values) and bool((np.diff(np.sort(values)) == 1).all())


def _extremes(values: np.ndarray) -> tuple[int, int]:
    return int(values.argmin()), int(values.argmax())
