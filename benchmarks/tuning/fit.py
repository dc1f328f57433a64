"""Turns what elman_time_tilings measured into the tables of kernels/dense/tiling.h and tiling.cpp."""

import argparse
import csv
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import numpy as np

Timing = dict[str, str]


def grouped(timings: Iterable[Timing], key: Callable[[Timing], Hashable]) -> dict[Hashable, list[Timing]]:
    groups = defaultdict(list)
    for timing in timings:
        groups[key(timing)].append(timing)
    return dict(sorted(groups.items()))


def turn_microseconds(timing: Timing) -> float:
    return float(timing["round_us"]) / int(timing["waves"]) / int(timing["at_once"])


def print_cluster_costs(timings: list[Timing]) -> None:
    """Least squares of the relative error."""
    print("kClusterCosts:")
    by_kind = grouped(timings, lambda one: one["backward"] == "1" and one["products"] != "1")
    for kind, group in by_kind.items():
        terms = np.array([[float(value) for name, value in one.items() if name.startswith("term")] for one in group])
        scaled = terms / np.array([turn_microseconds(one) for one in group])[:, None]
        costs = np.linalg.lstsq(scaled, np.ones(len(group)), rcond=None)[0]
        error = np.abs(scaled @ costs - 1).mean()
        print(f"  {{{', '.join(f'{cost:.3g}' for cost in costs)}}}  // scatters: {kind}; off by {error:.0%}")


def print_grid_costs(timings: list[Timing]) -> None:
    def table(timing: Timing) -> str:
        return "kSquareShapes" if timing["products"] == "1" else ("kTallShapes", "kWideShapes")[int(timing["backward"])]

    for name, group in grouped((one for one in timings if "bfloat16" in one["problem"]), table).items():
        medians = {
            shape: round(statistics.median(map(turn_microseconds, alike)), 2)
            for shape, alike in grouped(group, lambda one: int(one["shape"])).items()
        }
        print(f"{name}, microseconds by index: {medians}")


def print_regret(timings: list[Timing]) -> None:
    """How much slower than the quickest tiling is the one that the library's present tables choose."""
    ratios = {
        key: float(min(group, key=lambda one: float(one["expected_us"]))["round_us"])
        / min(float(one["round_us"]) for one in group)
        for key, group in grouped(timings, lambda one: (one["problem"], one["backward"])).items()
    }
    worst = max(ratios, key=ratios.__getitem__)
    print(f"Chosen over quickest: {statistics.geometric_mean(ratios.values()):.3f}; {ratios[worst]:.2f} at {worst}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, help="the CSV file that elman_time_tilings printed")
    with parser.parse_args().timings.open(newline="") as file:
        timings = list(csv.DictReader(file))
    by_exchange = grouped(timings, lambda one: one["exchange"])
    print_cluster_costs(by_exchange.get("cluster", []))
    print_grid_costs(by_exchange.get("l2", []))
    print_regret(timings)


if __name__ == "__main__":
    main()
