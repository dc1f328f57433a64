"""What is particular to the sLSTM: it equals the paper's equations, its gates cannot overflow, and heads stay apart."""

from dataclasses import replace

import pytest
import torch

from .cells import SLSTM_HEADS, SLSTM_RECURRENCE, Sizes, with_heads
from .harness import ALL_TYPES, FP32, FP64, assert_close, each_case, skip_unless_weights_fit


def as_in_the_paper(write, forget, value, output, R):
    """Equations 8 to 14 of arXiv 2405.04517, which have no stabiliser."""
    matrices = [torch.block_diag(*gate.split(R.shape[1])) for gate in R.chunk(4)]
    h = c = n = torch.zeros_like(value[0])
    outputs = []
    for inputs in zip(write, forget, value, output, strict=True):
        i, f, z, o = (one + h @ matrix.T for one, matrix in zip(inputs, matrices, strict=True))
        c = f.sigmoid() * c + i.exp() * z.tanh()
        n = f.sigmoid() * n + i.exp()
        h = o.sigmoid() * c / n
        outputs.append(h)
    return torch.stack(outputs), torch.stack([h, c / n, torch.ones_like(n), n.log()], 1)


@each_case([SLSTM_RECURRENCE, with_heads(SLSTM_RECURRENCE, 4)], ALL_TYPES)
def test_equals_the_papers_equations(case):
    case.check(case.draw(mode="plain"), as_in_the_paper)


@each_case([SLSTM_RECURRENCE], [FP32, FP64], shift=[-256, 256])
def test_a_shift_of_every_input_gate_changes_only_the_stabiliser(case, shift):
    problem = case.draw(mode="plain")
    expected = case.expect(problem)
    expected["h_n"][:, 3] += shift
    assert_close(case.run(problem | {"write": problem["write"] + shift}), expected, case.tolerance)


@each_case([SLSTM_HEADS])
def test_a_nan_stays_in_its_head(case):
    problem = case.draw(mode="plain")
    problem["b_z"][12] = torch.nan
    spoiled = case.run(problem)["y"][-1].isnan().all(0).cpu()
    assert spoiled.tolist() == [10 <= unit < 20 for unit in range(40)]


@pytest.mark.parametrize(("heads", "units"), [(12, 64), (3, 72), (2, 100), (4, 128), (2, 520)])
@each_case([SLSTM_RECURRENCE], algorithms="fast", devices=["cuda"])
def test_heads_on_every_kernel(case, heads, units):
    sizes = Sizes(T=12, B=11, H=heads * units)
    skip_unless_weights_fit(case, sizes)
    replace(case, cell=with_heads(case.cell, heads)).check_random(sizes, "state_masks_reverse")


@each_case([SLSTM_RECURRENCE], [FP32], algorithms="auto", columns=[0, 7, 80])
def test_refuses_heads_that_do_not_divide_the_width(case, columns):
    problem = case.draw()
    with pytest.raises(RuntimeError, match=rf"R must have shape \[160, 40\], but has \[160, {columns}\]"):
        case.run(problem | {"R": torch.zeros(160, columns)})
