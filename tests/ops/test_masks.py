"""Padding and resets: a masked batch equals separate runs of its documents, and nothing leaks between them."""

import itertools
import math

import pytest
import torch

from .cells import ACROSS_BLOCKS, CELLS, E63, E63_RECURRENCE, E63M, E63M_RECURRENCE, GRU, LSTM, S5_TIMED, Sizes
from .harness import BF16, FP16, FP32, FP64, assert_close, assert_identical, differentiate, each_case, each_gpu_case

pytestmark = pytest.mark.usefixtures("poisoned_memory")

MASKED = [*CELLS, S5_TIMED]
DIRECTIONS = ["forward", "reverse"]


def separately(case):
    """An oracle that knows no masks and no direction: it gives the loop one document at a time."""

    def run(h0, lengths=None, reset=None, reverse=False, **arguments):
        T, B = arguments[case.cell.per_step[0]].shape[:2]
        flip = (lambda tensor: tensor.flip(0)) if reverse else (lambda tensor: tensor)
        columns, states = [], []
        for b in range(B):
            length = T if lengths is None else int(lengths[b])
            cuts = [t for t in range(length) if reset is not None and reset[t, b]]
            # A cut at step 0 leaves an empty document before it, which takes h0 or gives h_n.
            documents = list(itertools.pairwise([0, *cuts, length]))
            outputs, h = [], h0[b : b + 1]
            for start, end in reversed(documents) if reverse else documents:
                steps = {name: flip(arguments[name][start:end, b : b + 1]) for name in case.cell.per_step}
                y, h = case.loop(**arguments | steps, h0=None if outputs else h)
                outputs.append(y)
            y = flip(torch.cat(outputs))
            columns.append(torch.cat([y, y.new_zeros(T - length, *y.shape[1:])]))
            states.append(h)
        return torch.cat(columns, dim=1), torch.cat(states)

    return run


def poison(problem, names, where):
    return problem | {name: problem[name].masked_fill(where[..., None], math.nan) for name in names}


def marks(sizes, *steps_of_each_sequence):
    reset = torch.zeros(sizes.T, sizes.B, dtype=torch.bool)
    for b, steps in enumerate(steps_of_each_sequence):
        reset[steps, b] = True
    return reset


def check_nan_padding(case, direction, sizes):
    lengths = torch.tensor([7, 0, 19, 1, 16])
    padding = torch.arange(sizes.T)[:, None] >= lengths
    problem = case.draw(sizes) | {"lengths": lengths, "reverse": direction == "reverse"}
    # Resets in the padding count for nothing.
    problem = poison(problem, [*case.cell.per_step, "grad_y"], padding) | {"reset": padding}

    result = case.run(problem)
    assert_close(result, case.expect(problem, separately(case)), case.tolerance)
    for name in ["y", *(f"grad_{name}" for name in case.cell.per_step)]:
        assert not result[name].cpu()[padding].any(), f"{name} is not 0 in the padding"
    assert torch.equal(result["h_n"][1].cpu(), problem["h0"][1])


@each_case(MASKED, direction=DIRECTIONS)
def test_nan_padding_equals_separate_runs(case, direction):
    check_nan_padding(case, direction, Sizes(T=19))


@each_case(MASKED, direction=DIRECTIONS)
def test_resets_equal_separate_runs(case, direction):
    sizes = Sizes(T=19, B=3)
    problem = case.draw(sizes) | {"reset": marks(sizes, [0, 16], [5, 6, 18], []), "reverse": direction == "reverse"}
    case.check(problem, separately(case))


@each_case(CELLS, [FP64], devices=["cpu"], direction=DIRECTIONS)
def test_loop_agrees_with_separate_runs_of_itself(case, direction):
    problem = case.draw(Sizes(T=6, I=3, H=4, N=2), "state_masks") | {"reverse": direction == "reverse"}
    assert_close(case.expect(problem), case.expect(problem, separately(case)), case.tolerance)


def check_nan_between_resets(case, direction, sizes):
    """The middle one of three documents is NaN, and so is its incoming gradient. Cuts lie in and between chunks."""
    starts, ends = torch.tensor([5, 16, 60]), torch.tensor([11, 64, 70])
    steps = torch.arange(sizes.T)[:, None]
    middle = (starts <= steps) & (steps < ends)
    problem = case.draw(sizes) | {"reset": (steps == starts) | (steps == ends), "reverse": direction == "reverse"}

    def outside(result):
        kept = {name: result[name].cpu()[~middle] for name in ["y", *(f"grad_{n}" for n in case.cell.per_step)]}
        return kept | {name: result[name] for name in ("h_n", "grad_h0")}

    poisoned = poison(problem, [*case.cell.per_step, "grad_y"], middle)
    assert_close(outside(case.run(poisoned)), outside(case.run(problem)), case.tolerance)


@each_case(MASKED, direction=DIRECTIONS)
def test_no_nan_crosses_a_reset(case, direction):
    check_nan_between_resets(case, direction, Sizes(T=80, B=3))


@each_gpu_case([E63M, E63M_RECURRENCE], [BF16, FP16], algorithms="auto", direction=DIRECTIONS)
def test_direct_products_keep_nan_out(case, direction):
    check_nan_padding(case, direction, Sizes(T=19, N=32))
    check_nan_between_resets(case, direction, Sizes(T=80, B=3, N=32))


@each_gpu_case([E63, E63_RECURRENCE], algorithms="auto", direction=DIRECTIONS)
def test_e63_across_blocks_keeps_nan_out(case, direction):
    check_nan_padding(case, direction, Sizes(T=19, H=ACROSS_BLOCKS))
    check_nan_between_resets(case, direction, Sizes(T=80, B=3, H=ACROSS_BLOCKS))


@each_gpu_case([LSTM, GRU], algorithms="fast", direction=DIRECTIONS, hidden=[ACROSS_BLOCKS, 504])
def test_classic_cell_across_blocks_keeps_nan_out(case, direction, hidden):
    check_nan_padding(case, direction, Sizes(T=19, H=hidden))
    check_nan_between_resets(case, direction, Sizes(T=80, B=3, H=hidden))


@each_case(CELLS)
def test_reset_at_the_first_step_discards_h0(case):
    sizes = Sizes(T=3)
    problem = case.draw(sizes) | {"reset": marks(sizes, *[[0]] * sizes.B)}
    result = case.run(problem | {"h0": torch.full_like(problem["h0"], math.nan)})
    assert not result["grad_h0"].any()
    assert_close(result, case.expect(problem), case.tolerance)


@each_case(CELLS)
@pytest.mark.parametrize("sizes", [Sizes(B=9), Sizes(B=9, I=96, H=64, N=32), Sizes(B=9, H=ACROSS_BLOCKS)], ids=str)
def test_nan_stays_in_its_own_sequence(case, sizes):
    second = (torch.arange(sizes.B) == 1).expand(sizes.T, -1)
    problem = case.draw(sizes)
    clean, poisoned = case.run(problem), case.run(poison(problem, case.cell.per_step, second))
    assert poisoned["y"][:, 1].isnan().all()
    for name in ["y", *(f"grad_{name}" for name in case.cell.per_step)]:
        assert torch.equal(poisoned[name].cpu()[~second], clean[name].cpu()[~second]), name


@each_gpu_case(CELLS, [FP32, BF16], algorithms="auto")
def test_cpu_lengths_go_with_cuda_inputs(case):
    problem = case.draw(mode="state_masks")
    mixed = case.place(problem) | {"lengths": problem["lengths"]}
    assert_identical(differentiate(case.op, mixed), case.run(problem))


@each_gpu_case(CELLS, direction=DIRECTIONS)
def test_gpu_lengths_are_clamped(case, direction):
    sizes = Sizes()
    problem = case.draw(sizes) | {"reverse": direction == "reverse"}
    lengths = torch.tensor([-1, sizes.T + 1, 2**32 + 3, -(2**40), 4])
    assert_identical(
        case.run(problem | {"lengths": lengths}), case.run(problem | {"lengths": lengths.clamp(0, sizes.T)})
    )
