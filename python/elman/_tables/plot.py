"""`elman predict --plot`: each forecast against the truth, at the time that it is for."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from elman._files import _replacing
from elman._tables.rules import Number, Rules
from elman._tables.series import Series

# The plot shows the first series and targets, and the end of each series.
_SERIES, _TARGETS, _ROWS = 4, 3, 500


def draw(predicted: dict[str, np.ndarray], rules: Rules, series: Series) -> Figure:
    targets, count = rules.targets[:_TARGETS], min(len(series.starts), _SERIES)
    with rc_context({"text.parse_math": False}):  # a name with dollar signs is text
        figure = Figure((10, 1 + 2.5 * count * len(targets)), layout="constrained")
        panels = figure.subplots(count * len(targets), squeeze=False).reshape(len(targets), count)
        for target, row_of_panels in zip(targets, panels, strict=True):
            has_truth = series.table.matches(target.column)
            truth = target.values(series) + (target.offset if isinstance(target, Number) else 0) if has_truth else None
            for start, length, panel in zip(series.starts.tolist(), series.lengths, row_of_panels, strict=False):
                rows = np.arange(start + max(length - _ROWS - rules.horizon, 0), start + length)
                _draw_series(panel, rows, truth, predicted[f"{target.column}_predicted"], rules, series)
                panel.set_title(f"{target.column}: {series.name(start)}" if series.group else target.column, loc="left")
        panels[0, 0].legend()
        if count < len(series.starts) or len(targets) < len(rules.targets):
            figure.suptitle(f"{count} of {len(series.starts):,} series, {len(targets)} of {len(rules.targets)} targets")
    return figure


def _draw_series(
    panel: Axes, rows: np.ndarray, truth: np.ndarray | None, forecast: np.ndarray, rules: Rules, series: Series
) -> None:
    known = (series.times.clock if series.times.clock is not None else series.times.instants)[rows]
    times = np.concatenate([known, known[-1] + (rules.usual_step or 1) * np.arange(1, rules.horizon + 1)])
    if rules.dated:
        times = (times * 1e6).astype("datetime64[us]")
        panel.xaxis.set_major_locator(locator := AutoDateLocator())
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    style = "-" if rules.classes is None else "|"
    if truth is not None:
        panel.plot(times[: len(rows)], truth[rows], style, color="0.4", linewidth=1, markersize=14, label="truth")
    label = f"predicted, at horizon {rules.horizon}"
    panel.plot(times[rules.horizon :], forecast[rows], style, color="C1", linewidth=1, markersize=5, label=label)
    if rules.classes is not None:
        panel.set_yticks(range(len(rules.classes)), rules.classes)


def save(figure: Figure, path: Path) -> None:
    with _replacing(path) as draft, rc_context({"text.parse_math": False}):
        figure.savefig(draft, dpi=120)
