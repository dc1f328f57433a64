"""Inputs, weights, masks and incoming gradients in any memory layout."""

import itertools

import torch

from .cells import ACROSS_BLOCKS, CELLS, CLASSIC, COMPLEX_SCAN, E63_RECURRENCE, E63M_RECURRENCE, S5, S5_TIMED, Sizes
from .harness import BF16, FP32, assert_close, each_case, each_gpu_case, map_tensors


def batch_first(tensor):
    return tensor.transpose(0, 1).contiguous().transpose(0, 1) if tensor.dim() > 1 else tensor


def transposed(tensor):
    backwards = list(reversed(range(tensor.dim())))
    return tensor.permute(backwards).contiguous().permute(backwards)


def sliced(tensor):
    return torch.stack([tensor, torch.zeros_like(tensor)], dim=-1)[..., 0]


def half_of_a_row(tensor):
    """As when a user's own projection is split in two."""
    return torch.cat([torch.zeros_like(tensor), tensor], dim=-1)[..., tensor.shape[-1] :]


def unaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def expanded(tensor):
    return tensor.narrow(max(0, tensor.dim() - 2), 0, 1).expand_as(tensor)


def conjugated(tensor):
    return tensor.conj().resolve_conj().conj()


LAYOUTS = [batch_first, transposed, sliced, half_of_a_row, unaligned, expanded]


def check_equals_dense(case, problem):
    dense = map_tensors(lambda t: torch.empty(t.shape, dtype=t.dtype, device=t.device).copy_(t), problem)
    assert_close(case.run(problem), case.run(dense), case.tolerance)


@each_case([*CELLS, S5_TIMED], layout=LAYOUTS)
def test_every_tensor_in_one_layout(case, layout):
    check_equals_dense(case, map_tensors(layout, case.place(case.draw(mode="state_masks"))))


@each_gpu_case([E63_RECURRENCE], algorithms="auto", layout=LAYOUTS, batch=[5, 1100])
def test_e63_across_blocks_in_any_layout(case, layout, batch):
    problem = case.draw(Sizes(B=batch, H=ACROSS_BLOCKS), "state_masks")
    check_equals_dense(case, map_tensors(layout, case.place(problem)))


@each_gpu_case(CLASSIC[:2], [BF16], algorithms="fast", layout=LAYOUTS, hidden=[ACROSS_BLOCKS, 520])
def test_classic_cell_across_blocks_in_any_layout(case, layout, hidden):
    check_equals_dense(case, map_tensors(layout, case.place(case.draw(Sizes(T=5, H=hidden), "state_masks"))))


@each_gpu_case([E63M_RECURRENCE], [BF16], algorithms="auto", layout=LAYOUTS)
def test_layout_decides_between_direct_and_copied_products(case, layout):
    check_equals_dense(case, map_tensors(layout, case.place(case.draw(Sizes(T=70, N=32), "state_masks"))))


@each_case(CELLS)
def test_each_tensor_in_a_layout_of_its_own(case):
    problem = case.place(case.draw(mode="state_masks_reverse"))
    for first in range(0, len(LAYOUTS), 2):
        layouts = itertools.islice(itertools.cycle(LAYOUTS), first, None)
        check_equals_dense(case, map_tensors(lambda tensor, layouts=layouts: next(layouts)(tensor), problem))


@each_case(CELLS)
def test_gradient_of_a_sum(case):
    """Its strides are all 0."""
    problem = case.place(case.draw())
    ones = {name: problem[name].new_ones(()).expand_as(problem[name]) for name in ("grad_y", "grad_h_n")}
    check_equals_dense(case, problem | ones)


@each_case([COMPLEX_SCAN, S5], [FP32])
def test_lazily_conjugated_tensors(case):
    check_equals_dense(case, map_tensors(conjugated, case.place(case.draw())))


@each_case(CELLS)
def test_y_keeps_the_memory_order_of_the_input(case):
    """But that of a classic cell is time-major, as PyTorch's is."""
    problem = case.place(case.draw())
    assert case.run(problem)["y"].is_contiguous()
    problem |= {name: batch_first(problem[name]) for name in case.cell.per_step}
    y = case.run(problem)["y"]
    assert (y if case.cell.is_classic else y.transpose(0, 1)).is_contiguous()
    check_equals_dense(case, problem)
