"""Each op that a native step can hold (ops/native/*_rules.cpp) against PyTorch."""

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.cpp_app.helpers import save
from tests.cpp_app.test_native_step import natively
from tests.python.causal_models import Apply, batch_norm

SHAPE = (4, 5, 9)  # of one step: channels, and two more axes. No size is a multiple of a pack.
generator = torch.Generator().manual_seed(0)
ROW, MATRIX = torch.randn(9, generator=generator), torch.randn(9, 7, generator=generator)
PICKS = torch.tensor([4, 0, 0, 2])


class EachStep(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        y = self.inner(x.reshape(-1, 4, 5, 9))
        return y.reshape(x.size(0), x.size(1), -1), x[:, -1, :1]


def written_through_views(x):
    y = x.clone()
    y[:, 1] = 2 * y[:, 0]
    y.transpose(1, 2)[:, 3].mul_(y[:, :, 1].sigmoid_())
    y[..., ::4].zero_()
    y[:, 2, 2].fill_(3)
    return y + x


def read_before_a_write(x):
    y = x * 2
    before = y.tanh()
    return torch.cat([y.relu_(), before, y], 1)


def rotated(x):
    turn = torch.polar(torch.ones(9), ROW).expand(1, 5, 9)
    z = torch.complex(x[:, 0], x[:, 1])
    return torch.view_as_real(z * turn * z)


FUNCTIONS = {
    "add": lambda x: torch.add(x, x.flip(1), alpha=0.3) + ROW + 2,
    "sub": lambda x: torch.sub(x, x[:, :1], alpha=2) - 1,
    "rsub": lambda x: 1 - x,
    "mul": lambda x: x * x[..., :1] * ROW,
    "div": lambda x: x / (x.flip(2).abs() + 1) / 3,
    "addcmul": lambda x: torch.addcmul(x, x.flip(1), ROW, value=0.5),
    "lerp": lambda x: torch.lerp(x, x.flip(1), x.sigmoid()).lerp(x, 0.25),
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / (x.abs() + 0.1),
    "roots": lambda x: x.abs().sqrt() + (x.abs() + 0.1).rsqrt(),
    "pow": lambda x: torch.stack([(x.abs() + 0.1) ** power for power in (2, 0.5, -0.5, 1.7)], 1) + x[:, None] ** 3,
    "logarithms": lambda x: torch.stack(
        [f(x.abs() + 0.1) for f in (torch.log, torch.log2, torch.log10, torch.log1p)], 1
    ),
    **{name: getattr(torch, name) for name in ("erf", "sigmoid", "tanh", "sin", "cos", "exp", "expm1")},
    **{
        name: getattr(functional, name)
        for name in ("relu", "relu6", "silu", "gelu", "selu", "hardsigmoid", "hardswish", "softsign", "tanhshrink")
    },
    "gelu tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "hardtanh": lambda x: functional.hardtanh(x, -0.5, 2),
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.2),
    "prelu": lambda x: functional.prelu(x, ROW[:4]),
    "elu": lambda x: functional.elu(x, 0.7),
    "softplus": lambda x: functional.softplus(x, 2, 3),
    "glu": lambda x: functional.glu(x, 1),
    "clamp": lambda x: x.clamp(-1, 2) + x.clamp(min=0.5) + x.clamp_max(0) + x.clamp(min=x.flip(1)),
    "maximum": lambda x: torch.maximum(x, x.flip(1)) - 2 * torch.minimum(x, ROW),
    "comparisons": lambda x: torch.stack(
        [f(x.relu(), x.flip(1).relu()) for f in (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)], 1
    ).float(),
    "booleans": lambda x: x * x.relu().bool() + (x > 1).logical_not(),
    "where": lambda x: torch.where(x > 0.5, x, x.flip(1)).masked_fill(x < -1, 7),
    "views": lambda x: x.permute(0, 3, 1, 2)[:, 1::2, :, 1:].unsqueeze(1).expand(-1, 2, -1, -1, -1),
    "written through views": written_through_views,
    "read before a write": read_before_a_write,
    "cat": lambda x: torch.cat([x[..., 3:], torch.ones_like(x), x.exp()], 3),
    "index": lambda x: x[:, :, PICKS] + x.index_select(2, PICKS.flip(0)),
    "gather": lambda x: x.gather(3, PICKS.expand_as(x[..., :4])),
    "roll": lambda x: x.roll((1, -2), (1, 3)),
    "repeat": lambda x: x.repeat(1, 2, 1, 3),
    "constant pad": lambda x: functional.pad(x, (2, -1, 0, 3), value=-2),
    **{
        f"{mode} pad": lambda x, mode=mode: functional.pad(functional.pad(x, (2, 1, 0, 3), mode)[:, 0], (1, 4), mode)
        for mode in ("reflect", "replicate", "circular")
    },
    "complex product": rotated,
    "matmul": lambda x: torch.cat([x @ MATRIX, (x @ ROW)[..., None], (MATRIX.t() @ x.mT).mT], 3),
    "mm": lambda x: torch.mm(x.reshape(-1, 9), MATRIX) + torch.addmm(ROW[:7], x.exp().reshape(-1, 9), MATRIX),
    "bmm": lambda x: torch.bmm(x[:, 0], MATRIX.expand(x.size(0), 9, 7)),
    "einsum": lambda x: torch.einsum("bcij,jk->bkci", x, MATRIX),
    "sum": lambda x: x.sum(3) + x.sum((1, 3), keepdim=True)[..., 0],
    "mean": lambda x: x.mean(1) + x.mean((2, 3))[:, :1, None],
    "amax": lambda x: (-x.abs()).amax((2, 3)) + x.amax(2)[..., 0],
    "normalize": lambda x: functional.normalize(x, dim=3),
    "softmax": lambda x: (30 * x).softmax(3) + x.softmax(1),
    "log_softmax": lambda x: (30 * x).log_softmax(3),
}


def on_rows(layer):
    return Apply(lambda self, x: self.layer(x.flatten(2)), layer=layer)


def with_random_weights(layer):
    for parameter in layer.parameters():
        parameter.data.normal_()
    return layer


MODULES = {
    "linear": lambda: nn.Sequential(nn.Linear(9, 70), nn.Linear(70, 3, bias=False)),
    "conv1d": lambda: on_rows(nn.Conv1d(4, 6, 3, stride=2, padding=3, dilation=2)),
    "conv1d, same": lambda: on_rows(nn.Conv1d(4, 6, 3, padding="same", bias=False)),
    "conv1d, grouped": lambda: on_rows(nn.Conv1d(4, 6, 5, groups=2)),
    "conv1d, depthwise": lambda: on_rows(nn.Conv1d(4, 4, 3, padding=1, groups=4)),
    "conv1d, depthwise twice": lambda: on_rows(nn.Conv1d(4, 8, 3, groups=4)),
    "conv2d": lambda: nn.Conv2d(4, 3, (2, 3), (2, 1), (1, 2), (1, 2)),
    "conv2d, depthwise": lambda: nn.Conv2d(4, 4, 3, 2, 1, groups=4, bias=False),
    "transposed conv1d": lambda: on_rows(nn.ConvTranspose1d(4, 6, 3, 3, 4, 2, groups=2, dilation=2)),
    "transposed conv2d": lambda: nn.ConvTranspose2d(4, 2, (3, 2), (1, 2), (1, 0), (0, 1)),
    "max_pool1d": lambda: on_rows(nn.MaxPool1d(10, 3, 2, 2)),
    "max_pool2d": lambda: nn.MaxPool2d((2, 3), padding=1),
    "avg_pool1d": lambda: on_rows(nn.AvgPool1d(4, 2, 1)),
    "avg_pool2d": lambda: nn.AvgPool2d(3, (1, 2), 1),
    "global pool": lambda: nn.AdaptiveAvgPool2d(1),
    "layer_norm": lambda: nn.Sequential(with_random_weights(nn.LayerNorm((5, 9))), nn.LayerNorm(9, 0.1, False)),
    "rms_norm": lambda: with_random_weights(nn.RMSNorm(9)),
    "batch_norm": lambda: with_random_weights(batch_norm(4, nn.BatchNorm2d)),
    **{name: lambda function=function: Apply(lambda _, x: function(x)) for name, function in FUNCTIONS.items()},
}


@pytest.mark.parametrize("name", MODULES)
def test_the_rule_equals_pytorch(name, tmp_path):
    torch.manual_seed(0)
    inner, x = MODULES[name]().eval(), 3 * torch.randn(7, 2, *SHAPE)
    model = EachStep(torch.jit.trace(inner, x[:, 0], check_trace=False))
    actual = natively(save(tmp_path / "model.pt", model), x.flatten(2), features=x[0, 0].numel())
    expected = inner(x.flatten(0, 1)).reshape(7, 2, -1).detach()
    torch.testing.assert_close(torch.from_numpy(actual), expected, rtol=1e-5, atol=1e-5)
