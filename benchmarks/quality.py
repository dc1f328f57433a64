"""How well the cells learn Shakespeare, all through `elman train`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

import elman
from benchmarks import program
from benchmarks.report import Rows, table

CELLS = ["e61", "e62", "e63", "e63m", "min_gru", "min_lstm", "s5", "lstm", "gru", "slstm"]
SEEDS = [0, 1, 2]

# The model and recipe of the minGRU paper's experiment (arXiv 2410.01201).
PAPER_CELLS = ["min_gru", "min_lstm"]
PAPER_MODEL: dict[str, Any] = {"dim": 384, "depth": 3, "expansion": 2, "conv": 4, "mlp": 4, "dropout": 0.2}
PAPER_RECIPE = "--steps 1000 --batch 64 --seq-len 256 --lr 1e-3 --clip 0.25 --val-every 100"

# Each cell is made as wide as brings its model nearest to this size.
PARAMETERS = 2_000_000
TABLE_MODEL: dict[str, Any] = {"dim": 256, "depth": 3, "dropout": 0.2}
TABLE_RECIPE = "--steps 1000 --batch 64 --seq-len 128 --lr 3e-3 --val-every 250"


def count(model: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def equal_expansion(cell: str) -> float:
    def miss(expansion: float) -> int:
        return abs(count(elman.nn.LanguageModel(cell, expansion=expansion, device="meta", **TABLE_MODEL)) - PARAMETERS)

    return min((width / TABLE_MODEL["dim"] for width in range(128, 768, 16)), key=miss)


@dataclass(frozen=True)
class Run:
    """An untrained model's file, and the seed that it was made with."""

    path: Path
    seed: int
    parameters: int


class Lab:
    def __init__(self, text: Path, folder: Path) -> None:
        self.text, self.folder = text, folder

    def make(self, name: str, seed: int, cell: str, **options: Any) -> Run:
        torch.manual_seed(seed)
        model, path = elman.nn.LanguageModel(cell, **options), self.folder / f"{name}_{seed}.pt"
        elman.export(model, path)
        return Run(path, seed, count(model))

    def shakespeare(self, run: Run, recipe: str) -> tuple[float, float]:
        """The best validation loss, and the seconds that the whole program took."""
        start = time.monotonic()
        loss = program.call("train", run.path, recipe, "--data", self.text, "--seed", run.seed, "-o", run.path)[
            "val_loss"
        ]
        return loss, time.monotonic() - start


def paper_row(lab: Lab, cell: str, run: Run) -> dict[str, str]:
    return {"Cell": cell, "Parameters": f"{run.parameters:,}", "Loss": f"{lab.shakespeare(run, PAPER_RECIPE)[0]:.3f}"}


def measure(lab: Lab, cells: Sequence[str], jobs: int) -> tuple[Rows, Rows]:
    """The paper's table and ours. A cell's first seed runs alone and is timed; all else runs side by side."""
    texts = {}
    papers = [lab.make(f"paper_{cell}", 0, cell, positive=True, **PAPER_MODEL) for cell in PAPER_CELLS]
    for cell in cells:
        options = {"expansion": equal_expansion(cell), **TABLE_MODEL}
        texts[cell] = [lab.make(cell, seed, cell, **options) for seed in SEEDS]

    first = {cell: lab.shakespeare(texts[cell][0], TABLE_RECIPE) for cell in cells}
    with ThreadPoolExecutor(jobs) as pool:
        paper_rows = pool.map(partial(paper_row, lab), PAPER_CELLS, papers)
        others = {cell: pool.map(lambda run: lab.shakespeare(run, TABLE_RECIPE), texts[cell][1:]) for cell in cells}

    rows = []
    for cell in cells:
        losses = [loss for loss, _ in [first[cell], *others[cell]]]
        rows.append(
            {
                "Cell": cell,
                "Parameters": f"{texts[cell][0].parameters:,}",
                "Loss, mean (range)": f"{statistics.mean(losses):.3f} ({min(losses):.3f} to {max(losses):.3f})",
                "Seconds": f"{first[cell][1]:.1f}",
            }
        )
    return list(paper_rows), rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("text", type=Path, help="tinyshakespeare.txt, from karpathy/char-rnn")
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=CELLS, help="those of the second table")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads(), help="runs at once (default: %(default)s)")
    options = parser.parse_args()
    if not options.text.is_file():
        parser.error(f"{options.text} is not a file")

    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(options.text.resolve(), Path(folder))
        paper, ours = measure(lab, options.cells, options.jobs)
    print("The minGRU paper's model:", table(paper), "At about equal size:", table(ours), sep="\n\n")


if __name__ == "__main__":
    main()
