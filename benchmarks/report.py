"""Derives floors and ratios from the rows, and writes them as JSON and as Markdown tables."""

import contextlib
import importlib.metadata
import json
import platform
import re
import shlex
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

import elman
from benchmarks import timing
from benchmarks.peers import OPTIONAL
from benchmarks.records import OURS, PROJECTION, Job, Row
from benchmarks.suites import GROWTH

Record = dict[str, Any]
Rows = list[dict[str, str]]  # of a table, by heading

LEGEND = """\
Times are medians in ms; "train" is forward plus backward. "Graph" is the same work replayed as a CUDA graph.
Peak memory is that of training, in 10⁶ bytes above what the inputs, weights and incoming gradient hold.
A scan's floor is its least memory traffic at the speed of a copy, and a layer's is its projection alone.
The share is the floor over the time, in training. "Over ours" is a row's figure divided by ours.
In bfloat16 rows, `nn.RNN`, `nn.GRU` and `nn.LSTM` run in float16, their fastest.
accelerated-scan and FLA run a bare scan, with no gates.
The error is the largest relative one, of `y` and the gradients, against a float64 loop over the last steps.
Rows without an error are checked only for finite results."""


def describe_machine(gpu: bool) -> Record:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"elman": elman.__version__, "torch": torch.__version__, "python": platform.python_version()}
    for name in sorted({peer.distribution for peer in OPTIONAL.values()} | {"triton"}):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    machine: Record = {
        "command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "cpu": model[1] if model else platform.machine(),
        "threads": torch.get_num_threads(),
        "versions": versions,
    }
    if gpu:
        versions |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
        machine |= {"gpu": torch.cuda.get_device_name(), "copy_bytes_per_second": timing.copy_bytes_per_second()}
    return machine


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def to_record(row: Row, rows: Mapping[Job, Row], machine: Record) -> Record:
    """A row's measurements, and what follows from them and from the rows that it is compared with."""

    def relative(**changes: Any) -> Row:
        job = replace(row.job, **changes)
        return rows.get(job, Row(job))

    job = row.job
    floor: Sequence[float | None] = (None, None)
    if row.floor_bytes and job.device == "cuda":
        floor = [1e3 * size / machine["copy_bytes_per_second"] for size in row.floor_bytes]
    elif job.is_ours:
        projection = relative(implementation=PROJECTION)
        floor = (projection.forward_ms, projection.train_ms)

    ours = relative(implementation=OURS) if job.implementation != OURS else Row(job)
    shorter = relative(shape=replace(job.shape, T=job.shape.T // GROWTH)) if job.suite == "scaling" else Row(job)
    tokens = 1e3 * job.shape.T * job.shape.B if job.work.endswith("language model") else None
    record = asdict(row)
    return {
        **record.pop("job"),
        **record,
        "floor_forward_ms": floor[0],
        "floor_train_ms": floor[1],
        "share_of_floor": ratio(floor[1], row.train_ms),
        "graph_share_of_floor": ratio(floor[1], row.graph_train_ms),
        "forward_over_ours": ratio(row.forward_ms, ours.forward_ms),
        "train_over_ours": ratio(row.train_ms, ours.train_ms),
        "graph_forward_over_ours": ratio(row.graph_forward_ms, ours.graph_forward_ms),
        "graph_train_over_ours": ratio(row.graph_train_ms, ours.graph_train_ms),
        "peak_over_ours": ratio(row.peak_mb, ours.peak_mb),
        "train_growth": ratio(row.train_ms, shorter.train_ms),
        "peak_growth": ratio(row.peak_mb, shorter.peak_mb),
        "tokens_per_second": ratio(tokens, row.train_ms),
    }


def three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 99.5 else f"{value:#.3g}"


# A heading, the figures under it, and their format. A column with no figure in a table is left out.
COLUMNS: list[tuple[str, list[str], Callable[[Any], str]]] = [
    ("Forward / train ms", ["forward_ms", "train_ms"], three_digits),
    ("Graph ms", ["graph_forward_ms", "graph_train_ms"], three_digits),
    ("Peak MB", ["peak_mb"], three_digits),
    ("Floor ms", ["floor_forward_ms", "floor_train_ms"], three_digits),
    ("Share", ["share_of_floor"], "{:.0%}".format),
    ("Graph share", ["graph_share_of_floor"], "{:.0%}".format),
    ("Time over ours", ["forward_over_ours", "train_over_ours"], three_digits),
    ("Graph over ours", ["graph_forward_over_ours", "graph_train_over_ours"], three_digits),
    ("Peak over ours", ["peak_over_ours"], three_digits),
    (f"Train / peak growth at {GROWTH} T", ["train_growth", "peak_growth"], three_digits),
    ("Tokens/s", ["tokens_per_second"], "{:,.0f}".format),
    ("Error", ["error"], "{:.0e}".format),
    ("Problem", ["problem"], lambda text: text.replace("|", "/")),
]


def cells_of(row: Row, record: Record) -> dict[str, str]:
    job = row.job
    implementation = job.implementation + (f" ({row.algorithm})" if row.algorithm else "")
    cells = {"Work": job.work, "T, B, H": str(job.shape), "Type": job.type, "Implementation": implementation}
    for heading, keys, write in COLUMNS:
        present = [record[key] not in (None, "") for key in keys]
        figures = [write(record[key]) if there else "-" for key, there in zip(keys, present, strict=True)]
        cells[heading] = " / ".join(figures) if any(present) else ""
    return cells


def table(lines: Sequence[dict[str, str]]) -> str:
    headings = [heading for heading in lines[0] if any(line[heading] for line in lines)]
    grid = [headings, ["---"] * len(headings), *([line[heading] for heading in headings] for line in lines)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)


def against_cudnn(rows: Sequence[Row]) -> Rows:
    """For each of our types, cuDNN's figure over ours: the geometric mean over the layers, and the least."""
    theirs = {(row.job.work, row.job.shape, row.job.type): row for row in rows if not row.job.is_ours}
    figures = {
        "Train, graph": "graph_train_ms",
        "Train, eager": "train_ms",
        "Forward, graph": "graph_forward_ms",
        "Forward, eager": "forward_ms",
        "Peak memory": "peak_mb",
    }
    lines = []
    for our_type, their_type in [("float16", "float16"), ("bfloat16", "float16"), ("tf32", "tf32")]:
        own = [row for row in rows if row.job.implementation == OURS and row.job.type == our_type]
        pairs = [(theirs.get((row.job.work, row.job.shape, their_type), Row(row.job)), row) for row in own]
        line = {"Ours / cuDNN's": f"{our_type} / {their_type}"}
        for heading, name in figures.items():
            ratios = list(filter(None, (ratio(getattr(peer, name), getattr(row, name)) for peer, row in pairs)))
            if ratios:
                line[heading] = f"{statistics.geometric_mean(ratios):.2f} (least {min(ratios):.2f}, of {len(ratios)})"
        lines += [line] * (len(line) > len(figures))
    return lines


def heading_of(machine: Record) -> str:
    hardware = f"{machine['cpu']}, {machine['threads']} threads"
    if "gpu" in machine:
        hardware = (
            f"{machine['gpu']}, where a copy moves {machine['copy_bytes_per_second'] / 1e12:.2f} TB/s; {hardware}"
        )
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"# Benchmark results\n\n`{machine['command']}`\n\n{hardware}. {versions}."


def write(rows: Sequence[Row], machine: Record, folder: Path) -> str:
    """Writes results.json and results.md, and returns the Markdown."""
    by_job = {row.job: row for row in rows}
    records = [to_record(row, by_job, machine) for row in rows]
    suites: dict[str, list[dict[str, str]]] = {}
    for row, record in zip(rows, records, strict=True):
        suites.setdefault(row.job.suite, []).append(cells_of(row, record))
    sections = [f"## {suite}\n\n{table(lines)}" for suite, lines in suites.items()]
    if summary := against_cudnn([row for row in rows if row.job.suite == "classic"]):
        sections.append(f"## classic: cuDNN over ours\n\n{table(summary)}")
    markdown = "\n\n".join([heading_of(machine), LEGEND, *sections]) + "\n"
    (folder / "results.json").write_text(json.dumps({"machine": machine, "rows": records}, indent=1) + "\n")
    (folder / "results.md").write_text(markdown, encoding="utf-8")
    return markdown
