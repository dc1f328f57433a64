"""Values at which a careless formula loses its digits or gives NaN."""

import torch

from .cells import (
    E63M,
    GATED_LAYERS,
    GATED_RECURRENCES,
    GRU,
    LSTM,
    MIN_LSTM_RECURRENCE,
    REAL_SCAN,
    RNN_TANH,
    S5,
    S5_TIMED,
    Sizes,
)
from .harness import ALL_TYPES, BF16, FP16, FP32, FP64, assert_close, assert_finite, each_case


def with_gates(case, problem, change):
    return problem | {gate.name: change(problem[gate.name], gate) for gate in case.cell.gates}


@each_case(GATED_RECURRENCES)
def test_saturated_gates_among_ordinary_ones(case):
    problem = case.draw(Sizes(T=70, B=2))
    case.check(
        with_gates(case, problem, lambda logits, _: torch.where(logits.abs() > 0.3, 100 * logits.sign(), logits))
    )


@each_case(GATED_RECURRENCES + GATED_LAYERS, [FP32, BF16, FP16])
def test_saturated_gates_stay_finite_over_a_long_sequence(case):
    problem = case.draw(Sizes(T=1000, B=2, I=8, H=16, N=8))
    # A gate that never opens sums a thousand gradients, which must fit in float16.
    problem["grad_y"] /= 16
    assert_finite(case.run(with_gates(case, problem, lambda logits, _: 100 * logits.sign())))


@each_case(GATED_RECURRENCES, shift=[14, -14])
def test_nearly_saturated_gates_keep_their_digits(case, shift):
    """One minus the gate, or the gate, is about 1e-6. It scales the gate's gradient, and when closed, everything."""
    problem = case.draw(mode="plain")
    case.check(with_gates(case, problem, lambda logits, gate: logits + shift * gate.keeps))


@each_case([LSTM, GRU, RNN_TANH])
def test_saturated_classic_units_among_ordinary_ones(case):
    problem = case.draw()
    case.check(
        problem | {"b_ih": torch.where(problem["b_ih"].abs() > 0.3, 100 * problem["b_ih"].sign(), problem["b_ih"])}
    )


@each_case([MIN_LSTM_RECURRENCE], ALL_TYPES)
def test_min_lstm_is_exact_when_both_gates_underflow(case):
    shift = 800 if case.dtype == FP64 else 120
    case.check(with_gates(case, case.draw(), lambda logits, _: logits - shift))


@each_case([REAL_SCAN], decay=[0, 1, -1, 1.03125])
def test_linear_scan_with_a_decay_of(case, decay):
    problem = case.draw(Sizes(T=40))
    case.check(problem | {"a": torch.full_like(problem["a"], decay)})


@each_case([S5, S5_TIMED], [FP64, FP32, BF16], size=[0, 1e-12, 1e-7, 1e-4, 1e-2])
def test_s5_with_lambda_of_size(case, size):
    problem = case.draw(mode="plain")
    case.check(problem | {"Lambda": size * problem["Lambda"]})


@each_case([S5, S5_TIMED])
def test_s5_with_modes_that_decay_at_once(case):
    problem = case.draw()
    problem["Lambda"][::2] -= 1e4
    case.check(problem)


@each_case([S5, S5_TIMED], [FP64, FP32], size=[0, 1e-6])
def test_s5_with_dt_of_size(case, size):
    problem = case.draw()
    # Without D and h0, all of y comes through the tiny step.
    case.check(problem | {"dt": size * problem["dt"], "D": 0 * problem["D"], "h0": None})


@each_case([S5], [FP32])
def test_s5_decays_accurately_over_many_tiny_steps(case):
    """Rounding exp(Lambda dt) to float32 would lose a hundredth of the decay at each step."""
    sizes = Sizes(T=30000, B=1, I=2, H=16)
    problem = case.draw(sizes)
    problem |= {"dt": 2e-5 * problem["dt"], "u": 0 * problem["u"]}
    exact = problem["h0"] * torch.exp(problem["Lambda"].cdouble() * problem["dt"].double() * sizes.T)
    assert_close(case.run(problem), {"h_n": exact}, case.tolerance)


@each_case([E63M.changing("chaotic", ["W_k", "W_q"], fan_in="I")])
def test_chaotic_e63m_stays_finite(case):
    """k.k is in the hundreds, where no two roundings agree on the gradients."""
    problem = case.draw(Sizes(T=130, B=2, H=300), "plain")
    assert_finite(case.run(problem | {"b_alpha": torch.full_like(problem["b_alpha"], 2)}))
