"""What the tests of the Python package share."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import elman
from elman.nn._classic_cells import GRUCell, LSTMCell

ROOT = Path(__file__).resolve().parents[2]

CELLS = {
    "e61": elman.nn.E61,
    "e62": elman.nn.E62,
    "e63": elman.nn.E63,
    "min_gru": elman.nn.MinGRU,
    "min_lstm": elman.nn.MinLSTM,
    "e63m": elman.nn.E63m,
    "s5": elman.nn.S5,
    "lstm": LSTMCell,
    "gru": GRUCell,
    "slstm": elman.nn.SLSTM,
}
VECTOR_CELLS = ["e61", "e62", "e63", "min_gru", "min_lstm"]
RESEARCH_CELLS = ["e61", "e62", "e63", "e63m"]

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 1e-2, torch.float16: 1e-2}


def assert_same(actual, expected, tolerance=None):
    """Compares tensors, or nested sequences of them, by the norm of the difference over the norm of `expected`."""
    if not isinstance(expected, torch.Tensor):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, tolerance)
        return
    assert actual.shape == expected.shape
    if tolerance is None:
        tolerance = TOLERANCE[actual.real.dtype]
    actual, expected = (tensor.detach().cpu().to(torch.complex128) for tensor in (actual, expected))
    assert (actual - expected).norm() <= tolerance * (expected.norm() or 1)


def gradients(outputs, inputs):
    """The gradients of a fixed loss that gives each element of each output its own weight."""
    loss = 0
    for output in outputs:
        real = torch.view_as_real(output) if output.is_complex() else output
        loss = loss + (real.flatten() * torch.arange(real.numel(), device=real.device).double().cos().float()).sum()
    return torch.autograd.grad(loss, list(inputs))


def compile_once(function, **options):
    """Compiles `function` for dynamic shapes. Any later call that would compile it again raises."""
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, **options)
    stances = itertools.chain(["default"], itertools.repeat("fail_on_recompile"))

    def call(*args, **kwargs):
        with torch.compiler.set_stance(next(stances)):
            return compiled(*args, **kwargs)

    return call


def small_options(cell):
    return {"slots": 3} if cell == "e63m" else {}


def language_model(cell, **options):
    """Its odd sizes put parts of the flat state at odd offsets."""
    return elman.nn.LanguageModel(cell, 7, 2, 19, **{"conv": 4, "mlp": 2.0, **small_options(cell), **options})


def sequence_model(cell, task="regression", **options):
    options = {"conv": 2, "timed": cell == "s5", **small_options(cell), **options}
    model = elman.nn.SequenceModel(cell, 4, 3, 7, 2, task, **options)
    for buffer in (model.input_mean, model.input_std, model.target_mean, model.target_std):
        buffer.uniform_(0.5, 1.5)
    return model


def model_inputs(model, batch=3, steps=9):
    """`(x, state, lengths, reset)`, with a first sequence of full length."""
    if hasattr(model, "vocab_size"):
        x = torch.randint(model.vocab_size, (batch, steps))
    else:
        x = torch.rand(batch, steps, model.features)
    lengths = torch.randint(steps + 1, (batch,))
    lengths[:1] = steps
    inputs = x, torch.randn(batch, model.state_size), lengths, torch.rand(batch, steps) < 0.2
    return tuple(tensor.to(model.norm.weight.device) for tensor in inputs)


def research_model(data_dir, cell):
    """The `state_dict`, tokens and logits recorded from a two-layer research model."""
    with np.load(data_dir / f"{cell}_lm.npz") as file:
        arrays = {key: torch.from_numpy(array) for key, array in file.items()}
    tokens, logits = arrays.pop("tokens"), arrays.pop("logits")
    return {key.removeprefix("state_dict/"): array for key, array in arrays.items()}, tokens, logits


def snippets(page, language):
    """The code blocks of a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(*command, check=True, env=None, **options):
    """Runs a command in which Python imports the package under test."""
    if env is None:
        paths = [str(ROOT / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    result = subprocess.run(list(map(str, command)), capture_output=True, errors="replace", env=env, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_python(*arguments, **options):
    return run(sys.executable, *arguments, **options)
