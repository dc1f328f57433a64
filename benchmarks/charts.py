"""Draws the charts of docs/benchmarks.md from a results.json. It needs matplotlib."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.records import OURS, Shape
from benchmarks.report import Record, three_digits
from benchmarks.suites import TORCH_RNNS, TRAINED_LAYERS

Bars = dict[str, dict[str, float]]  # for each series, its value in each group

OUR_COLOUR, PEER_COLOURS = "#d1495b", ["#30638e", "#6aa5c9", "#b4b8bd"]


def draw(bars: Bars, title: str, unit: str, path: Path, of_groups: str = "T, B, H") -> None:
    """The first series stands out."""
    groups = list(next(iter(bars.values())))
    figure, axes = plt.subplots(figsize=(7.5, 1.2 + 0.17 * (len(bars) + 0.6) * len(groups)), layout="constrained")
    height = 1 / (len(bars) + 0.6)
    for place, ((name, values), colour) in enumerate(zip(bars.items(), [OUR_COLOUR, *PEER_COLOURS], strict=False)):
        positions = [groups.index(group) + place * height for group in values]
        drawn = axes.barh(positions, list(values.values()), height, label=name, color=colour)
        axes.bar_label(drawn, fmt=three_digits, padding=2, fontsize=8)
    axes.set_yticks([row + height * (len(bars) - 1) / 2 for row in range(len(groups))], groups)
    axes.set(xlabel=unit, ylabel=of_groups, ylim=(len(groups) - 0.1, -0.3))
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize=11)
    figure.legend(loc="outside lower center", ncols=len(bars), frameon=False, fontsize=9)
    figure.savefig(path, metadata={"Date": None})


def series(rows: Sequence[Record], work: str, prefix: str, key: str) -> dict[str, float]:
    """For each shape, the best figure among the implementations whose names start with `prefix`."""
    best: dict[str, float] = {}
    for row in rows:
        value: float = row[key] or row["train_ms"] or 0
        if value and row["work"] == work and row["implementation"].startswith(prefix):
            shape = str(Shape(**row["shape"]))
            best[shape] = min(value, best.get(shape, value))
    return best


def draw_classic(rows: Sequence[Record], gpu: str, path: Path) -> None:
    names = {shape: name for name, (_, shape) in TRAINED_LAYERS.items()}
    cudnn = [row for row in rows if row["type"] == "float16" and row["implementation"] != OURS]
    bars = {
        label: {names[Shape(**row["shape"])]: row[key] for row in cudnn}
        for label, key in (("Both as CUDA graphs", "graph_train_over_ours"), ("Both eager", "train_over_ours"))
    }
    draw(bars, f"LSTMs and GRUs in float16, {gpu}", "times as fast as cuDNN, forward and backward", path, "")


def draw_e63(rows: Sequence[Record], gpu: str, path: Path) -> None:
    names = {"Elman E63": OURS, **{f"cuDNN {name}": name for name in TORCH_RNNS}}
    bars = {label: series(rows, "e63", name, "graph_train_ms") for label, name in names.items()}
    draw(bars, f"One layer in 16 bits, {gpu}", "forward and backward as a CUDA graph, ms", path)


def draw_scan(rows: Sequence[Record], gpu: str, path: Path) -> None:
    names = {"Elman E61, with gates": OURS, "accelerated-scan": "accelerated-scan", "FLA HGRN": "FLA"}
    bars = {label: series(rows, "e61_recurrence", name, "graph_train_ms") for label, name in names.items()}
    bars["Floor"] = series([row for row in rows if row["floor_train_ms"]], "e61_recurrence", OURS, "floor_train_ms")
    draw(bars, f"Scans in bfloat16, {gpu}", "forward and backward, ms", path)


CHARTS = {
    "classic": (draw_classic, ["classic"]),
    "e63": (draw_e63, ["e63", "e63-shapes"]),
    "scan": (draw_scan, ["scan"]),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.charts", description=__doc__)
    parser.add_argument("results", type=Path, help="of the suites classic; e63 and e63-shapes; or scan")
    parser.add_argument("folder", type=Path, help="gets classic.svg, e63.svg or scan.svg")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": OURS})
    for name, (draw_chart, suites) in CHARTS.items():
        if rows := [row for row in results["rows"] if row["suite"] in suites]:
            draw_chart(rows, results["machine"]["gpu"], options.folder / f"{name}.svg")
            print(options.folder / f"{name}.svg")


if __name__ == "__main__":
    main()
