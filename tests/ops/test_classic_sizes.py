"""The LSTM, GRU and simple RNN at the sizes where their kernels change.

On the GPU, "persistent" is one block up to H = 64, a cluster up to about 512 in 16 bits and TF32, and otherwise blocks
that exchange through L2. Each works on tiles of 8 sequences, which take turns in large batches.
"""

import pytest
import torch

from .cells import CLASSIC, GRU, GRU_BOTH_WAYS, LSTM, LSTM_BOTH_WAYS, RNN_RELU, RNN_TANH, Sizes
from .harness import (
    BF16,
    FP16,
    FP32,
    FP64,
    TF32,
    arguments_of,
    assert_close,
    assert_identical,
    cudnn_tf32,
    each_case,
    each_gpu_case,
    gpu_is_smaller_than_an_h100,
    skip_unless_weights_fit,
    within_limits,
)

pytestmark = pytest.mark.usefixtures("poisoned_memory")

WIDTHS = [31, 32, 33, 64, 65, 128, 129, 200, 256, 257, 320, 392, 511, 512, 513, 650, 768, 1023, 1024]
ONE_OF_EACH_KERNEL = [64, 200, 650]


def check(case, sizes):
    """Training without masks and with them, and inference, which saves nothing for backward."""
    case = within_limits(case, sizes)
    skip_unless_weights_fit(case, sizes)
    case.check_random(sizes, "plain", device=case.device)
    problem = case.draw(sizes, "state_masks_reverse", device=case.device)
    expected = case.expect(problem)
    assert_close(case.run(problem), expected, case.tolerance)
    with cudnn_tf32(case.tf32):
        y, h_n = case.op(**arguments_of(problem))
    assert_close({"y": y, "h_n": h_n}, {name: expected[name] for name in ("y", "h_n")}, case.tolerance)


@each_gpu_case([LSTM, GRU], [BF16, TF32, FP32], algorithms="fast", hidden=WIDTHS)
def test_widths(case, hidden):
    check(case, Sizes(T=7, B=9, H=hidden))


@each_gpu_case([RNN_TANH, RNN_RELU], [BF16, TF32, FP32], algorithms="fast", hidden=[64, 65, 256, 391, 512, 650, 1024])
def test_widths_of_the_simple_rnn(case, hidden):
    check(case, Sizes(T=7, B=9, H=hidden))


@each_gpu_case(CLASSIC, [FP16], algorithms="fast", hidden=ONE_OF_EACH_KERNEL)
def test_float16(case, hidden):
    check(case, Sizes(T=7, B=9, H=hidden))


@each_gpu_case([LSTM_BOTH_WAYS, GRU], [BF16, FP32], algorithms="auto", hidden=[1025, 1100, 1536, 1540])
def test_auto_runs_wider_layers(case, hidden):
    check(case, Sizes(T=5, B=9, H=hidden))


@each_gpu_case([LSTM], [FP32], algorithms="fast")
def test_persistent_says_that_it_cannot_run_a_backward_pass(case):
    which = "" if gpu_is_smaller_than_an_h100() else "backward"  # there, the forward pass may be refused already
    with pytest.raises(RuntimeError, match=rf"persistent.*too little room.*{which}.*1024"):
        case.run(case.draw(Sizes(T=2, B=2, H=1024)))


@each_gpu_case(
    [LSTM_BOTH_WAYS, GRU], [BF16], algorithms="fast", batch=[1, 8, 17, 130, 1100], hidden=[64, 128, 256, 392, 512, 768]
)
def test_tiles_and_waves(case, batch, hidden):
    check(case, Sizes(T=5, B=batch, H=hidden))


@each_gpu_case([LSTM, GRU_BOTH_WAYS], [TF32, FP32], algorithms="fast", batch=[1, 70, 1100], hidden=ONE_OF_EACH_KERNEL)
def test_tiles_and_waves_in_float32(case, batch, hidden):
    check(case, Sizes(T=5, B=batch, H=hidden))


@each_gpu_case(
    [LSTM_BOTH_WAYS, GRU],
    [BF16, TF32],
    algorithms="fast",
    sizes=[Sizes(T=67, B=B, H=H) for B, H in [(20, 128), (331, 255), (83, 512), (83, 1024)]],
)
def test_many_exchanges_are_right_and_repeat(case, sizes):
    case = within_limits(case, sizes)
    skip_unless_weights_fit(case, sizes)
    problem = case.draw(sizes, "state_masks", device="cuda")
    first = case.run(problem)
    assert_close(first, case.expect(problem), case.tolerance)
    for _ in range(3):
        assert_identical(case.run(problem), first)


@each_gpu_case([LSTM], [BF16], algorithms="fast", steps=[1, 2, 3], hidden=ONE_OF_EACH_KERNEL)
def test_fewer_steps_than_a_pipeline_holds(case, steps, hidden):
    check(case, Sizes(T=steps, B=9, H=hidden))


@each_case([LSTM], [FP32], algorithms="fast")
def test_more_steps_than_a_grid_dimension_holds(case):
    case.check_long(case.draw(Sizes(T=65537, B=1, I=3, H=8)))


@each_case([LSTM_BOTH_WAYS, GRU, RNN_RELU], [FP64, FP32], devices=["cpu"], algorithms="fast", hidden=[13, 64])
def test_a_thin_input_that_each_step_projects(case, hidden):
    check(case, Sizes(T=21, B=37, I=5, H=hidden))


@each_case(
    [LSTM_BOTH_WAYS, GRU, RNN_RELU],
    [FP64, FP32, BF16],
    devices=["cpu"],
    algorithms="fast",
    sizes=[Sizes(T=40, B=1, H=256), Sizes(T=9, B=3, H=203), Sizes(T=9, B=19, H=129)],
)
def test_threads_share_the_sequences_or_the_matrix(case, sizes):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        check(case, sizes)
    finally:
        torch.set_num_threads(threads)
