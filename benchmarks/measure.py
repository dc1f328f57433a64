"""Turns a job into a row: builds its workload, checks the results, and only then times it."""

import contextlib
import math
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks import classic, ours, peers, timing
from benchmarks.records import CLASSIC_CELLS, PROJECTION, Job, Row, Workload

# The call that is timed is checked on its last steps. The float64 loop joins it some steps earlier from a zero state,
# which the inputs' short memory has forgotten by then.
CHECKED_STEPS = 64
LEAD_IN_STEPS = 64

# A peer may round more than we allow ourselves. It only has to compute the same function.
PEER_TOLERANCE = 0.1


def tolerance(job: Job) -> float:
    if not job.is_ours:
        return PEER_TOLERANCE
    if job.type == "tf32" and job.cell in CLASSIC_CELLS:
        return 2e-3
    return 1e-4 if job.type in ("float32", "complex64") else 1e-2


def build(job: Job) -> Workload:
    if job.cell in CLASSIC_CELLS and job.implementation not in peers.OPTIONAL:
        return classic.build(job)
    if job.is_ours:
        return ours.build(job)
    if job.implementation in peers.OPTIONAL:
        return peers.OPTIONAL[job.implementation].build(job)
    return ours.projection(job) if job.implementation == PROJECTION else peers.BUILT_IN[job.implementation](job)


def results(function: Callable[..., Tensor], inputs: dict[str, Tensor], grad_y: Tensor) -> list[Tensor]:
    """y, then the gradient of each input."""
    y = function(**inputs)
    return [y.detach(), *torch.autograd.grad(y, list(inputs.values()), grad_y)]


def largest_error(workload: Workload, grad_y: Tensor) -> float | None:
    """Of y and the gradients, relative to the oracle's. Infinite if any is not finite, and None with no oracle."""
    axis = workload.time_axis

    def last(tensor: Tensor, steps: int) -> Tensor:
        steps = tensor.shape[axis] if workload.checks_all else min(steps, tensor.shape[axis])
        return tensor.narrow(axis, tensor.shape[axis] - steps, steps)

    def window(name: str, tensor: Tensor) -> Tensor:
        tensor = last(tensor, LEAD_IN_STEPS + CHECKED_STEPS) if name in ("y", *workload.sequences) else tensor
        return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float64))

    if not workload.trains and workload.oracle:
        with torch.no_grad():
            y, exact_y = workload.function(**workload.inputs), workload.oracle(**workload.inputs)
        return ((y - exact_y).norm() / exact_y.norm()).item()
    if not all(result.isfinite().all() for result in results(workload.function, workload.inputs, grad_y)):
        return math.inf
    if workload.oracle is None:
        return None

    late_grad_y = torch.zeros_like(grad_y)
    last(late_grad_y, CHECKED_STEPS).copy_(last(grad_y, CHECKED_STEPS))
    actual = results(workload.function, workload.inputs, late_grad_y)
    actual = [window(name, result) for name, result in zip(["y", *workload.inputs], actual, strict=True)]
    exact_inputs = {name: window(name, tensor).requires_grad_() for name, tensor in workload.inputs.items()}
    exact = results(workload.oracle, exact_inputs, window("y", late_grad_y))
    actual[0], exact[0] = last(actual[0], CHECKED_STEPS), last(exact[0], CHECKED_STEPS)
    return torch.stack([(a - e).norm() / e.norm() for a, e in zip(actual, exact, strict=True)]).max().item()


def check_and_time(row: Row, workload: Workload) -> None:
    job, inputs = row.job, workload.inputs
    leaves = [tensor.requires_grad_(workload.trains) for tensor in inputs.values()]

    def forward() -> Tensor:
        return workload.function(**inputs)

    def train() -> None:
        gradients = torch.autograd.grad(forward(), leaves, grad_y)
        if workload.update:
            workload.update(gradients)

    with torch.no_grad():
        grad_y = torch.randn_like(forward())
    error = largest_error(workload, grad_y)
    row.error = error if error is None or math.isfinite(error) else None
    if error is not None and not error <= tolerance(job):
        row.problem = f"wrong: error {error:.1e} is above {tolerance(job):.0e}"
        return

    if workload.trains:
        row.train_ms = timing.median_ms(train, job.device)
    with torch.no_grad():
        row.forward_ms = timing.median_ms(forward, job.device)
    if job.device == "cuda":
        row.peak_mb = timing.peak_mb(train)
    if job.graph:
        row.graph_train_ms = timing.graph_ms(train)
        with torch.no_grad():
            row.graph_forward_ms = timing.graph_ms(forward)


def describe(error: Exception) -> str:
    kind = "missing" if isinstance(error, ModuleNotFoundError) else "crashed"
    return f"{kind}: {(str(error).strip() or type(error).__name__).splitlines()[0][:160]}"


def measure(job: Job) -> Row:
    """A failure is recorded in the row, beside whatever was measured before it."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = job.type == "tf32"
    # The classic layers' "tf32" rows have PyTorch's defaults, which allow it in cuDNN alone.
    torch.backends.cuda.matmul.allow_tf32 = job.type == "tf32" and job.cell not in CLASSIC_CELLS
    row = Row(job)
    try:
        with contextlib.closing(build(job)) as workload:
            row.algorithm, row.floor_bytes = workload.algorithm, workload.floor_bytes
            check_and_time(row, workload)
    except Exception as error:
        row.problem = describe(error)
    return row
