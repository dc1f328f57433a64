"""What people do with any PyTorch module works with every one of ours, if need be in `reference_mode`."""

import threading

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

import elman
from tests.python.classic import recorded_ops
from tests.python.helpers import (
    CELLS,
    assert_same,
    compile_once,
    gradients,
    language_model,
    sequence_model,
    small_options,
)

MODULES = {
    **{name: lambda name=name: CELLS[name](4, 7, **small_options(name)) for name in CELLS},
    "RNN": lambda: elman.nn.RNN("e63", 4, 7, 2, bidirectional=True),
    "LSTM": lambda: elman.nn.LSTM(4, 7, 2, bidirectional=True, proj_size=3),
    "GRU": lambda: elman.nn.GRU(4, 7, 2),
    "SimpleRNN": lambda: elman.nn.SimpleRNN(4, 7, nonlinearity="relu"),
    "SequenceModel": lambda: sequence_model("lstm", conv=3),
    "timed": lambda: sequence_model("s5"),
}
LENGTHS = [3, 0, 2]


@pytest.fixture(params=MODULES)
def module(request):
    return MODULES[request.param]()


def inputs_of(module):
    """`(x, None, lengths, reset)` for 3 steps of 3 sequences, which suits both orders of the two."""
    like = next(reversed(list(module.parameters())))
    return torch.rand(3, 3, 4).to(like), None, torch.tensor(LENGTHS), torch.eye(3, device=like.device).bool()


def flat(outputs):
    parts = [
        torch.view_as_real(part) if part.is_complex() else part for part in torch.utils._pytree.tree_leaves(outputs)
    ]
    return torch.cat([part.flatten() for part in parts])


def test_lengths_may_be_a_list_an_array_or_any_integers(module, device):
    x, _, lengths, reset = inputs_of(module.to(device))
    expected = module(x, None, lengths, reset)
    for given in (
        LENGTHS,
        tuple(LENGTHS),
        lengths.numpy(),
        lengths.int(),
        lengths.to(device, torch.int16),
        lengths.byte(),
    ):
        assert_same(module(x, None, given, reset), expected, 0)
    assert_same(torch.jit.script(Caller(module))(x, lengths.int(), reset.float()), expected[0])
    for wrong in ([3.0, 0.5, 2.0], [True, False, True]):
        with pytest.raises(RuntimeError, match="lengths must be int64"):
            module(x, None, wrong)


def test_reset_may_be_zeros_and_ones_of_any_type(module, device):
    x, _, lengths, reset = inputs_of(module.to(device))
    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8):
        assert_same(module(x, None, lengths, reset.to(dtype)), module(x, None, lengths, reset), 0)


@pytest.mark.parametrize("value", [0.5, 2, -1, torch.nan])
def test_any_other_number_in_reset_is_refused(module, value):
    x, _, _, reset = inputs_of(module)
    with pytest.raises(RuntimeError, match="reset must hold only 0 and 1"):
        module(x, None, None, reset * value)


def test_lengths_and_reset_of_other_types_compile():
    model = MODULES["SequenceModel"]()
    x, _, lengths, reset = inputs_of(model)
    assert_same(
        compile_once(model, backend="aot_eager")(x, None, lengths.int(), reset.float()), model(x, None, lengths, reset)
    )


class Caller(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x, lengths, reset):
        y, _ = self.module(x, None, lengths, reset)
        return y


def test_fx_traces_it_alone_and_in_a_model(module):
    x, _, lengths, reset = inputs = inputs_of(module)
    assert_same(torch.fx.symbolic_trace(Caller(module))(x, lengths, reset), module(*inputs)[0], 0)
    assert_same(torch.fx.symbolic_trace(module)(*inputs), module(*inputs), 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize_per_tensor")
@pytest.mark.parametrize("make", [language_model, sequence_model])
def test_quantize_dynamic_converts_the_linear_layers_of_a_model(make):
    model = make("e63").eval()
    x = torch.rand(2, 9, 4) if make is sequence_model else torch.randint(19, (2, 9))
    quantized = torch.ao.quantization.quantize_dynamic(model)
    assert any(isinstance(part, torch.ao.nn.quantized.dynamic.Linear) for part in quantized.modules())
    quantized.load_state_dict(quantized.state_dict())
    assert_same(quantized.cpu()(x), model(x), 5e-2)  # 8 bits


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize_per_tensor")
def test_quantize_dynamic_leaves_our_layers_in_floating_point(module):
    model = nn.ModuleList([module, nn.Linear(4, 4)])
    quantized, inputs = torch.ao.quantization.quantize_dynamic(model), inputs_of(module)
    assert type(quantized[0]) is type(module)
    assert_same(quantized[0](*inputs)[0], module(*inputs)[0], 5e-2 if hasattr(module, "head") else 0)


def test_reference_mode_gives_the_same_results_without_our_kernels(module, device):
    inputs = inputs_of(module.to(device, torch.float64))
    expected = flat(module(*inputs))
    with elman.reference_mode(), recorded_ops() as names:
        actual = flat(module(*inputs))
        actual_gradients = gradients([actual], module.parameters())
    assert {name.split("::")[0] for name in names} & {"aten", "elman"} == {"aten"}
    assert_same((actual, actual_gradients), (expected, gradients([expected], module.parameters())))


@pytest.mark.parametrize("autocast", [False, True])
def test_reference_mode_gives_the_types_of_the_ops(module, autocast, device):
    inputs = inputs_of(module.to(device, torch.float32 if autocast else torch.bfloat16))
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        expected = module(*inputs)
        with elman.reference_mode():
            actual = module(*inputs)
    assert tree_map_only(torch.Tensor, lambda t: t.dtype, actual) == tree_map_only(
        torch.Tensor, lambda t: t.dtype, expected
    )
    assert_same(actual, expected, 5e-2)  # of several ops in 16 bits


def test_reference_mode_has_second_derivatives_and_torch_func(module):
    x, *others = inputs_of(module.double())

    def function(x):
        return flat(module(x, *others))

    jacobian = torch.autograd.functional.jacobian(function, x)
    with elman.reference_mode():
        assert torch.autograd.gradgradcheck(function, (x + 0.1).requires_grad_(), fast_mode=True)
        assert_same(torch.func.jacrev(function)(x), jacobian)
        assert_same(torch.func.jacfwd(function)(x), jacobian)
        each = torch.func.vmap(torch.func.grad(lambda x: function(x).sum()))(torch.stack([x, x]))
    assert_same(each[1], jacobian.sum(0))


def test_a_graph_exported_in_reference_mode_has_none_of_our_ops(module):
    inputs = inputs_of(module)
    with elman.reference_mode():
        program = torch.export.export(module, inputs)
    assert not [node for node in program.graph.nodes if "elman" in str(node.target)]
    assert_same(program.module()(*inputs), module(*inputs))


def test_reference_mode_refuses_what_the_ops_refuse():
    cell, x = elman.nn.E63(4, 7), torch.zeros(3, 2, 4)
    with elman.reference_mode():
        with pytest.raises(RuntimeError, match=r"h0 must have shape \[2, 7\], but has \[1, 7\]"):
            cell(x, torch.zeros(1, 7))
        with pytest.raises(RuntimeError, match=r"lengths must lie in \[0, T\]"):
            cell(x, None, [4, 1])


def test_reference_mode_nests_ends_and_belongs_to_one_thread():
    cell, seen = elman.nn.E63(4, 7), []

    def look():
        y, _ = cell(torch.zeros(3, 2, 4))
        seen.append("Stack" in y.grad_fn.name())

    with elman.reference_mode():
        with pytest.raises(ZeroDivisionError), elman.reference_mode():
            _ = 1 / 0
        look()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
    look()
    assert seen == [True, False, False]


def second_derivative(function, x):
    (slope,) = torch.autograd.grad(function(x.requires_grad_()), x, create_graph=True)
    slope.sum().backward()


def forward_mode(function, x):
    with torch.autograd.forward_ad.dual_level():
        function(torch.autograd.forward_ad.make_dual(x, x))


def func_grad(function, x):
    torch.func.grad(function)(x)


@pytest.mark.parametrize(
    ("name", "use"),
    [(name, use) for name in ("e63", "s5", "LSTM") for use in (forward_mode, func_grad, second_derivative)][:-1],
)
def test_a_refusal_points_to_reference_mode(name, use):
    module = MODULES[name]()
    with pytest.raises(RuntimeError, match=r"elman\.reference_mode\(\)"):
        use(lambda x: module(x)[0].square().sum(), inputs_of(module)[0])
