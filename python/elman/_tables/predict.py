"""`elman predict`: runs a model on a table, by the rules in the model's file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from elman._runtime.streams import Streams
from elman._tables.folder import check_version
from elman._tables.rules import Features, Number, Rules
from elman._tables.series import Series
from elman._tables.table import TEXT

STREAMS = 256  # series that advance together
_MOST_STEPS = 1 << 16  # of all streams in one call
_MOST_VALUES = 1 << 22  # features or outputs in one call


def rules_of(streams: Streams, model: Path) -> Rules:
    description = json.loads(streams.info.metadata or "{}")
    if "table" not in description:
        raise ValueError(
            f"{model}: the model has no rules for a table. Train it on a folder from `elman prepare`, or give it "
            "arrays with `elman run`"
        )
    return Rules.from_json(check_version(description["table"], model))


def predict(streams: Streams, rules: Rules, series: Series, probabilities: bool) -> dict[str, np.ndarray]:
    """The new columns, over the rows of `series`. A class is its index."""
    features = Features(rules, series)
    width = streams.info.outputs if rules.classes is None or probabilities else 1
    outputs = np.empty((len(series.order), width), np.float32)
    steps = min(_MOST_STEPS, _MOST_VALUES // max(features.width, streams.info.outputs) + 1)
    by_length = np.argsort(-series.lengths, kind="stable")  # a batch takes as long as its longest series
    for first in range(0, len(by_length), len(streams)):
        batch = by_length[first : first + len(streams)]
        starts, lengths = series.starts[batch], series.lengths[batch]
        for stream in range(len(batch)):
            streams.reset(stream)
        done = 0
        while live := int((lengths > done).sum()):
            counts = np.minimum(lengths[:live] - done, max(steps // live, 1))
            ends = np.cumsum(counts)
            rows = np.repeat(starts[:live] + done - ends + counts, counts) + np.arange(ends[-1])
            results = streams.advance(dict(enumerate(np.split(features[rows], ends[:-1]))))
            for stream, cause in results.errors.items():
                series.table.fail(f"at or after row {series.row_number(starts[stream] + done)}: {cause}")
            values = np.concatenate([results[stream] for stream in range(live)])
            outputs[rows] = values if width == values.shape[1] else values.argmax(1, keepdims=True)
            done += counts[0]
    return _named(outputs, rules, probabilities)


def _named(outputs: np.ndarray, rules: Rules, probabilities: bool) -> dict[str, np.ndarray]:
    if rules.classes is None:
        numbers = [target for target in rules.targets if isinstance(target, Number)]
        return {
            f"{target.column}_predicted": values.astype(np.float64) + target.offset if target.offset else values
            for target, values in zip(numbers, outputs.T, strict=True)
        }
    target = rules.targets[0].column
    if not probabilities:
        return {f"{target}_predicted": outputs[:, 0].astype(np.int32)}
    odds = np.exp(outputs - outputs.max(1, keepdims=True))
    shares = odds / odds.sum(1, keepdims=True)
    return {
        f"{target}_predicted": outputs.argmax(1),
        **{f"{target}_probability_{name}": share for name, share in zip(rules.classes, shares.T, strict=True)},
    }


def as_table(predicted: dict[str, np.ndarray], rules: Rules, series: Series, keep_types: bool) -> pd.DataFrame:
    """A row for each row read, in the file's order. `keep_types` keeps the types of a Parquet file's own columns."""
    columns = {}
    for name, column in zip([*rules.time, *rules.group], [*series.time, *series.group], strict=True):
        cells = column.cells if keep_types and column.cells.dtype != object else column.typed
        columns[name] = cells.array.take(column.codes)
    for name, values in predicted.items():
        is_class = rules.classes is not None and values.dtype.kind == "i"
        in_order = series.in_file_order(values)
        columns[name] = pd.array(rules.classes, TEXT).take(in_order) if is_class else in_order
    return pd.DataFrame(columns, copy=False)
