"""What to measure (a Job), the code that does it (a Workload), and what came out (a Row)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

OURS = "elman"
PROJECTION = "projection alone"
CLASSIC_CELLS = ("lstm", "gru")

# tf32 is float32 with TF32 allowed in cuBLAS and cuDNN. autocast is float32 weights under bfloat16 autocast.
TYPES = {
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "float32": torch.float32,
    "tf32": torch.float32,
    "autocast": torch.float32,
    "complex64": torch.complex64,
}


@dataclass(frozen=True)
class Shape:
    """Steps, sequences and hidden size; the input size if it is not H, and the slots of E63m."""

    T: int
    B: int
    H: int
    I: int = 0
    N: int = 0
    layers: int = 1
    directions: int = 1
    heads: int = 1

    def __str__(self) -> str:
        extras = [f"{letter}={size}" for letter, size in (("I", self.I), ("N", self.N)) if size]
        extras += [f"{self.layers} layers"] * (self.layers > 1) + ["both ways"] * (self.directions > 1)
        extras += [f"{self.heads} heads"] * (self.heads > 1)
        return ", ".join([str(self.T), str(self.B), str(self.H), *extras])

    def of(self, letters: str) -> list[int]:
        """Besides the fields, G stands for the rows of four gates, and D for the units of one head."""
        sizes = vars(self) | {"I": self.I or self.H, "G": 4 * self.H, "D": self.H // self.heads}
        return [sizes[letter] for letter in letters]


@dataclass(frozen=True)
class Job:
    suite: str
    work: str  # an op, or a cell and what is done with it, such as "e63 step"
    shape: Shape
    type: str
    device: str
    implementation: str  # OURS, OURS and an algorithm, PROJECTION, or a peer
    graph: bool = field(default=False, compare=False)  # also time it as a CUDA graph

    def __str__(self) -> str:
        return f"{self.suite}: {self.work} ({self.shape}) {self.type}, {self.implementation}"

    @property
    def cell(self) -> str:
        return self.work.split()[0].removesuffix("_recurrence")

    @property
    def dtype(self) -> torch.dtype:
        return TYPES[self.type]

    @property
    def is_ours(self) -> bool:
        return self.implementation.startswith(OURS)

    def randn(self, letters: str, dtype: torch.dtype | None = None) -> Tensor:
        return torch.randn(self.shape.of(letters), dtype=dtype or self.dtype, device=self.device)


@dataclass
class Workload:
    function: Callable[..., Tensor]  # from the inputs, by name, to y
    inputs: dict[str, Tensor]  # training takes the gradient of each
    oracle: Callable[..., Tensor] | None = None  # the same function as a plain loop
    sequences: Sequence[str] = ()  # the inputs that have a time axis
    time_axis: int = 0  # of those, and of y
    update: Callable[[Sequence[Tensor]], None] | None = None  # what training does with the gradients
    trains: bool = True  # if not, only y is checked, against the oracle on the whole input
    checks_all: bool = False  # against the oracle on the whole input, and not on its last steps
    close: Callable[[], None] = lambda: None  # after the last call
    algorithm: str = ""
    floor_bytes: tuple[int, int] | None = None  # the least memory traffic of forward, and of training


@dataclass
class Row:
    job: Job
    problem: str = ""  # why figures are absent: missing, crashed, timed out, or wrong
    algorithm: str = ""
    error: float | None = None  # the largest relative error of y and the gradients
    forward_ms: float | None = None
    train_ms: float | None = None
    graph_forward_ms: float | None = None
    graph_train_ms: float | None = None
    peak_mb: float | None = None
    floor_bytes: tuple[int, int] | None = None
