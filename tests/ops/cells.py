"""The table that drives the suite: each op's arguments, and how to draw well-conditioned values for them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from . import classic


class Sizes(NamedTuple):
    """Steps, sequences, input size, hidden size (P of S5), and E63m's slots or proj_size. No two defaults are equal."""

    T: int = 21
    B: int = 5
    I: int = 36
    H: int = 40
    N: int = 34

    def __str__(self):
        changed = [f"{name}{size}" for name, size in self._asdict().items() if size != self._field_defaults[name]]
        return "_".join(changed) or "default"

    def of(self, shape):
        return [eval(size, self._asdict()) for size in dimensions(shape)]


def dimensions(shape):
    """Each is a letter of Sizes, a digit, or a formula in brackets: "(4*H)I" has two."""
    return re.findall(r"\(.*?\)|.", shape)


@dataclass(frozen=True)
class Argument:
    name: str
    shape: str  # see dimensions()
    deviation: float = 1.0
    fan_in: str = ""  # the deviation is divided by the root of these sizes
    shaping: Callable = lambda noise: noise  # from normal noise to the values that the argument may take
    keeps: int = 0  # of a gate's logits: +1 if high ones keep the state, -1 if low ones do
    slowing: Callable | None = None  # of any other argument that sets the memory: lengthens it to hundreds of steps
    precise: bool = False  # has the precision of the state, not that of the input
    complex: bool = False
    bias: bool = False

    @property
    def per_step(self):
        return self.shape.startswith("TB")


@dataclass(frozen=True)
class Family:
    """Cells that share kernels."""

    simple: str  # the algorithm that takes one step at a time
    fast: str
    busy: Sizes  # makes blocks of the fast algorithm depend on each other


SCAN = Family("sequential", "parallel", Sizes(T=4100, B=2))
DENSE = Family("stepwise", "persistent", Sizes(T=40, B=20, H=504))
MATRIX_STATE = Family("stepwise", "chunked", Sizes(T=150, H=72))

# On the GPU, "persistent" is several kernels. The default H fits in one block, and this one does not.
ACROSS_BLOCKS = 72


@dataclass(frozen=True)
class Cell:
    name: str
    op: str
    family: Family
    inputs: tuple[Argument, ...]  # the first one sets the sizes T and B, and the type
    state: Argument = field(default=Argument("h0", "BH", deviation=0.5, precise=True))
    output: str = "TBH"
    options: dict = field(default_factory=dict)

    @property
    def is_complex(self):
        return self.inputs[0].complex

    @property
    def is_classic(self):
        return self.op in classic.OPS

    @property
    def gates(self):
        return [argument for argument in self.inputs if argument.keeps]

    @property
    def per_step(self):
        return [argument.name for argument in self.inputs if argument.per_step]

    def variant(self, suffix, **options):
        return replace(self, name=f"{self.name}.{suffix}", options=self.options | options)

    def changing(self, suffix, names, **changes):
        """A variant in which the named inputs are drawn differently."""
        inputs = tuple(replace(one, **changes) if one.name in names else one for one in self.inputs)
        return replace(self.variant(suffix), inputs=inputs)


def projection(weight, bias, size="H", keeps=0):
    return Argument(weight, size + "I", fan_in="I"), Argument(bias, size, deviation=0.5, keeps=keeps, bias=True)


def layer(op, family, *inputs, **rest):
    return Cell(f"{op}.layer", op, family, (Argument("x", "TBI"), *inputs), **rest)


def recurrence(op, family, *inputs, **rest):
    return Cell(f"{op}.recurrence", f"{op}_recurrence", family, inputs, **rest)


def gate(keeps, name="gate", shape="TBH"):
    return Argument(name, shape, keeps=keeps)


def inside_unit_circle(noise):
    """Of either sign, and exactly 0 now and then."""
    return noise.sgn() * torch.tanh(2 * (noise.abs() - 0.1).relu())


def left_half_plane(noise):
    return torch.complex(-0.1 - noise.real.abs(), 4 * noise.imag)


def with_a_switch(size, rest):
    """Shapes the first feature to plus or minus `size`, and scales the others to `rest(their number)`."""
    return lambda noise: torch.cat([size * noise[..., :1].sign(), rest(max(1, noise.shape[-1])) * noise[..., 1:]], -1)


def classic_layer(op, suffix="", num_layers=1, bidirectional=False, bias=True, projected=False):
    rows, width, sides = f"({classic.OPS[op]}*H)", "N" if projected else "H", 1 + bidirectional
    inputs = []
    for index, own in enumerate(classic.suffixes(num_layers, bidirectional)):
        columns = "I" if index < sides else f"({sides}*{width})"
        inputs += [
            Argument("W_ih" + own, rows + columns, fan_in=columns),
            Argument("W_hh" + own, rows + width, deviation=0.5, fan_in=width),
            *(Argument(name + own, rows, deviation=0.4, bias=True) for name in ("b_ih", "b_hh") if bias),
            *([Argument("W_hr" + own, "NH", fan_in="H")] if projected else []),
        ]
    state = f"B({num_layers * sides}*{width}+{num_layers * sides * (op == 'lstm')}*H)"
    cell = layer(op, DENSE, *inputs, state=Argument("h0", state, 0.5, precise=True), output=f"TB({sides}*{width})")
    options = {"num_layers": num_layers, "bidirectional": bidirectional}
    return cell.variant(suffix, **options) if suffix else cell


def clear_of_zero(cell):
    """A relu's slope jumps at 0, so rounding would change the gradients of a pre-activation near it.

    Here the first input puts each one near 4 or -4, differently for each step, sequence and channel.
    """
    changes = {
        "x": {"shaping": with_a_switch(1, lambda _: 1)},
        "W_ih": {"shaping": with_a_switch(4, lambda count: 0.3 * count**-0.5), "fan_in": ""},
        "W_hh": {"deviation": 0.12},
        "b_ih": {"deviation": 0.15},
        "b_hh": {"deviation": 0.15},
    }
    return replace(cell, inputs=tuple(replace(one, **changes[one.name[:4]]) for one in cell.inputs))


VALUE = Argument("value", "TBH")
W_H = Argument("W_h", "HH", deviation=0.5, fan_in="H")
W_R = Argument("W_r", "NN", deviation=0.5, fan_in="N")
MATRIX = {"state": Argument("h0", "BNH", deviation=0.5, precise=True), "output": "TBN"}
COMPLEX_STATE = Argument("h0", "BH", precise=True, complex=True)
DECAY = Argument("a", "TBH", shaping=inside_unit_circle, slowing=lambda a: 0.995 * torch.exp(0.004 * a))

E61 = layer("e61", SCAN, *projection("W_alpha", "b_alpha", keeps=1), *projection("W_v", "b_v"))
E62 = layer("e62", SCAN, *projection("W_k", "b_k", keeps=-1), *projection("W_v", "b_v"))
E63 = layer("e63", DENSE, *projection("W_alpha", "b_alpha", keeps=1), W_H, *projection("W_x", "b"))
MIN_GRU = layer("min_gru", SCAN, *projection("W_z", "b_z", keeps=-1), *projection("W_h", "b_h"))
MIN_LSTM = layer(
    "min_lstm",
    SCAN,
    *projection("W_f", "b_f", keeps=1),
    *projection("W_i", "b_i", keeps=-1),
    *projection("W_h", "b_h"),
)
# E63m is chaotic when k.k is large, so keys are drawn with a length near 1.
E63M = layer(
    "e63m",
    MATRIX_STATE,
    Argument("W_k", "HI", fan_in="HI"),
    Argument("W_q", "HI", fan_in="HI"),
    *projection("W_x", "b", "N"),
    W_R,
    *projection("W_alpha", "b_alpha", "N", keeps=1),
    **MATRIX,
)
R = Argument("R", "(4*H)H", deviation=0.5, fan_in="H")
FOUR_STATES = Argument("h0", "B4H", deviation=0.5, precise=True)
SLSTM = layer(
    "slstm",
    DENSE,
    *projection("W_i", "b_i"),
    *projection("W_f", "b_f", keeps=1),
    *projection("W_z", "b_z"),
    *projection("W_o", "b_o"),
    R,
    state=FOUR_STATES,
)
S5 = Cell(
    "s5.layer",
    "s5",
    SCAN,
    (
        Argument("u", "TBI"),
        Argument("Lambda", "H", shaping=left_half_plane, precise=True, complex=True),
        Argument("B", "HI", fan_in="I", precise=True, complex=True),
        Argument("C", "IH", fan_in="H", precise=True, complex=True),
        Argument("D", "I", deviation=0.5),
        Argument("dt", "H", shaping=lambda noise: 0.4 * noise.sigmoid(), slowing=lambda dt: dt / 40, precise=True),
    ),
    state=COMPLEX_STATE,
    output="TBI",
)
LSTM, GRU, RNN_TANH = (classic_layer(op) for op in ("lstm", "gru", "rnn_tanh"))
RNN_RELU = clear_of_zero(classic_layer("rnn_relu"))

E61_RECURRENCE = recurrence("e61", SCAN, gate(1), VALUE)
E62_RECURRENCE = recurrence("e62", SCAN, gate(-1), VALUE)
E63_RECURRENCE = recurrence("e63", DENSE, gate(1), VALUE, W_H)
MIN_GRU_RECURRENCE = recurrence("min_gru", SCAN, gate(-1), VALUE)
MIN_LSTM_RECURRENCE = recurrence("min_lstm", SCAN, gate(1, "forget"), gate(-1, "write"), VALUE)
E63M_RECURRENCE = recurrence(
    "e63m",
    MATRIX_STATE,
    Argument("key", "TBH", fan_in="H"),
    Argument("query", "TBH", fan_in="H"),
    Argument("value", "TBN"),
    gate(1, shape="TBN"),
    W_R,
    **MATRIX,
)
SLSTM_RECURRENCE = recurrence(
    "slstm", DENSE, Argument("write", "TBH"), gate(1, "forget"), VALUE, Argument("output", "TBH"), R, state=FOUR_STATES
)
REAL_SCAN = Cell("linear_scan.real", "linear_scan", SCAN, (Argument("b", "TBH"), DECAY))
COMPLEX_SCAN = Cell(
    "linear_scan.complex",
    "linear_scan",
    SCAN,
    tuple(replace(argument, complex=True) for argument in REAL_SCAN.inputs),
    state=COMPLEX_STATE,
)

GATED_LAYERS = [E61, E62, E63, E63M, MIN_GRU, MIN_LSTM, SLSTM]
GATED_RECURRENCES = [
    E61_RECURRENCE,
    E62_RECURRENCE,
    E63_RECURRENCE,
    E63M_RECURRENCE,
    MIN_GRU_RECURRENCE,
    MIN_LSTM_RECURRENCE,
    SLSTM_RECURRENCE,
]
CLASSIC = [LSTM, GRU, RNN_TANH, RNN_RELU]
LAYERS = [*GATED_LAYERS, S5, *CLASSIC]
RECURRENCES = [*GATED_RECURRENCES, REAL_SCAN, COMPLEX_SCAN]
CELLS = LAYERS + RECURRENCES

S5_TIMED = S5.changing("dt_TB1", ["dt"], shape="TB1")
PRECISE_DECAY_SCAN = REAL_SCAN.changing("precise_a", ["a"], precise=True)


def biases(cell):
    return [argument.name for argument in cell.inputs if argument.bias]


def without(cell, suffix, names):
    kept = tuple(argument for argument in cell.inputs if argument.name not in names)
    return replace(cell.variant(suffix, **dict.fromkeys(names)), inputs=kept)


def with_heads(cell, heads):
    return cell.changing(f"{heads}_heads", ["R"], shape=f"(4*H)(H//{heads})", fan_in=f"(H//{heads})")


SLSTM_HEADS = with_heads(SLSTM, 4)
LSTM_BOTH_WAYS, GRU_BOTH_WAYS = (classic_layer(op, "both_ways", bidirectional=True) for op in ("lstm", "gru"))
CLASSIC_VARIANTS = [
    LSTM_BOTH_WAYS,
    GRU_BOTH_WAYS,
    classic_layer("rnn_tanh", "both_ways", bidirectional=True),
    clear_of_zero(classic_layer("rnn_relu", "both_ways", bidirectional=True)),
    *(without(cell, "no_bias", biases(cell)) for cell in CLASSIC),
    *(classic_layer(op, "deep", num_layers=2, bidirectional=op != "gru") for op in ("lstm", "gru", "rnn_tanh")),
    classic_layer("lstm", "projected", projected=True),
    classic_layer("lstm", "deep_projected", num_layers=2, bidirectional=True, bias=False, projected=True),
]

# The same ops with their options, and with the other shapes that they accept.
VARIANTS = [
    *(cell.variant("no_self_gate", self_gate=False) for cell in (E61, E62, E63)),
    *(cell.variant("no_self_gate", self_gate=False) for cell in (E61_RECURRENCE, E62_RECURRENCE, E63_RECURRENCE)),
    *(cell.variant("positive", positive=True) for cell in (MIN_GRU, MIN_LSTM, MIN_GRU_RECURRENCE, MIN_LSTM_RECURRENCE)),
    E63M.changing("large_keys", ["W_k", "W_q"], deviation=1 / 0.3).variant("scale", scale=0.3),
    E63M_RECURRENCE.changing("large_keys", ["key", "query"], deviation=1 / 0.3).variant("scale", scale=0.3),
    *(without(cell, "no_bias", biases(cell)) for cell in GATED_LAYERS),
    *(without(cell, "last_bias_only", biases(cell)[:-1]) for cell in GATED_LAYERS),
    *(
        cell.changing(f"a_{shape or 'scalar'}", ["a"], shape=shape)
        for cell in (REAL_SCAN, COMPLEX_SCAN)
        for shape in ("", "H", "BH", "T1H", "TB1")
    ),
    SLSTM_HEADS,
    S5_TIMED,
    *(S5.changing(f"dt_{shape}", ["dt"], shape=shape) for shape in ("TBH", "11H", "T11")),
    *CLASSIC_VARIANTS,
]

# What may have another type than a 16-bit input has.
MIXED_TYPES = [
    *(cell.changing("precise_bias", biases(cell), precise=True) for cell in [*GATED_LAYERS, *CLASSIC]),
    S5.changing("precise_D", ["D"], precise=True),
    PRECISE_DECAY_SCAN,
    PRECISE_DECAY_SCAN.changing("a_H", ["a"], shape="H"),
    *(
        replace(cell.variant("narrow_h0"), state=replace(cell.state, precise=False))
        for cell in CELLS
        if not cell.state.complex
    ),
]


def draw(argument, sizes, dtype, generator, slow=False):
    """Random values for `argument` of an op whose input has the real type `dtype`."""
    noise = torch.randn(
        sizes.of(argument.shape),
        dtype=torch.complex128 if argument.complex else torch.float64,
        device=generator.device,
        generator=generator,
    )
    values = argument.shaping(noise) * argument.deviation / math.sqrt(max(1, math.prod(sizes.of(argument.fan_in))))
    if slow:
        values = argument.slowing(values) if argument.slowing else values + 6 * argument.keeps
    return values.to(stored_type(argument, dtype))


def stored_type(argument, dtype):
    real = torch.promote_types(dtype, torch.float32) if argument.precise else dtype
    return real.to_complex() if argument.complex else real
