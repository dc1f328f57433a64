"""How well the cells track a state, through `elman train`: products of permutations, trained short and tested long.

At each step the input swaps two neighbours among n things, or does nothing. The target is their order so far, one of
n! classes. For n = 2 that is parity. Swaps do not commute from n = 3, and the group is not solvable from n = 5.
"""

import argparse
import itertools
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import elman
from benchmarks import program
from benchmarks.quality import CELLS, SEEDS
from benchmarks.report import table

GROUPS = {"Parity": 2, "S₃": 3, "S₅": 5}
WIDTH, TRAINED_STEPS, TESTED_STEPS = 64, 40, 1000
RECIPE = f"--steps 1500 --batch 64 --seq-len {TRAINED_STEPS} --lr 1e-2 --weight-decay 0.01 --val-every 1500"
ONE_CORE = "--device cpu --threads 1"


def running_products(swaps: NDArray[np.int64], n: int) -> NDArray[np.int64]:
    """The class after each step of `swaps [N, T]`. Swap i exchanges places i - 1 and i, and swap 0 does nothing."""
    orders = list(itertools.permutations(range(n)))

    def swapped(order: tuple[int, ...], i: int) -> int:
        return orders.index((*order[: i - 1], order[i], order[i - 1], *order[i + 1 :]) if i else order)

    after = np.array([[swapped(order, i) for i in range(n)] for order in orders])
    start = np.zeros(len(swaps), np.int64)
    return np.stack(list(itertools.accumulate(swaps.T, lambda now, swap: after[now, swap], initial=start))[1:], 1)


def write_data(folder: Path, n: int) -> None:
    """Training has a target at every step, and the test only at the last."""
    random = np.random.default_rng(0)
    for name, shape in (("train", (20_000, TRAINED_STEPS)), ("test", (1000, TESTED_STEPS))):
        swaps = random.integers(n, size=shape)
        products = running_products(swaps, n)
        np.save(folder / f"{name}_x{n}.npy", np.eye(n, dtype=np.uint8)[swaps])
        np.save(folder / f"{name}_y{n}.npy", products if name == "train" else products[:, -1])


def new_model(folder: Path, cell: str, n: int, seed: int) -> Path:
    torch.manual_seed(seed)
    path = folder / f"{cell}_{n}_{seed}.pt"
    elman.export(elman.nn.SequenceModel(cell, n, math.factorial(n), WIDTH, 1, "classification"), path)
    return path


def accuracy(path: Path, n: int, seed: int) -> float:
    program.call(
        "train", path, f"{RECIPE} {ONE_CORE} --data train_x{n}.npy --targets train_y{n}.npy --seed {seed} -o", path
    )
    return float(program.call("eval", path, f"{ONE_CORE} --data test_x{n}.npy --targets test_y{n}.npy")["accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.state_tracking", description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=CELLS)
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads(), help="runs at once (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(options.jobs) as pool:
        folder = Path(name)
        for n in GROUPS.values():
            write_data(folder, n)
        runs = {
            (cell, n): [pool.submit(accuracy, new_model(folder, cell, n, seed), n, seed) for seed in SEEDS]
            for cell, n in itertools.product(options.cells, GROUPS.values())
        }
        results = {key: ", ".join(f"{run.result():.0%}" for run in seeds) for key, seeds in runs.items()}
    print(table([{"Cell": cell} | {name: results[cell, n] for name, n in GROUPS.items()} for cell in options.cells]))


if __name__ == "__main__":
    main()
