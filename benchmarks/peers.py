"""Workloads of other libraries, each in the layout that it prefers. Those from PyPI are optional."""

import importlib
import io
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from benchmarks import ours
from benchmarks.records import Job, Workload
from elman import reference


def torch_rnn(kind: type[torch.nn.Module], job: Job) -> Workload:
    # cuDNN is at its fastest in float16.
    dtype = torch.float16 if job.dtype == torch.bfloat16 else job.dtype
    module = kind(*job.shape.of("IH"), device=job.device, dtype=dtype)
    return Workload(lambda x, **_: module(x)[0], {"x": job.randn("TBI", dtype), **dict(module.named_parameters())})


def gru_cell(job: Job) -> Workload:
    input_size, hidden_size = job.shape.of("IH")
    module = torch.nn.GRUCell(input_size, hidden_size, device=job.device, dtype=job.dtype)
    inputs = {"x": job.randn("BI"), "h0": job.randn("BH"), **dict(module.named_parameters())}
    return Workload(lambda x, h0, **_: module(x, h0), inputs)


BUILT_IN: dict[str, Callable[[Job], Workload]] = {
    "PyTorch loop": ours.op,
    "nn.RNN": partial(torch_rnn, torch.nn.RNN),
    "nn.GRU": partial(torch_rnn, torch.nn.GRU),
    "nn.LSTM": partial(torch_rnn, torch.nn.LSTM),
    "nn.GRUCell": gru_cell,
}


def accelerated_scan(module: ModuleType, job: Job) -> Workload:
    """A bare scan, with no gates, over [B, H, T]."""
    # Its backward reads a little past the end of a tensor. With all tensors carved from one large cached block, that
    # read stays inside this process's memory.
    torch.cuda.empty_cache()
    torch.empty(24 * job.dtype.itemsize, *job.shape.of("BHT"), dtype=torch.uint8, device=job.device)

    def oracle(a: Tensor, b: Tensor) -> Tensor:
        return reference.linear_scan(a.permute(2, 0, 1), b.permute(2, 0, 1))[0].permute(1, 2, 0)

    inputs = {"a": ours.decays(job.randn("BHT")), "b": job.randn("BHT")}
    return Workload(lambda a, b: module.scan(a, b), inputs, oracle, ["a", "b"], time_axis=2)


def hgrn(function: str, module: ModuleType, job: Job) -> Workload:
    """A bare scan, with no gates, over [B, T, H]. It takes the decay's logarithm."""

    def oracle(x: Tensor, g: Tensor) -> Tensor:
        return reference.linear_scan(g.exp().transpose(0, 1), x.transpose(0, 1))[0].transpose(0, 1)

    inputs = {"x": job.randn("BTH"), "g": logsigmoid(job.randn("BTH"))}
    return Workload(ours.only_y(getattr(module, function)), inputs, oracle, ["x", "g"], time_axis=1)


def s5_pytorch(module: ModuleType, job: Job) -> Workload:
    """A whole layer over [B, T, I]. Long steps give the short memory that the check needs."""
    layer = module.S5(*job.shape.of("IH"), dt_min=0.5, dt_max=1.0).to(job.device)

    def oracle(u: Tensor, Lambda: Tensor, B: Tensor, C: Tensor, D: Tensor, log_step: Tensor) -> Tensor:
        # It keeps B as pairs of reals, and does not double the real part of C h.
        y, _ = reference.s5(u.transpose(0, 1), Lambda, torch.view_as_complex(B), C / 2, D, log_step.exp())
        return y.transpose(0, 1)

    inputs = {"u": job.randn("BTI"), **dict(layer.seq.named_parameters())}
    return Workload(lambda u, **_: layer(u), inputs, oracle, ["u"], time_axis=1)


def flash_rnn_gpu_info(device_id: int) -> dict[str, int]:
    """What FlashRNN's fused backend asks about the GPU. Its own query does not compile with CUDA 13."""
    gpu: Any = torch.cuda.get_device_properties(device_id)
    return {
        "maxThreadsPerBlock": 1024,
        "regsPerMultiprocessor": gpu.regs_per_multiprocessor,
        "multiProcessorCount": gpu.multi_processor_count,
        "sharedMemPerBlockOptin": gpu.shared_memory_per_block_optin,
    }


def flash_rnn(backend: str, module: ModuleType, job: Job) -> Workload:
    """The sLSTM's recurrence over [B, T, gates, heads, D]."""
    B, T, D = job.shape.of("BTD")
    heads = job.shape.heads
    vars(sys.modules["flashrnn.flashrnn.flashrnn"])["get_gpu_info"] = flash_rnn_gpu_info
    bias = torch.zeros(4, heads, D, dtype=job.dtype, device=job.device)

    def oracle(Wx: Tensor, R: Tensor) -> Tensor:
        write, forget, value, output = Wx.flatten(3).transpose(0, 1).unbind(2)
        y, _ = reference.slstm_recurrence(write, forget, value, output, R.flatten(0, 2))
        return y.transpose(0, 1).unflatten(2, (heads, D))

    def run(Wx: Tensor, R: Tensor) -> Tensor:
        h: Tensor = module.flashrnn(Wx, R, bias, function="slstm", backend=backend)[0][0]
        return h

    inputs = {"Wx": job.randn("BTG").view(B, T, 4, heads, D), "R": ours.draw(job, "R", "GD").view(4, heads, D, D)}
    return Workload(run, inputs, oracle, ["Wx"], time_axis=1)


def onnx_rnn(kind: type[torch.nn.Module], module: ModuleType, job: Job) -> Workload:
    """PyTorch's layer, exported to ONNX's own operator. It only infers."""
    layer, x, file = kind(*job.shape.of("IH"), job.shape.layers), job.randn("TBI"), io.BytesIO()
    torch.onnx.export(layer, (x,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    options = module.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = module.InferenceSession(file.getvalue(), options)
    return Workload(
        lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0]),
        {"x": x},
        lambda x: layer(x)[0],
        trains=False,
    )


@dataclass(frozen=True)
class Package:
    """A peer from PyPI. Peers that share a module share a process."""

    distribution: str
    module: str
    workload: Callable[[ModuleType, Job], Workload]

    def build(self, job: Job) -> Workload:
        return self.workload(importlib.import_module(self.module), job)


# In the order in which they run. The last ones compile C++ extensions when first used, which takes longest.
OPTIONAL = {
    "ONNX Runtime GRU": Package("onnxruntime", "onnxruntime", partial(onnx_rnn, torch.nn.GRU)),
    "ONNX Runtime LSTM": Package("onnxruntime", "onnxruntime", partial(onnx_rnn, torch.nn.LSTM)),
    "s5-pytorch": Package("s5-pytorch", "s5", s5_pytorch),
    "accelerated-scan Triton": Package("accelerated-scan", "accelerated_scan.scalar", accelerated_scan),
    "accelerated-scan complex": Package("accelerated-scan", "accelerated_scan.complex", accelerated_scan),
    "FLA HGRN chunk": Package("fla-core", "fla.ops.hgrn", partial(hgrn, "chunk_hgrn")),
    "FLA HGRN recurrent": Package("fla-core", "fla.ops.hgrn", partial(hgrn, "fused_recurrent_hgrn")),
    "FlashRNN Triton": Package("flashrnn", "flashrnn", partial(flash_rnn, "triton_fused")),
    "FlashRNN fused": Package("flashrnn", "flashrnn", partial(flash_rnn, "cuda_fused")),
    "FlashRNN alternating": Package("flashrnn", "flashrnn", partial(flash_rnn, "cuda")),
    "accelerated-scan warp": Package("accelerated-scan", "accelerated_scan.warp", accelerated_scan),
}
