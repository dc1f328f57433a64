"""Runs an op and its oracle on one problem, and compares outputs and gradients.

A problem is a dict: the op's keyword arguments, plus the incoming gradients `grad_y` and `grad_h_n`. A result is a dict
of `y`, `h_n` and `grad_<name>` for each differentiable argument.
"""

import contextlib
import functools
import math
import os
from dataclasses import dataclass, replace

import pytest
import torch

from elman import reference

from . import classic
from .cells import MATRIX_STATE, SCAN, Argument, Cell, Sizes, draw, stored_type

FP64, FP32, FP16, BF16 = torch.float64, torch.float32, torch.float16, torch.bfloat16
TYPE_NAMES = {FP64: "fp64", FP32: "fp32", FP16: "fp16", BF16: "bf16"}
ALL_TYPES = tuple(TYPE_NAMES)
TOLERANCE = {FP64: 1e-10, FP32: 1e-4, FP16: 1e-2, BF16: 1e-2}
TF32, TF32_TOLERANCE = "tf32", 2e-3  # float32 on the GPU, with cuDNN's switch on; the classic cells follow it
# The error of one row, which may be a single number, scatters more than that of its tensor. A wrong row is off by 1.
WORST_ROW = 5
INCOMING = {"y": "grad_y", "h_n": "grad_h_n"}
DEFAULT_SIZES = Sizes()

# A hung kernel blocks signals, so the timer is a thread that ends the process.
GPU_MARKS = [pytest.mark.gpu, pytest.mark.timeout(60, method="thread", func_only=True)]


def is_differentiable(value):
    return torch.is_tensor(value) and (value.is_floating_point() or value.is_complex())


def map_tensors(function, problem):
    return {name: function(value) if torch.is_tensor(value) else value for name, value in problem.items()}


def in_float64(problem):
    return map_tensors(lambda t: t.to(torch.promote_types(t.dtype, FP64)) if is_differentiable(t) else t, problem)


def arguments_of(problem):
    return {name: value for name, value in problem.items() if name not in INCOMING.values()}


def with_leaves(problem, wanted=None):
    """The op's arguments, and those of them (by default, all that can) that now require a gradient."""
    arguments = arguments_of(problem)
    wanted = wanted or [name for name, value in arguments.items() if is_differentiable(value)]
    leaves = {name: arguments[name].detach().requires_grad_() for name in wanted}
    return arguments | leaves, leaves


def differentiate(function, problem, wanted=None):
    """The result of `function`. An output whose incoming gradient is None stays out of the loss."""
    arguments, leaves = with_leaves(problem, wanted)
    outputs = dict(zip(INCOMING, function(**arguments), strict=True))
    used = [name for name, output in outputs.items() if problem[INCOMING[name]] is not None and output.requires_grad]
    gradients = torch.autograd.grad(
        [outputs[name] for name in used],
        list(leaves.values()),
        [problem[INCOMING[name]] for name in used],
        materialize_grads=True,
    )
    result = outputs | {f"grad_{name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
    return map_tensors(torch.Tensor.detach, result)


def relative_errors(actual, expected):
    """The error of the whole tensor, and that of its worst row: one index of any dimension.

    The rows are thus the steps, the sequences and the channels. A row that is smaller than usual is measured against
    the usual size, since it may be a sum that happened to cancel.
    """
    if expected.numel() < 2**16:
        expected = expected.cpu()  # quicker than queueing for a GPU that parallel workers share
    expected = expected.to(torch.promote_types(expected.dtype, FP64))
    errors = (actual.to(expected.device).to(expected.dtype) - expected).abs().square()
    squares = expected.abs().square()
    total = squares.sum().item() or 1
    whole = worst = errors.sum().item() / total
    for dim in range(expected.dim() if expected.numel() else 0):
        others = [other for other in range(expected.dim()) if other != dim]
        own_errors, sizes = (tensor.sum(others) if others else tensor for tensor in (errors, squares))
        worst = max(worst, (own_errors / sizes.clamp(min=total / len(sizes))).max().item())
    return math.sqrt(whole), math.sqrt(worst)


def assert_close(actual, expected, tolerance):
    """Each tensor of `expected` is met by the one of the same name. NaN never passes."""
    __tracebackhide__ = True
    for name, tensor in expected.items():
        assert actual[name].shape == tensor.shape, f"{name} has shape {actual[name].shape}, not {tensor.shape}"
    errors = {name: relative_errors(actual[name], tensor) for name, tensor in expected.items()}
    wrong = ", ".join(
        f"{name} {whole:.2e} (worst row {worst:.2e})"
        for name, (whole, worst) in errors.items()
        if not (whole <= tolerance and worst <= WORST_ROW * tolerance)
    )
    assert not wrong, f"relative errors above {tolerance}, or {WORST_ROW} times that in a row: {wrong}"


def assert_identical(actual, expected):
    __tracebackhide__ = True
    different = [name for name, tensor in expected.items() if not torch.equal(actual[name], tensor)]
    assert not different, f"not the same bit for bit: {different}"


def assert_finite(result):
    __tracebackhide__ = True
    wrong = [name for name, tensor in result.items() if not tensor.isfinite().all()]
    assert not wrong, f"NaN or Inf in {wrong}"


@contextlib.contextmanager
def cudnn_tf32(allowed):
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def pooled(results):
    if len(results) == 1:
        return results[0]
    return {name: torch.stack([result[name] for result in results]) for name in results[0]}


def in_pieces(function, cell, steps):
    """`function`, called on consecutive pieces of the sequence (`steps` as in torch.split) with the state handed on."""

    def chained(h0=None, lengths=None, reverse=False, **arguments):
        timed = [name for name in [*cell.per_step, "reset"] if name in arguments]
        pieces, start = [], 0
        for tensors in zip(*(arguments[name].split(steps) for name in timed), strict=True):
            left = None if lengths is None else (lengths - start).clamp(0, len(tensors[0]))
            pieces.append(dict(zip(timed, tensors, strict=True), lengths=left))
            start += len(tensors[0])
        outputs, order = [], -1 if reverse else 1
        for piece in pieces[::order]:
            y, h0 = function(**arguments | piece, h0=h0, reverse=reverse)
            outputs.append(y)
        return torch.cat(outputs[::order]), h0

    return chained


@dataclass(frozen=True)
class Case:
    """One way to run a cell. A complex cell takes the complex type that matches `dtype`."""

    cell: Cell
    algorithm: str
    device: str
    dtype: torch.dtype
    tf32: bool = False

    def __str__(self):
        return f"{self.cell.name}-{self.algorithm}-{self.device}-{TF32 if self.tf32 else TYPE_NAMES[self.dtype]}"

    def by_name(self, function):
        """`function`, which has the signature of the op, as one that takes the arguments of a problem."""
        return classic.by_name(self.cell.op, function) if self.cell.is_classic else function

    @property
    def op(self):
        return functools.partial(self.by_name(getattr(torch.ops.elman, self.cell.op)), algorithm=self.algorithm)

    @property
    def loop(self):
        return self.by_name(getattr(reference, self.cell.op))

    @property
    def tolerance(self):
        return TF32_TOLERANCE if self.tf32 else TOLERANCE[self.dtype]

    @property
    def incoming(self):
        """The incoming gradients, which have the shapes and types of the outputs."""
        grad_y = Argument("grad_y", self.cell.output, complex=self.cell.is_complex)
        return grad_y, replace(self.cell.state, name="grad_h_n", precise=True)

    def draw(self, sizes=DEFAULT_SIZES, mode="state", *, slow=False, seed=0, device="cpu"):
        """A random problem. `mode` is "plain", or words among: state, lengths, reset, masks (both), reverse."""
        generator = torch.Generator(device).manual_seed(seed)
        words = set(mode.replace("masks", "lengths_reset").split("_"))
        assert words <= {"plain", "state", "lengths", "reset", "reverse"}, f"unknown mode {mode}"
        arguments = [*self.cell.inputs, *self.incoming, *([self.cell.state] if "state" in words else [])]
        problem = {argument.name: draw(argument, sizes, self.dtype, generator, slow) for argument in arguments}
        random = functools.partial(torch.rand, generator=generator, device=device)
        if "lengths" in words:
            problem["lengths"] = (sizes.T * (0.5 + random(sizes.B) / 2)).long()
            problem["lengths"][1::7] = sizes.T
            problem["lengths"][3::7] = 0
        if "reset" in words:
            problem["reset"] = random(sizes.T, sizes.B) < 2 / (sizes.T + 4)
        return problem | self.cell.options | ({"reverse": True} if "reverse" in words else {})

    def place(self, problem):
        return map_tensors(lambda tensor: tensor.to(self.device), problem)

    def run(self, problem, wanted=None):
        """Our result, with its types and devices checked."""
        problem = self.place(problem)
        with cudnn_tf32(self.tf32):
            result = differentiate(self.op, problem, wanted)
        for name, argument in zip(INCOMING, self.incoming, strict=True):
            assert result[name].dtype == stored_type(argument, self.dtype), f"{name} is {result[name].dtype}"
            assert result[name].device == problem[self.cell.inputs[0].name].device
        return result

    def expect(self, problem, oracle=None):
        """The float64 result on the same rounded inputs, computed where the problem lies."""
        return differentiate(oracle or self.loop, in_float64(problem))

    def check(self, problem, oracle=None):
        __tracebackhide__ = True
        assert_close(self.run(problem), self.expect(problem, oracle), self.tolerance)

    def check_random(self, sizes=DEFAULT_SIZES, mode="state", **drawing):
        """Checks random problems against the loop.

        The relative error of a handful of 16-bit sums is a matter of luck, since they can all happen to cancel. Where a
        result is that small, its error is taken over several problems at once.
        """
        __tracebackhide__ = True
        counts = [math.prod(sizes.of(argument.shape)) for argument in (*self.cell.inputs, *self.incoming)]
        if self.cell.family is MATRIX_STATE:
            counts.append(sizes.T * sizes.B)  # the gradient of a query is one such sum times a key
        draws = math.ceil(16 / min(filter(None, counts), default=16)) if self.tolerance > 1e-3 else 1
        problems = [self.draw(sizes, mode, seed=seed, **drawing) for seed in range(draws)]
        actual, expected = pooled([self.run(one) for one in problems]), pooled([self.expect(one) for one in problems])
        assert_close(actual, expected, self.tolerance)

    def check_long(self, problem):
        """For lengths at which the loop takes too long: the oracle is our simplest kernel, in float64, on pieces.

        Other tests hold that kernel to the loop, and the hand-over between pieces to one call.
        """
        __tracebackhide__ = True
        simple = replace(self, algorithm=self.cell.family.simple)
        self.check(problem, in_pieces(simple.op, self.cell, max(250, len(problem["grad_y"]) // 64)))


def each_case(cells, types=(FP32, BF16), *, devices=("cpu", "cuda"), algorithms="kernels", **others):
    """Parametrizes a test over `case`, and over the product of the lists in `others`.

    `algorithms` is "auto", "fast", "all" (every valid name on every device) or "kernels" (each distinct kernel once).
    """

    def names(family, device):
        named = [family.simple, family.fast]
        distinct = named if device == "cuda" or family is not SCAN else ["auto"]
        return {"auto": ["auto"], "fast": [family.fast], "all": ["auto", *named], "kernels": distinct}[algorithms]

    def runs(case):
        if case.tf32:
            return case.device == "cuda" and case.cell.is_classic
        if case.dtype.itemsize == 2:
            return not case.cell.is_complex
        return (case.algorithm, case.device, case.dtype) != ("persistent", "cuda", FP64)

    cases = [
        Case(cell, algorithm, device, FP32 if dtype == TF32 else dtype, dtype == TF32)
        for cell in cells
        for device in devices
        for algorithm in names(cell.family, device)
        for dtype in types
    ]
    parameters = [
        pytest.param(case, id=str(case), marks=GPU_MARKS if case.device == "cuda" else [])
        for case in filter(runs, cases)
    ]

    def decorate(test):
        test = pytest.mark.parametrize("case", parameters)(test)
        for name, values in others.items():
            test = pytest.mark.parametrize(name, values, ids=lambda value: getattr(value, "__name__", str(value)))(test)
        return test

    return decorate


each_gpu_case = functools.partial(each_case, devices=["cuda"])


def within_limits(case, sizes):
    """In float32, the backward pass of a wide LSTM is not persistent. "auto" still takes that forward."""
    too_wide = case.cell.op == "lstm" and case.device == "cuda" and case.dtype == FP32 and sizes.H > 768
    return replace(case, algorithm="auto") if too_wide else case


def gpu_is_smaller_than_an_h100():
    """So is each that ELMAN_GPU imitates."""
    return bool(os.environ.get("ELMAN_GPU")) or torch.cuda.get_device_properties().multi_processor_count < 132


def busy_sizes(case):
    """A smaller GPU has no room for the backward pass of a wide sLSTM in float32."""
    tight = case.cell.op.startswith("slstm") and case.device == "cuda" and gpu_is_smaller_than_an_h100()
    return case.cell.family.busy._replace(H=248) if tight else case.cell.family.busy


def skip_unless_weights_fit(case, sizes):
    """Wide persistent layers need as many multiprocessors as an H100 has."""
    width = sizes.H * math.sqrt(classic.OPS.get(case.cell.op, 1))  # of a square matrix as large as the cell's
    wide = case.algorithm == "persistent" and case.device == "cuda" and width * case.dtype.itemsize > 2048
    if wide and gpu_is_smaller_than_an_h100():
        pytest.skip("this GPU may not hold W_h on chip")
