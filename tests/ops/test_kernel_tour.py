"""A short tour of every GPU kernel, with masks and odd sizes, for compute-sanitizer. The oracles run on the CPU."""

import pytest

from .cells import (
    CLASSIC,
    COMPLEX_SCAN,
    E61,
    E61_RECURRENCE,
    E63,
    E63_RECURRENCE,
    E63M,
    E63M_RECURRENCE,
    GRU,
    LSTM,
    LSTM_BOTH_WAYS,
    PRECISE_DECAY_SCAN,
    RECURRENCES,
    S5,
    S5_TIMED,
    SCAN,
    Sizes,
)
from .harness import ALL_TYPES, BF16, FP16, FP32, FP64, TF32, each_gpu_case, skip_unless_weights_fit, within_limits

pytestmark = pytest.mark.sanitize

SCANS = [cell for cell in RECURRENCES if cell.family is SCAN]
ODD = Sizes(T=35, B=3, I=19, H=37, N=19)


@each_gpu_case([*SCANS, S5, S5_TIMED])
def test_scan(case):
    case.check(case.draw(ODD, "state_masks_reverse"))


@each_gpu_case([E61], ALL_TYPES)
def test_scan_with_fused_bias_and_aligned_rows(case):
    case.check(case.draw(Sizes(T=19, B=2), "plain"))


@each_gpu_case([PRECISE_DECAY_SCAN.changing("a_H", ["a"], shape="H")], [BF16])
def test_scan_with_broadcast_decay(case):
    case.check(case.draw(ODD, "state_masks"))


@each_gpu_case([E61, COMPLEX_SCAN], algorithms="auto", hidden=[33, 290])
def test_scan_in_two_launches(case, hidden):
    case.check_long(case.draw(Sizes(T=4099, B=1, I=8, H=hidden), "state_masks", slow=True))


@each_gpu_case([E61_RECURRENCE], [BF16], algorithms="auto")
def test_scan_that_looks_back_for_several_rounds(case):
    """With no projection: at this shape, racecheck reports hazards inside cuBLAS's own kernels."""
    case.check_long(case.draw(Sizes(T=2100, B=2, H=1000), "state_masks", slow=True))


@each_gpu_case([E63], ALL_TYPES)
def test_e63(case):
    case.check(case.draw(ODD._replace(T=9), "state_masks_reverse"))


@each_gpu_case(
    [E63_RECURRENCE],
    [BF16],
    algorithms="auto",
    sizes=[
        *(Sizes(T=4, B=9, H=H) for H in (19, 67, 256, 500, 701, 1024, 1530, 2048)),
        Sizes(T=4, B=2, H=2100),
        Sizes(T=4, B=2, H=3100),
        Sizes(T=4, B=150, H=500),
        Sizes(T=4, B=75, H=1000),
        Sizes(T=4, B=75, H=1030),
        Sizes(T=4, B=31, H=2048),
        Sizes(T=4, B=45, H=2048),
        Sizes(T=2, B=90, H=2048),  # with twice the rows, racecheck reports a race inside cuBLAS 13's own kernel
        Sizes(T=4, B=19, H=2100),
    ],
)
def test_e63_widths(case, sizes):
    skip_unless_weights_fit(case, sizes)
    case.check(case.draw(sizes, "state_masks"))


@each_gpu_case([E63_RECURRENCE], [FP32], algorithms="auto", hidden=[250, 1021])
def test_e63_widths_in_float32(case, hidden):
    sizes = Sizes(T=4, B=9, H=hidden)
    skip_unless_weights_fit(case, sizes)
    case.check(case.draw(sizes, "state_masks"))


@each_gpu_case(CLASSIC)
def test_classic_cell(case):
    case.check(case.draw(ODD._replace(T=5), "state_masks_reverse"))


# A cluster, and the exchange through L2.
@each_gpu_case(
    [LSTM_BOTH_WAYS, GRU],
    [BF16, TF32],
    algorithms="fast",
    sizes=[Sizes(T=4, B=9, H=131), Sizes(T=4, B=9, H=650)],
)
def test_classic_widths(case, sizes):
    case = within_limits(case, sizes)
    skip_unless_weights_fit(case, sizes)
    case.check(case.draw(sizes, "state_masks"))


@each_gpu_case([LSTM, GRU], [BF16, TF32], algorithms="fast")
def test_a_cluster_whose_tiles_take_turns(case):
    """With two directions, racecheck reports a race inside cuBLAS 13's own kernel, as it does for many longer sums."""
    case.check(case.draw(Sizes(T=3, B=300, H=256), "state_masks"))


@each_gpu_case([LSTM], [FP32], algorithms="fast")
def test_lstm_across_blocks_in_float32(case):
    case.check(case.draw(Sizes(T=4, B=9, H=131), "state_masks"))


@each_gpu_case([E61, E63, E63M, LSTM], algorithms="auto", batch=[1, 5])
def test_one_step(case, batch):
    case.check(case.draw(Sizes(T=1, B=batch, I=48, H=32, N=19), "state_reset"))


@each_gpu_case([E63M], [FP64, FP16])
def test_e63m(case):
    case.check(case.draw(ODD._replace(T=9), "state_masks_reverse"))


@each_gpu_case([E63M_RECURRENCE], [FP32, BF16], algorithms="auto", slots=[19, 64, 100, 131])
def test_e63m_slots(case, slots):
    case.check(case.draw(ODD._replace(T=67, B=2, N=slots), "state_masks"))


@each_gpu_case([E63M_RECURRENCE], [BF16], algorithms="auto")
def test_e63m_direct_products(case):
    case.check(case.draw(Sizes(T=67, B=2, H=392, N=72), "state_masks_reverse"))
