"""Times `prepare` and `predict` on CSV files of growing length: `python -m benchmarks.tables 1000000 10000000`."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KINDS = ("readings", "all different")


def write_table(path: Path, kind: str, rows: int) -> None:
    """Readings are of 100 stations, to two decimals. In the other kind, one series, no time or number repeats."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    rng, stations = np.random.default_rng(0), 100 if kind == "readings" else 1
    numbers = {name: rng.normal(20, 10, rows) for name in ("temp", "pressure", "wind")}
    columns = {
        "date": np.datetime64("2000-01-01", "s") + 60 * (np.arange(rows) // stations),
        "station": np.arange(rows) % stations,
        **{name: values.round(2) if kind == "readings" else values for name, values in numbers.items()},
        "sky": pa.array(["cloud", "rain", "sun"]).take(rng.integers(3, size=rows)),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(folder: Path, command: str) -> str:
    """The time and the peak memory of a new process."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "elman", *command.split()]
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    lines = ["| Table | Rows | File | `prepare` | `predict` |", "|---|---|---|---|---|"]
    for kind in arguments.kinds:
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                # In a process of its own, since a child's peak memory starts at its parent's.
                with multiprocessing.Pool(1) as pool:
                    pool.apply(write_table, (folder / "a.csv", kind, rows))
                prepare = measure(folder, "prepare a.csv --time date --group station --target temp --horizon 1 -o data")
                measure(folder, "new --cell lstm --dim 64 --depth 1 --data data -o model.pt")
                predict = measure(folder, "predict model.pt a.csv --device cpu --threads 1 -o b.csv")
                size = (folder / "a.csv").stat().st_size / 1e6
                lines.append(f"| {kind.capitalize()} | {rows:,} | {size:,.0f} MB | {prepare} | {predict} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
