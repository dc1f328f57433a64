"""Trains an ordinary `nn.LSTM` model twice from the same seed: as it is, and after `elman.accelerate()`.

The model learns to continue noisy sine waves. Nothing in it knows about Elman.

    python examples/accelerate.py
"""

import argparse
import time

import torch
from torch import Tensor, nn

import elman


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, 64, num_layers=2, batch_first=True)
        self.head = nn.Linear(64, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def waves(batch: int, steps: int, device: str) -> Tensor:
    frequency, phase = torch.rand(2, batch, 1, 1, device=device)
    clean = torch.sin((0.1 + 0.3 * frequency) * torch.arange(steps, device=device)[:, None] + 2 * torch.pi * phase)
    return clean + 0.05 * torch.randn_like(clean)


def train(steps: int, device: str) -> str:
    torch.manual_seed(0)
    model = Forecaster().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    def step() -> float:
        x = waves(16, 201, device)
        loss = nn.functional.mse_loss(model(x[:, :-1]), x[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    loss = step()  # the first one also sets libraries up, so it is not timed
    start = time.perf_counter()
    for _ in range(steps):
        loss = step()
    return f"loss {loss:.5f} after {time.perf_counter() - start:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains an nn.LSTM without and with elman.accelerate().")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    print("PyTorch:", train(options.steps, options.device))
    handle = elman.accelerate()  # the one line
    print("Elman:  ", train(options.steps, options.device))
    print(handle.report())


if __name__ == "__main__":
    main()
