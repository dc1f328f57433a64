"""Workloads of Elman's ops and modules, and the two baselines that share their inputs: the loop and the projection."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

import elman
from benchmarks.records import OURS, Job, Workload

LANGUAGE_MODEL_DEPTH = 6

# Each op's inputs and their shapes.
SIGNATURES = {
    "e61": "x:TBI W_alpha:HI b_alpha:H W_v:HI b_v:H",
    "e62": "x:TBI W_k:HI b_k:H W_v:HI b_v:H",
    "e63": "x:TBI W_alpha:HI b_alpha:H W_h:HH W_x:HI b:H",
    "e63m": "x:TBI W_k:HI W_q:HI W_x:NI W_r:NN b:N W_alpha:NI b_alpha:N",
    "min_gru": "x:TBI W_z:HI b_z:H W_h:HI b_h:H",
    "min_lstm": "x:TBI W_f:HI b_f:H W_i:HI b_i:H W_h:HI b_h:H",
    "s5": "u:TBI Lambda:H B:HI C:IH D:I dt:H",
    "e61_recurrence": "gate:TBH value:TBH",
    "e62_recurrence": "gate:TBH value:TBH",
    "e63_recurrence": "gate:TBH value:TBH W_h:HH",
    "e63m_recurrence": "key:TBH query:TBH value:TBN gate:TBN W_r:NN",
    "min_gru_recurrence": "gate:TBH value:TBH",
    "min_lstm_recurrence": "forget:TBH write:TBH value:TBH",
    "slstm_recurrence": "write:TBH forget:TBH value:TBH output:TBH R:GD",
    "linear_scan": "b:TBH a:TBH",
}
STEP_MODULES = {"e61": "E61", "e62": "E62", "e63": "E63", "min_gru": "MinGRU", "min_lstm": "MinLSTM"}


def signature(op: str) -> dict[str, str]:
    return dict(argument.split(":") for argument in SIGNATURES[op].split())


def decays(noise: Tensor) -> Tensor:
    """Values of modulus below 1 and typically a half."""
    return noise.sgn() * noise.abs().tanh() * 0.8


def draw(job: Job, name: str, letters: str) -> Tensor:
    """A random input. All cells get a memory of a few steps, on which the check relies."""
    if name == "a":
        return decays(job.randn(letters))
    if name == "Lambda":
        return torch.complex(-1 - job.randn(letters, torch.float32).abs(), job.randn(letters, torch.float32))
    if name == "dt":
        return 0.3 + job.randn(letters, torch.float32).sigmoid()
    noise = job.randn(letters, torch.complex64 if name in ("B", "C") else None)
    if len(letters) == 2:
        return noise * (0.5 if letters in ("HH", "NN", "GD") else 1) / math.sqrt(noise.shape[1])
    return noise * 0.1 if len(letters) == 1 else noise


def only_y(function: Callable[..., Any], **options: Any) -> Callable[..., Tensor]:
    return lambda **inputs: function(**inputs, **options)[0]


def op(job: Job) -> Workload:
    """One op: our kernels, or with the implementation "PyTorch loop", the reference in the same type."""
    shapes = signature(job.work)
    inputs = {name: draw(job, name, letters) for name, letters in shapes.items()}
    sequences = [name for name, letters in shapes.items() if letters.startswith("T")]
    options = {"scale": job.shape.H**-0.5} if job.cell == "e63m" else {}
    loop = only_y(getattr(elman.reference, job.work), **options)
    if not job.is_ours:
        return Workload(loop, inputs)

    algorithm = job.implementation.removeprefix(OURS).strip() or "auto"
    function = only_y(getattr(torch.ops.elman, job.work), algorithm=algorithm, **options)
    workload = Workload(function, inputs, loop, sequences)
    if algorithm == "auto":
        workload.algorithm = torch.ops.elman.chosen_algorithm(job.cell, inputs[sequences[0]], *job.shape.of("D"))
    if set(shapes.values()) == {"TBH"}:
        # Forward reads each input and writes y. Backward reads them and y's gradient, and writes their gradients.
        size, count = inputs[sequences[0]].nbytes, len(inputs)
        workload.floor_bytes = (count + 1) * size, (3 * count + 2) * size
    return workload


def projection(job: Job) -> Workload:
    """All of a layer's input weights as one matrix product, with no bias."""
    weights = [draw(job, name, letters) for name, letters in signature(job.work).items() if letters in ("HI", "NI")]
    inputs = {"x": job.randn("TBI"), "W": torch.cat(weights)}
    if job.device == "cpu":  # where PyTorch's BLAS is slow, only the layers' own GEMM is a floor
        return Workload(lambda x, W: torch.ops.elman._project(x, [W]), inputs)
    return Workload(lambda x, W: linear(x, W), inputs)


def step(job: Job) -> Workload:
    """A module called with a state, as in generation."""
    module = getattr(elman.nn, STEP_MODULES[job.cell])(*job.shape.of("IH")).to(job.device, job.dtype)
    inputs = {"x": job.randn("TBI"), "h0": job.randn("BH"), **dict(module.named_parameters())}
    return Workload(lambda x, h0, **_: module(x, h0)[0], inputs, only_y(getattr(elman.reference, job.cell)), ["x"])


def language_model(job: Job) -> Workload:
    """The loss of a language model, trained by fused AdamW."""
    with torch.device(job.device):
        model = elman.nn.LanguageModel(job.cell, job.shape.H, LANGUAGE_MODEL_DEPTH).to(job.dtype)
        tokens, targets = torch.randint(256, (2, job.shape.B, job.shape.T))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    autocast = partial(torch.autocast, job.device, torch.bfloat16, enabled=job.type == "autocast")

    def loss(**_: Tensor) -> Tensor:
        with autocast():
            return cross_entropy(model(tokens)[0].flatten(0, 1).float(), targets.flatten())

    def update(gradients: Sequence[Tensor]) -> None:
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.grad = gradient.contiguous()
        optimizer.step()
        optimizer.zero_grad()

    return Workload(loss, dict(model.named_parameters()), update=update)


def build(job: Job) -> Workload:
    if job.work.endswith(" step"):
        return step(job)
    return language_model(job) if job.work.endswith(" language model") else op(job)
