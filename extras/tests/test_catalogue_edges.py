"""The catalogue's known values, and its rules for empty input, NaN, zeros and bad indices."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from elman import catalogue
from extras.tests.definitions import DEFINITIONS
from tests.cpp_app.helpers import Program
from tests.ops.harness import relative_errors
from tests.python.helpers import ROOT

NAN, INF = math.nan, math.inf
INDEXING = [one.name for one in catalogue.operators("indexing") if one.name != "gather_e8_roots"]


@pytest.fixture
def of(device):
    """Makes a float64 tensor, or int64 from whole numbers."""
    return lambda values: torch.tensor(np.array(values), device=device)


def call_with_indices(name, size, idx):
    values = torch.ones(size, dtype=torch.float64, device=idx.device)
    rest = [idx.double()] if name.startswith("scatter") else [10] if "pisano" in name else []
    return getattr(catalogue, name)(values, idx, *rest)


def test_known_values(of):
    x, grid, point = of([1.0, 2, 3, 4]), of(np.arange(8.0).reshape(2, 2, 2)), of([[0.25, 0.5, 0.75]])
    for name, inputs, value in [
        ("reduce_sum_golden_weighted", [x], 2.346578959470),
        ("reduce_sum_phi_scaled", [x], 4.326237921249),
        ("reduce_sum_lucas_shadow", [x], -0.034441853749),
        ("reduce_variance_golden_target", [x], 19.167184270003),
        ("reduce_syntony", [x], 1.078476775117),
        ("reduce_syntony", [x * 1e200], 1.078476775117),
        ("reduce_syntony_deviation", [x / 10], 0.541253661085),
        ("trilinear", [grid, point], 4.25),
        ("trilinear_phi_weighted", [grid, point], 3.601981229007),
        ("trilinear_golden_decay", [grid, point], 3.729935907479),
    ]:
        assert getattr(catalogue, name)(*inputs).item() == pytest.approx(value, abs=1e-12), name


def test_empty_reductions(of):
    errors = {"reduce_max", "reduce_min", "reduce_e8_norm", "reduce_syntony_deviation"}
    for name, _, types, _ in catalogue.operators("reduction"):
        empty = of([]).to(types[0]).reshape({"reduce_sum_rows": (1, 0), "reduce_sum_cols": (0, 1)}.get(name, 0))
        op, rest = getattr(catalogue, name), [3] * (name == "reduce_sum_q_corrected")
        if name in errors:
            with pytest.raises(RuntimeError, match=rf"{name}: x must have at least \d+ values, but has 0"):
                op(empty)
        else:
            assert op(empty, *rest).item() == pytest.approx(NAN if name == "reduce_mean" else 0, nan_ok=True)


def test_other_empty_input(of):
    nothing, none = of([]), of([]).long()
    for name in INDEXING:
        assert call_with_indices(name, 2, none).tolist() == ([1, 1] if name.startswith("scatter") else [])
    for name, *_ in catalogue.operators("interpolation"):
        sizes = 2 if name == "bilinear" else 4 if "causal" in name or "symmetric" in name else 3
        op, grid = getattr(catalogue, name), of(np.ones((2,) * sizes))
        assert op(grid, nothing.reshape(0, sizes)).shape == (0,)
        with pytest.raises(RuntimeError, match="G must have a node"):
            op(grid[:0], of(np.ones((1, sizes))))
    for name in ("flash_attention", "flash_attention_golden"):
        assert getattr(catalogue, name)(*[nothing.float().reshape(2, 1, 0, 4)] * 3).shape == (2, 1, 0, 4)
    for name in ("phi_weighted_sum", "berry_phase"):
        assert getattr(catalogue, name)(nothing.cdouble()) == 0
    assert catalogue.attractor_centroid_batch(nothing.reshape(0, 2), nothing, of([[-1]])).tolist() == [[0, 0]]
    rows = nothing.reshape(0, 2)
    assert catalogue.backward_layernorm(rows, rows, of([1.0, 1.0]), nothing, nothing)[1].tolist() == [0, 0]


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_is_an_error_even_where_its_term_is_masked(name):
    for size, last in [(5, 5), (5, -1), (0, 0)]:
        with pytest.raises((IndexError, RuntimeError), match=r"(?i)out of (range|bounds)|positive"):
            call_with_indices(name, size, torch.tensor([0] * 2000 + [last]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["scatter", "scatter_mersenne_stable"])
def test_an_index_out_of_range_stops_the_gpu_as_in_pytorch(name):
    code = (
        "import torch, elman; x = torch.ones(5, device='cuda').double();"
        f"elman.catalogue.{name}(x, torch.arange(1, 6).cuda(), x).cpu()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "python", capture_output=True, text=True, check=False
    )
    assert "device-side assert" in result.stderr


def test_the_last_of_colliding_writes_wins_and_alone_gets_a_gradient(of):
    idx = of(np.arange(200_000) % 2)
    dst, src = of([7.0, 8, 9]).requires_grad_(), of(np.arange(200_000.0)).requires_grad_()
    for _ in range(5):
        result, untracked = catalogue.scatter(dst, idx, src), catalogue.scatter(dst, idx, src.detach())
        assert result.tolist() == untracked.tolist() == [199_998, 199_999, 9]
    result.sum().backward()
    assert (dst.grad.tolist(), src.grad.nonzero().flatten().tolist()) == ([0, 0, 1], [199_998, 199_999])


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("stride", [1, 2])
def test_scatter_equals_writing_in_order(device, dtype, stride):
    generator = torch.Generator().manual_seed(0)
    dst, src = (torch.randn(count, generator=generator, dtype=dtype) for count in (1002, 1554))
    idx = torch.randint(1002 // stride, (1554,), generator=generator)
    expected = dst[::stride].tolist()
    for place, value in zip(idx[::stride].tolist(), src[::stride].tolist(), strict=True):
        expected[place] = value
    assert catalogue.scatter(*(one.to(device)[::stride] for one in (dst, idx, src))).tolist() == expected


@pytest.mark.gpu
@pytest.mark.parametrize("captured", [False, True])
def test_scatters_in_a_queue_wait_for_each_other(captured):
    """Kernels can only overlap if they are already queued. Each scatter reads the last result, and reuses scratch."""
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(2**20, generator=generator, dtype=torch.float64)
    indices = torch.randint(2**20, (8, 2**20), generator=generator)

    def chain(values, indices):
        for idx in indices:
            values = catalogue.scatter(values, idx, values)
        return values

    on_gpu, graph = (start.cuda(), indices.cuda()), torch.cuda.CUDAGraph()
    if captured:
        with torch.cuda.graph(graph):
            result = chain(*on_gpu)
        graph.replay()
    else:
        torch.cuda._sleep(10_000_000)
        result = chain(*on_gpu)
    assert torch.equal(result.cpu(), chain(start, indices))


def test_masked_terms_are_zero_whatever_they_hold(of):
    def poisoned(first):
        return of([1.0] * first + [NAN, INF] * 10)

    assert catalogue.reduce_sum_golden_weighted(poisoned(35)).isfinite()
    assert catalogue.reduce_sum_golden_weighted(poisoned(34)).isnan()
    assert catalogue.reduce_sum_lucas_shadow(poisoned(1549)).isfinite()
    assert catalogue.phi_weighted_sum(poisoned(1549).cdouble()).isfinite()
    assert catalogue.reduce_sum_mersenne_stable(poisoned(8)) == 2
    far = poisoned(1549)
    assert catalogue.gather_phi_weighted(far, of(np.arange(len(far))), far)[1549:].tolist() == [0] * 20
    assert catalogue.scatter_golden(of([0.0]), of([0] * 55), poisoned(35)).isfinite()
    assert catalogue.attractor_centroid(of([[2.0], [NAN]]), of([3.0, -1])) == 2


def test_nan_goes_where_it_should(of):
    assert catalogue.reduce_max(of([1, NAN])).isnan()
    assert catalogue.reduce_syntony(of([1, NAN])).isnan()
    assert catalogue.backward_relu(of([2.0]), of([NAN])) == 2
    grid = of(np.ones((2, 2, 2, 2)))
    points = of([[0.5, 0.5, 0.5, 1e300], [0.5, 0.5, 0.5, NAN], [-INF, 0, 0, INF], [0, 0, -INF, 0]])
    results = [catalogue.trilinear(grid[0], points[:, 1:], mode) for mode in ("clamp", "zero", "wrap", "reflect")]
    results += [catalogue.bilinear(grid[0, 0], points[:, 2:]), catalogue.trilinear_phi_weighted(grid[0], points[:, 1:])]
    results += [catalogue.trilinear_causal(grid, points), catalogue.trilinear_acausal(grid, points)]
    assert [result.isnan().tolist() for result in results] == [[False, True, True, True]] * 8


@pytest.mark.sanitize
def test_contiguous_points_that_are_not_finite_give_nan(of):
    points = of([[1e300, -1e300, 1e300], [NAN, 0, 0], [0, INF, 0], [0, 0, -INF], [0.5, 0.5, 0.5]] * 60)
    for values in catalogue.trilinear(of(np.ones((2, 2, 2))), points).view(60, 5).tolist():
        assert values == pytest.approx([1, NAN, NAN, NAN, 1], nan_ok=True)


ATTENTION = [one.name for one in catalogue.operators("attention")]


def attention_inputs(name, device, shape=(1, 2, 20, 8)):
    shape = (*shape[:3], 127) if "127" in name else shape
    return [torch.randn(one, device=device) for one in [shape] * 3 + [shape[:3]] * ("syntony" in name)]


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_over_nothing(name, device):
    for shape in ((1, 0, 3, 4), (0, 2, 3, 4), (1, 2, 0, 4), (1, 2, 3, 0)):
        inputs = [one.requires_grad_() for one in attention_inputs(name, device, shape)]
        result = getattr(catalogue, name)(*inputs)
        assert result.shape == torch.autograd.grad(result.sum(), inputs[0])[0].shape == inputs[0].shape


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_takes_any_finite_scale(name, device):
    op, inputs = getattr(catalogue, name), attention_inputs(name, device)
    for scale in (0.0, -0.3, 1e-50):
        expected = DEFINITIONS[name][0].function(*(one.double().cpu().numpy() for one in inputs), scale=scale)
        assert relative_errors(op(*inputs, scale), torch.from_numpy(expected))[0] < 1e-5
    for scale in (NAN, -INF, 1e39):
        with pytest.raises(RuntimeError, match="scale of attention must be finite"):
            op(*inputs, scale)


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("row", [0, 7])
def test_a_nan_in_attention_reaches_just_the_queries_that_use_it(name, row, device):
    op, clean = getattr(catalogue, name), attention_inputs(name, device)
    first_user = row if name == "flash_attention_causal" else 0
    for i, affected in enumerate([np.s_[row, :], np.s_[first_user:, :], np.s_[first_user:, 3]]):
        inputs, expected = [one.clone() for one in clean], op(*clean)
        inputs[i][0, 1, row, 3] = expected[0, 1][affected] = NAN
        torch.testing.assert_close(op(*inputs), expected, equal_nan=True)


def test_norms_neither_drift_nor_leave_their_range(of, device):
    tenths = torch.full((10_000_000,), 0.1, device=device)
    assert catalogue.reduce_norm_l2(tenths).item() == pytest.approx(tenths[0].item() * 1e7**0.5, rel=1e-6)
    for size in (1e-30, 1e30):
        assert catalogue.reduce_norm_l2(of([3 * size, 4 * size]).float()).item() / size == pytest.approx(5, rel=1e-6)
    for size in (2.0**-1070, 1e-200, 1e200, 3e307):
        x, z = of([3 * size, 4 * size]), of([3 * size, 4j * size])
        norms = [catalogue.reduce_norm_l2(x), catalogue.reduce_norm(z), catalogue.attractor_distance(x[None], 0 * x)[0]]
        assert [norm.item() / size for norm in norms] == pytest.approx([5] * 3, rel=1e-14)
        assert catalogue.normalize_wavefunction(z).tolist() == pytest.approx([0.6, 0.8j], rel=1e-14)
        assert catalogue.normalize_phase(z).tolist() == pytest.approx([1, 1j], rel=1e-14)
    assert catalogue.reduce_norm_l2(of([1, INF])) == INF
    assert catalogue.reduce_norm_l2(of([1, NAN])).isnan()


def test_gradients_at_zero(of):
    def gradient(function, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x).real.sum(), x)[0].flatten().tolist()

    zeros, row = of([0.0, 0]), of([[0.0, 0]])
    assert gradient(catalogue.reduce_norm_l2, zeros) == gradient(catalogue.reduce_syntony, zeros) == [0, 0]
    assert gradient(catalogue.reduce_syntony, of([0.0, 1, 2]))[0] == 0
    assert gradient(catalogue.normalize_wavefunction, zeros.cdouble()) == [0, 0]
    assert gradient(lambda X: catalogue.attractor_distance(X, zeros)[1], row) == [0, 0]
    assert gradient(lambda X: catalogue.attractor_distance_per_feature(X, zeros), row) == [1, 1]
    assert gradient(catalogue.reduce_max, zeros) == [0.5, 0.5]


def test_halves_round_away_from_zero(of):
    torch.testing.assert_close(catalogue.quantize_phase_pi(of([2j, -2j])), of([-2 + 0j, -2]))
    frames, points = of(np.arange(1.0, 3).reshape(2, 1, 1, 1)), of([[t, 0, 0, 0] for t in (4.5, 4.49, -3.5)])
    assert catalogue.trilinear_acausal(frames, points).tolist() == [0, 2, 0]


def test_bad_parameters_are_named_and_change_nothing():
    x, idx = torch.ones(3, dtype=torch.float64), torch.zeros(3, dtype=torch.int64)
    memory, grid = torch.zeros(3, 3, dtype=torch.float64), x.expand(3, 3, 3)
    for name, arguments, message in [
        ("gather_pisano_hooked", (x, idx, 1), "p must lie in"),
        ("reduce_sum_q_corrected", (x, 0), "N must be at least 1"),
        ("reduce_sum_q_corrected", (x, 1, 0), "sign must be"),
        ("quantize_phase_pi", (x.cdouble(), 0), "k must be at least 1"),
        ("trilinear", (grid, memory, "border"), "mode must be"),
        ("trilinear_golden_decay", (grid, memory, -1.0), "decay must be"),
        ("flash_attention_mersenne_127", [torch.ones(1, 1, 1, 128)] * 3, r"Q must have shape \[B,H,N,127\]"),
        ("attractor_distance", (memory, x[:2]), r"c must have shape \[D\] with D = 3, but has \[2\]"),
        ("attractor_memory_update", (memory, x, torch.tensor(-3), x, 2.0), "count must be at least 0"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            getattr(catalogue, name)(*arguments)
    assert not memory.any()


class EveryFamily(nn.Module):
    """Its outputs at each step depend on that step's four features alone."""

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        rows = x.flatten(0, 1).double()
        grid = torch.arange(8, dtype=torch.float64, device=x.device).view(2, 2, 2)
        heads = rows.float().view(-1, 1, 2, 2)
        columns = [
            torch.ops.elman.backward_tanh(rows[:, 0], rows[:, 1]),
            torch.ops.elman.attractor_distance(rows, grid[0].flatten())[1],
            torch.ops.elman.wmma_syntonic(rows.half(), grid[1].half().view(4, 1), True)[:, 0].double(),
            torch.ops.elman.gather(grid.flatten(), (rows[:, 0] * 7).long()),
            torch.ops.elman.reduce_sum_rows(rows),
            torch.ops.elman.trilinear(grid, rows[:, :3], "wrap"),
            torch.ops.elman.arg(torch.complex(rows[:, 0], rows[:, 1])),
            torch.ops.elman.flash_attention_golden(heads, heads, heads)[:, 0, 0, 0].double(),
        ]
        return torch.stack(columns, 1).float().view(x.size(0), x.size(1), 8), x.new_zeros(x.size(0), 1)


def test_a_scripted_model_with_every_family_runs_in_the_program(build_dir, tmp_path, device):
    x = torch.rand(3, 20, 4)
    np.save(tmp_path / "x.npy", x.numpy())
    elman.export(EveryFamily(), tmp_path / "model.pt")
    program = Program(build_dir / "elman", tmp_path, device)
    program("run", "model.pt", input="x.npy", output="y.npy", features=4, load_library=elman.extras_path())
    assert (
        relative_errors(torch.from_numpy(np.load(tmp_path / "y.npy")), EveryFamily()(x.to(device), None)[0])[0] < 1e-6
    )
