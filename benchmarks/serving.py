"""The C++ program's speed on a GPU: step latency, and training beside a Python loop."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import elman
from benchmarks import program, timing
from benchmarks.ours import LANGUAGE_MODEL_DEPTH
from benchmarks.report import Rows, describe_machine, table
from benchmarks.suites import LANGUAGE_MODEL_CELLS, MAIN


def latency_row(path: Path, streams: int, model: nn.Module) -> dict[str, str]:
    """In bfloat16. The floor is a read of the weights at the speed of a copy."""
    flags = f"--dtype bfloat16 --steps {1000 if streams <= 100 else 50} --streams {streams}"
    result = program.call("bench", path, flags)
    weight_bytes = 2 * sum(parameter.numel() for parameter in model.parameters())
    scripted = program.call("bench", path, flags, "--no-native-step")
    return {
        "Streams": f"{streams:,}",
        "p50 µs": f"{result['p50_us']:,.0f}",
        "p99 µs": f"{result['p99_us']:,.0f}",
        "Tokens/s": f"{result['tokens_per_second']:,.0f}",
        "Its own code, p50": f"{scripted['p50_us']:,.0f}",
        "Reading the weights": f"{1e6 * weight_bytes / timing.copy_bytes_per_second():.0f}",
    }


def program_tokens_per_second(path: Path) -> float:
    """Between its first and last progress lines, which leaves out the costs of first use."""
    flags = f"--data text --steps 64 --log-every 16 --batch {MAIN.B} --seq-len {MAIN.T} --lr 1e-4 --val-limit 16384"
    log = program.call("train", path, flags, "-o", path)["log"]
    lines = [(int(step), int(step) / int(rate)) for step, rate in re.findall(r"step (\d+)/.* (\d+) tokens/s", log)]
    (first_step, first_time), *_, (last_step, last_time) = lines
    return (last_step - first_step) / (last_time - first_time)


def python_tokens_per_second(model: elman.nn.LanguageModel) -> float:
    """The program's recipe: float32 weights, autocast, carried state, clipping and fused AdamW."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    text = torch.randint(256, (MAIN.B, MAIN.T + 1), device="cuda")
    state = torch.zeros(MAIN.B, model.state_size, device="cuda")

    def steps(count: int = 16) -> None:
        for _ in range(count):
            with torch.autocast("cuda", torch.bfloat16):
                logits, after = model(text[:, :-1], state)
                loss = nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            state.copy_(after.detach())

    steps(2)
    return 16e3 * MAIN.B * MAIN.T / timing.median_ms(steps, "cuda")


def on_gpu(folder: Path) -> tuple[Rows, Rows]:
    (folder / "text").write_bytes(torch.randint(256, (2**21,), dtype=torch.uint8).numpy().tobytes())
    latency, training, path = [], [], folder / "large.pt"
    for cell in LANGUAGE_MODEL_CELLS:
        model = elman.nn.LanguageModel(cell, MAIN.H, LANGUAGE_MODEL_DEPTH, device="cuda")
        elman.export(model, path)
        if cell == "e63":
            latency = [latency_row(path, streams, model) for streams in (1, 8, 100, 10_000)]
        ours, loop = program_tokens_per_second(path), python_tokens_per_second(model)
        training.append({"Cell": cell, "elman train, tokens/s": f"{ours:,.0f}", "Python loop": f"{loop:,.0f}"})
    return latency, training


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__).parse_args()
    if not torch.cuda.is_available():
        sys.exit("this needs a CUDA GPU; for the CPU, run python -m benchmarks.live_step")
    with tempfile.TemporaryDirectory() as folder:
        print(f"{describe_machine(gpu=True)['gpu']}:", *map(table, on_gpu(Path(folder))), sep="\n\n")


if __name__ == "__main__":
    main()
