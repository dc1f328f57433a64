"""Ops use the current stream and the inputs' device, never wait for the GPU, and can be captured in a graph."""

from dataclasses import replace

import pytest
import torch

from .cells import CELLS, DENSE, E61, E63, E63M, LAYERS, LSTM_BOTH_WAYS, REAL_SCAN, S5_TIMED, SCAN, Sizes
from .harness import BF16, assert_close, assert_identical, busy_sizes, differentiate, each_gpu_case, map_tensors

each_kernel = each_gpu_case([*LAYERS, S5_TIMED, REAL_SCAN])


def busy_problem(case, seed=0):
    return case.draw(busy_sizes(case), "state_masks", seed=seed, device="cuda")


def overwrite(buffers, problem):
    for name, buffer in buffers.items():
        buffer.copy_(problem[name])


@each_kernel
def test_side_stream(case):
    """The inputs arrive late on the side stream, so work on any other stream would read the old values."""
    problem, buffers = busy_problem(case), busy_problem(case, seed=1)
    expected = case.run(problem)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10_000_000)
        overwrite(buffers, problem)
        result = map_tensors(torch.clone, case.run(buffers))
    torch.cuda.synchronize()
    assert_identical(result, expected)


@each_kernel
def test_two_streams_at_once(case):
    problems = [busy_problem(case, seed) for seed in range(2)]
    expected = [case.run(problem) for problem in problems]
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for turn in range(6):
        with torch.cuda.stream(streams[turn % 2]):
            if turn < 2:
                torch.cuda._sleep(10_000_000)  # lets work queue up on both
            results.append(case.run(problems[turn % 2]))
    torch.cuda.synchronize()
    for turn, result in enumerate(results):
        assert_identical(result, expected[turn % 2])


@each_kernel
def test_graph_replays_on_new_inputs(case):
    buffers = busy_problem(case)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        case.run(buffers)  # cuBLAS sets itself up outside the capture
    with torch.cuda.graph(graph, stream=stream):
        result = case.run(buffers)
    for seed in (1, 2):
        problem = busy_problem(case, seed)
        overwrite(buffers, problem)
        graph.replay()
        assert_close(result, case.run(problem), case.tolerance)


@each_gpu_case([E61, E63, E63M, LSTM_BOTH_WAYS], [BF16], algorithms="auto", multiprocessors=[8, 32])
def test_auto_works_on_a_share_of_the_gpu(case, multiprocessors):
    context = torch.cuda.green_contexts.GreenContext.create(multiprocessors, 0)
    wide = {SCAN: Sizes(T=65536, B=1), DENSE: Sizes(T=9, B=32, H=1536 if case.cell is E63 else 256)}
    for sizes in (busy_sizes(case), wide.get(case.cell.family, Sizes())):
        problem = case.draw(sizes, "state_masks", device="cuda")
        expected = case.run(problem)
        torch.cuda.synchronize()
        with torch.cuda.stream(context.Stream()):
            result = case.run(problem)
            torch.cuda.current_stream().synchronize()
        assert_close(result, expected, case.tolerance)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@each_gpu_case(CELLS)
def test_no_op_waits_for_the_gpu(case):
    problem = case.place(case.draw(mode="state_masks"))
    cpu_lengths = problem["lengths"].cpu()
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [differentiate(case.op, problem | {"lengths": one}) for one in (problem["lengths"], cpu_lengths)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_identical(*results)


@each_kernel
def test_inputs_on_another_gpu_than_the_current(case):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    replace(case, device="cuda:1").check(case.draw(mode="state_masks"))
