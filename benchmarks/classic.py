"""Workloads of the LSTM and the GRU. We and PyTorch run the same module class for class, on the same inputs."""

import contextlib
import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import elman
from benchmarks.records import Job, Workload

VOCABULARY = 10000
RESET_CHANCE = 0.02

Call = Callable[[nn.Module, Tensor], Tensor]


def dtype_of(job: Job) -> torch.dtype:
    """cuDNN is at its fastest in float16."""
    return torch.float16 if job.dtype == torch.bfloat16 and not job.is_ours else job.dtype


def make_layer(job: Job, package: object) -> nn.Module:
    kind = getattr(package, job.cell.upper())
    shape = job.shape
    layer: nn.Module = kind(*shape.of("IH"), shape.layers, bidirectional=shape.directions == 2, device=job.device)
    return layer.to(dtype_of(job))


def plain(module: nn.Module, x: Tensor) -> Tensor:
    y: Tensor = module(x)[0]
    return y


def packed(job: Job, x: Tensor) -> tuple[Tensor, Call]:
    """Lengths are spread evenly from T down to T / 2."""
    lengths = torch.linspace(job.shape.T, job.shape.T / 2, job.shape.B).long()
    data, batch_sizes, *_ = pack_padded_sequence(x, lengths)
    return data, lambda module, data: module(PackedSequence(data, batch_sizes))[0].data


def with_resets(job: Job) -> Call:
    reset = torch.rand(job.shape.of("TB"), device=job.device) < RESET_CHANCE

    def call(module: nn.Module, x: Tensor) -> Tensor:
        if not isinstance(module, nn.LSTM):
            return plain(lambda x: module(x, reset=reset), x)  # type: ignore[arg-type]
        # PyTorch's layer has no resets, so recurrent policies call it once for each step.
        outputs, state = [], [x.new_zeros(job.shape.layers, *job.shape.of("BH"))] * 2
        for step, keep in zip(x.split(1), (~reset).to(x.dtype).unsqueeze(2), strict=True):
            y, state = module(step, tuple(keep * part for part in state))
            outputs.append(y)
        return torch.cat(outputs)

    return call


def layer(job: Job) -> Workload:
    """The work is a cell, and perhaps "packed" or "with resets". Ours is checked against PyTorch's layer in float64."""
    module, x = make_layer(job, elman.nn if job.is_ours else nn), job.randn("TBI", dtype_of(job))
    call: Call = with_resets(job) if job.work.endswith("resets") else plain
    if job.work.endswith("packed"):
        x, call = packed(job, x)
    workload = Workload(lambda x, **_: call(module, x), {"x": x, **dict(module.named_parameters())}, checks_all=True)
    if not job.is_ours:
        return workload

    def oracle(x: Tensor, **parameters: Tensor) -> Tensor:
        exact = copy.deepcopy(theirs)
        for name, parameter in parameters.items():
            delattr(exact, name)
            setattr(exact, name, parameter)
        return call(exact, x)

    theirs = make_layer(job, nn).double()
    workload.oracle = oracle
    workload.algorithm = torch.ops.elman.chosen_algorithm(job.cell, job.randn("TBI"), job.shape.H)
    return workload


def whole_model(job: Job) -> Workload:
    """An embedding, PyTorch's own layer and a softmax, trained by fused AdamW. Ours adds `elman.accelerate()`."""
    with torch.device(job.device):
        embedding, head = nn.Embedding(VOCABULARY, job.shape.H), nn.Linear(job.shape.H, VOCABULARY)
        tokens, targets = torch.randint(VOCABULARY, (2, *job.shape.of("TB")))
    model = nn.ModuleList([embedding, make_layer(job, nn), head])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    # It lasts as long as the workload.
    scope = contextlib.ExitStack()
    if job.is_ours:
        scope.enter_context(elman.accelerate())

    def loss(**_: Tensor) -> Tensor:
        with torch.autocast(job.device, torch.float16, enabled=job.type == "autocast"):
            return cross_entropy(head(plain(model[1], embedding(tokens))).flatten(0, 1), targets.flatten())

    def update(gradients: Sequence[Tensor]) -> None:
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.grad = gradient.contiguous()
        optimizer.step()
        optimizer.zero_grad()

    return Workload(loss, dict(model.named_parameters()), update=update, close=scope.close)


def build(job: Job) -> Workload:
    return whole_model(job) if job.work.endswith(" model") else layer(job)
