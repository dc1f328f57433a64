"""Captures a `Step` as a graph: as TorchScript for any device, or with torch.export for one."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from elman._streaming.convert import Conversion, explaining
from elman._streaming.step import Step, Streaming
from elman._streaming.tensors import move, tensors_in
from elman._streaming.trial import Runner


def _inputs(conversion: Conversion, batch: int, steps: int) -> tuple[Tensor, Tensor]:
    x = conversion.original.random_input(batch, 1 if conversion.stepwise else steps)
    return x, torch.zeros(batch, conversion.step.state_size, dtype=torch.float32)


def traced(conversion: Conversion) -> Streaming:
    from torch.jit import _trace  # PyTorch 2.16 has the function in its own module only

    with explaining("torch.jit.trace refuses the model"), warnings.catch_warnings():
        # The tracer warns of each size that becomes a Python number. The proof tells whether any of them matters.
        warnings.simplefilter("ignore", _trace.TracerWarning)
        module = _trace.trace(conversion.step, _inputs(conversion, 3, 5), check_trace=False)
    _free_from_the_cpu(module.graph)
    return Streaming(module, conversion.step.state_size, conversion.stepwise)


def _free_from_the_cpu(graph: Any) -> None:
    """Replaces two kinds of constant.

    Each device becomes that of `x`. Each Python number, which a trace holds as a tensor, becomes a number again.
    Loading would move that tensor to the GPU, and then `x.size(1) - 1` would wait for it, which no CUDA graph can.
    """
    with torch.jit.optimized_execution(True):  # or else it inlines only the outermost calls
        torch._C._jit_pass_inline(graph)
    x = list(graph.inputs())[1]
    for node in graph.findAllNodes("prim::Constant"):
        constant = node.output()
        with graph.insert_point_guard(node):
            if constant.type().kind() == "DeviceObjType":
                constant.replaceAllUsesWith(graph.insert("prim::device", [x]))
            elif constant.type().kind() == "TensorType" and (number := _as_number(constant.toIValue())) is not None:
                constant.replaceAllUsesWith(graph.insert("prim::NumToTensor", [graph.insertConstant(number)]))
    torch._C._jit_pass_dce(graph)


def _as_number(value: Any) -> Any:
    """The number that a tensor constant stands for, or None. Only a scripted file's are not yet numbers in Python."""
    if not isinstance(value, Tensor):
        return value
    return value.item() if value.dim() == 0 and value.dtype in (torch.int64, torch.float64) else None


class _Substitutes(TorchFunctionMode):
    """Replaces some calls by ones that compute the same.

    torch.export would fix the length for pooling and for PyTorch's recurrent layers, and cannot trace the fused kernel
    that `nn.GRUCell` has on a GPU.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.max_pool1d:
            return functional.max_pool1d_with_indices(*args, **kwargs)[0]
        if func in (torch.lstm_cell, torch.gru_cell) and len(params := tensors_in(args[2:])) in (2, 4):
            op = getattr(torch.ops.elman, func.__name__.removesuffix("_cell"))
            _, *states = op(args[0][None], params, *(state[None] for state in tensors_in(args[1])))
            return states[0][0] if func is torch.gru_cell else (states[0][0], states[1][0])
        if func not in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            return func(*args, **kwargs)
        x, hx, params, _, layers, _, _, bidirectional, batch_first = args
        op, x = getattr(torch.ops.elman, func.__name__), x.transpose(0, 1) if batch_first else x
        y, *states = op(x, params, *tensors_in(hx), num_layers=layers, bidirectional=bidirectional)
        return y.transpose(0, 1) if batch_first else y, *states


class _Exportable(nn.Module):
    def __init__(self, step: Step, dtype: torch.dtype) -> None:
        super().__init__()
        self.step, self.dtype = step, dtype

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        is_narrow = self.dtype != torch.float32
        with torch.autocast(x.device.type, self.dtype) if is_narrow else contextlib.nullcontext(), _Substitutes():
            return self.step(x, state)


@contextlib.contextmanager
def exported(conversion: Conversion, device: torch.device, dtype: torch.dtype) -> Iterator[Any]:
    """The program, while the model is on `device`. A stepwise model's takes one step, and the runtime loops."""
    inputs = tuple(tensor.to(device) for tensor in _inputs(conversion, 4, 32))  # Inductor tunes for these sizes
    free = torch.export.Dim.DYNAMIC
    shapes = {0: free} if conversion.stepwise else {0: free, 1: free}, {0: free}
    move(conversion.step, device)
    try:
        with explaining("torch.export refuses the model, which a .pt may take"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=r"The tensor attributes .*_flat_weights")  # of nn.LSTM itself
            program = torch.export.export(_Exportable(conversion.step, dtype), inputs, dynamic_shapes=shapes)
        yield program
    finally:
        move(conversion.step, torch.device("cpu"))


def on_the_cpu(compiled: Runner, conversion: Conversion, device: torch.device) -> Runner:
    """The compiled program as the runtime calls it, with inputs and results on the CPU."""

    def step(*inputs: Tensor) -> tuple[Tensor, ...]:
        # Compiled code assumes the strides that it was traced with, even for an axis of length 1.
        results = compiled(*(tensor.to(device, copy=True, memory_format=torch.contiguous_format) for tensor in inputs))
        return tuple(tensor.cpu() for tensor in results)

    return Streaming(step, conversion.step.state_size, conversion.stepwise)
