"""Empty, odd and long inputs, and sizes on either side of each edge in the kernels' geometry."""

import pytest
import torch

from .cells import (
    CELLS,
    E61,
    E61_RECURRENCE,
    E63,
    E63_RECURRENCE,
    E63M_RECURRENCE,
    LAYERS,
    PRECISE_DECAY_SCAN,
    RECURRENCES,
    S5,
    S5_TIMED,
    SCAN,
    Sizes,
)
from .harness import (
    ALL_TYPES,
    BF16,
    FP16,
    FP32,
    FP64,
    arguments_of,
    assert_close,
    assert_identical,
    each_case,
    each_gpu_case,
    map_tensors,
    skip_unless_weights_fit,
)

pytestmark = pytest.mark.usefixtures("poisoned_memory")

SCANS = [cell for cell in RECURRENCES if cell.family is SCAN]
MODES = ("state", "state_masks_reverse")


def check_both_ways(case, sizes, **drawing):
    for mode in MODES:
        case.check_random(sizes, mode, **drawing)


@each_case(CELLS, sizes=[Sizes(T=0), Sizes(T=3, B=0), Sizes(T=3, H=0), Sizes(T=3, I=0, N=0)])
def test_empty(case, sizes):
    check_both_ways(case, sizes)


@each_case(CELLS, sizes=[Sizes(T=1, B=1), Sizes(T=3, I=1, H=1, N=1), Sizes(T=4, B=9, I=3, H=7, N=5), Sizes(T=5, H=130)])
def test_odd(case, sizes):
    check_both_ways(case, sizes)


# Few rows of whole packs take the GEMV, and one step the kernels that generation uses.
FEW_ROWS = [
    Sizes(T=1, B=1, I=48, H=32),
    Sizes(T=1, B=4, I=2064, H=272),
    Sizes(T=1, B=15, I=16, H=48),
    Sizes(T=3, B=1, I=32),
]


@each_case(LAYERS, ALL_TYPES, algorithms="auto", sizes=FEW_ROWS)
def test_few_rows(case, sizes):
    for mode in ("plain", "state", "state_reset", "state_masks_reverse"):
        case.check_random(sizes, mode)


@each_case([E61, E63], algorithms="auto")
def test_few_rows_at_any_alignment(case):
    problem = case.place(case.draw(Sizes(T=1, B=3, I=32, H=16)))
    shifted = map_tensors(lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape), problem)
    case.check(shifted)


@each_case(RECURRENCES, steps=[15, 16, 17, 63, 64, 65])
def test_around_a_chunk(case, steps):
    check_both_ways(case, Sizes(T=steps))


@each_case(RECURRENCES, [BF16, FP32])
def test_more_sequences_than_a_grid_dimension_holds(case):
    case.check_random(Sizes(T=2, B=70000, H=4, N=4), "state_masks", device=case.device)


@each_case(LAYERS, [FP32], algorithms="auto")
def test_layer_of_very_many_sequences(case):
    case.check_random(Sizes(T=2, B=70000, I=3, H=2, N=2), "masks", device=case.device)


@each_case(SCANS, [FP64], devices=["cpu"])
def test_scan_of_several_hundred_steps(case):
    check_both_ways(case, Sizes(T=257, B=2, H=33), slow=True)


@each_gpu_case(
    SCANS, sizes=[Sizes(T=255, B=2, H=31), Sizes(T=256, H=32), Sizes(T=257, B=2, H=33), Sizes(T=513, B=9, H=264)]
)
def test_scan_around_a_block(case, sizes):
    for mode in MODES:
        case.check_long(case.draw(sizes, mode, slow=True))


@each_case([*SCANS, S5, S5_TIMED], [FP64, FP32, BF16], sizes=[Sizes(T=4099, B=2, I=24, H=33)])
def test_long_thin_scan_remembers_across_blocks(case, sizes):
    for mode in ("state", "state_masks", "state_masks_reverse"):
        case.check_long(case.draw(sizes, mode, slow=True))


@each_gpu_case([*SCANS, PRECISE_DECAY_SCAN], [FP32, BF16], sizes=[Sizes(T=2049, B=5, H=70), Sizes(T=9001, B=2, H=264)])
def test_scan_whose_blocks_take_turns(case, sizes):
    for mode in ("state", "state_masks", "state_masks_reverse"):
        problem = case.draw(sizes, mode, slow=True, device="cuda")
        case.check_long(problem)
    assert_identical(case.run(problem), case.run(problem))


@each_gpu_case([E61_RECURRENCE, PRECISE_DECAY_SCAN], [BF16], algorithms="auto", hidden=[128, 520])
def test_scan_whose_blocks_reuse_their_ring_slots(case, hidden):
    for mode in ("state", "state_masks_reverse"):
        case.check_long(case.draw(Sizes(T=70001, B=1, H=hidden), mode, slow=True, device="cuda"))


@each_case(RECURRENCES)
def test_more_steps_than_a_grid_dimension_holds(case):
    if case.algorithm == "stepwise" and case.dtype != FP32:
        pytest.skip("one type is enough for a launch at every step")
    case.check_long(case.draw(Sizes(T=65537, B=1, H=8, N=6), slow=True))


@pytest.mark.slow
@each_case(RECURRENCES, [FP32], devices=["cpu"])
def test_very_long_sequence_against_the_loop(case):
    case.check_random(Sizes(T=65537, B=1, H=8, N=6), slow=True)


@each_case([E63_RECURRENCE], devices=["cpu"], sizes=[Sizes(T=260, B=1, H=64), Sizes(T=9, B=19, H=257)])
def test_e63_tiles_on_the_cpu(case, sizes):
    check_both_ways(case, sizes)


@each_case([E63_RECURRENCE], ALL_TYPES, devices=["cpu"], sizes=[Sizes(T=40, B=1, H=256), Sizes(T=17, B=3, H=403)])
def test_e63_of_so_few_sequences_that_threads_share_the_matrix(case, sizes):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        check_both_ways(case, sizes)
        case.check_random(sizes, "plain")
    finally:
        torch.set_num_threads(threads)


# Each width of the persistent kernel ends at one of these.
E63_EDGES = [32, 64, 256, 512, 768, 1024, 1536, 2048, 3072]


@each_gpu_case(
    [E63_RECURRENCE], [BF16, FP16], hidden=[8, 255, 500, 2047, 4096, *E63_EDGES, *(H + 1 for H in E63_EDGES)]
)
def test_e63_widths(case, hidden):
    sizes = Sizes(T=11, B=9, H=hidden)
    skip_unless_weights_fit(case, sizes)
    check_both_ways(case, sizes, device="cuda")


@each_gpu_case(
    [E63_RECURRENCE], [BF16], batch=[1, 7, 8, 17, 100, 256, 1100], hidden=[64, 65, 250, 500, 1024, 1536, 2048]
)
def test_e63_tiles_and_waves(case, batch, hidden):
    sizes = Sizes(T=7, B=batch, H=hidden)
    skip_unless_weights_fit(case, sizes)
    check_both_ways(case, sizes, device="cuda")


# On an H100 in 16 bits, two to four tiles take turns in these. The last is partial or empty, and the masks are looked
# up thrice.
@each_gpu_case(
    [E63_RECURRENCE],
    [BF16, FP32],
    algorithms="auto",
    sizes=[Sizes(T=33, B=B, H=H) for B, H in [(331, 501), (83, 1024), (170, 1024), (97, 2048), (19, 2100)]],
)
def test_e63_tiles_in_rotation(case, sizes):
    check_both_ways(case, sizes, device="cuda")


@each_gpu_case(
    [E63_RECURRENCE], [FP32], batch=[1, 9, 70], hidden=[8, 64, 65, 128, 129, 256, 380, 500, 513, 769, 1024, 1025, 2048]
)
def test_e63_tiles_in_float32(case, batch, hidden):
    sizes = Sizes(T=19, B=batch, H=hidden)
    skip_unless_weights_fit(case, sizes)
    check_both_ways(case, sizes, device="cuda")


@each_case([E63M_RECURRENCE], slots=[31, 32, 33, 64, 65, 128, 129, 160])
def test_e63m_slots(case, slots):
    check_both_ways(case, Sizes(T=67, B=2, H=160 if slots == 160 else 48, N=slots))


@each_gpu_case(
    [E63M_RECURRENCE],
    [BF16, FP16],
    algorithms="auto",
    sizes=[Sizes(T=5, H=8, N=8), Sizes(T=64, H=64, N=64), Sizes(T=131, H=72, N=72), Sizes(T=200, H=456, N=136)],
)
@pytest.mark.usefixtures("poisoned_memory")
def test_e63m_in_whole_pieces(case, sizes):
    """Multiples of 8 take the direct products. With no gradient to follow, these have no checkpoints to work in."""
    for mode in ("plain", "state", "state_masks", "state_masks_reverse"):
        problem = case.draw(sizes, mode, slow=True)
        result = case.run(problem)
        assert_close(result, case.expect(problem), case.tolerance)
        y, h_n = case.op(**arguments_of(case.place(problem)))
        assert_identical(result, {"y": y, "h_n": h_n})


@each_case([E63M_RECURRENCE], [FP64, FP32, BF16], steps=[128, 200])
def test_e63m_remembers_across_chunks(case, steps):
    for mode in ("state", "state_masks", "state_masks_reverse"):
        case.check_random(Sizes(T=steps, B=3, H=24, N=20), mode, slow=True)
