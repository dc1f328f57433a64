"""How well the cells learn Shakespeare, all through `elman train`."""

import argparse
import statistics
import tempfile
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

    def loss(self, run: Run, recipe: str) -> float:
        """The best on the validation text."""
        result = program.call("train", run.path, recipe, "--data", self.text, "--seed", run.seed, "-o", run.path)
        return float(result["val_loss"])


def paper_row(lab: Lab, cell: str, run: Run) -> dict[str, str]:
    return {"Cell": cell, "Parameters": f"{run.parameters:,}", "Loss": f"{lab.loss(run, PAPER_RECIPE):.3f}"}


def table_row(cell: str, run: Run, losses: Sequence[float]) -> dict[str, str]:
    spread = f"{statistics.mean(losses):.3f} ({min(losses):.3f} to {max(losses):.3f})"
    return {"Cell": cell, "Parameters": f"{run.parameters:,}", "Loss, mean (range)": spread}


def measure(lab: Lab, cells: Sequence[str], jobs: int) -> tuple[Rows, Rows]:
    """The paper's table and ours. The runs go side by side."""
    with ThreadPoolExecutor(jobs) as pool:
        papers = [lab.make(f"paper_{cell}", 0, cell, positive=True, **PAPER_MODEL) for cell in PAPER_CELLS]
        paper_rows = pool.map(partial(paper_row, lab), PAPER_CELLS, papers)
        started = []
        for cell in cells:
            options = {"expansion": equal_expansion(cell), **TABLE_MODEL}
            runs = [lab.make(cell, seed, cell, **options) for seed in SEEDS]
            started.append((cell, runs[0], pool.map(partial(lab.loss, recipe=TABLE_RECIPE), runs)))
    return list(paper_rows), [table_row(cell, run, list(losses)) for cell, run, losses in started]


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
