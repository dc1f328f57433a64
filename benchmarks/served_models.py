"""Models that the benchmarks serve, and the tests too."""

from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import elman


class GruCell(nn.Module):
    """nn.GRU in the place of one of our cells."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gru = nn.GRU(size, size)

    def forward(
        self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        y, h_n = self.gru(x, None if h0 is None else h0.unsqueeze(0))
        return y, h_n[0]

    def _unflatten_state(self, flat: Tensor) -> Tensor:
        return flat

    def _flatten_state(self, state: Tensor) -> list[Tensor]:
        return [state]


def gru_described_as_e63(dim: int, depth: int) -> elman.nn.LanguageModel:
    model = elman.nn.LanguageModel("e63", dim, depth)
    for block in model.layers:
        block.cell = GruCell(dim)
    return model


class Silero(nn.Module):
    """Silero VAD at 16 kHz, on frames of 512 samples. The network also sees the 64 samples before each frame."""

    def __init__(self, vad: Any) -> None:
        super().__init__()
        self.network = vad._model

    def forward(self, frame: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        context, memory = state
        probability, memory = self.network(torch.cat([context, frame], 1), memory)
        return probability, (frame[:, -64:], memory)


def silero_file(name: str) -> Path:
    """One of the weights files in the package silero-vad."""
    return Path(str(metadata.distribution("silero-vad").locate_file(f"silero_vad/data/{name}")))


def export_silero(vad: Any, path: Path | str) -> None:
    elman.export(Silero(vad), path, torch.zeros(1, 512), (torch.zeros(1, 64), torch.zeros(2, 1, 128)), frames=True)
