"""The table that drives the suite: each op's arguments, and how to draw well-conditioned values for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch


class Sizes(NamedTuple):
    """Steps, sequences, input size, hidden size (P of S5), and slots of E63m. No two defaults are equal."""

    T: int = 21
    B: int = 5
    I: int = 36
    H: int = 40
    N: int = 34

    def __str__(self):
        changed = [f"{name}{size}" for name, size in self._asdict().items() if size != self._field_defaults[name]]
        return "_".join(changed) or "default"

    def of(self, letters):
        return [1 if letter == "1" else getattr(self, letter) for letter in letters]


@dataclass(frozen=True)
class Argument:
    name: str
    shape: str  # a letter of Sizes, or 1, for each dimension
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
NONLINEAR_DELTA = Family("stepwise", "persistent", Sizes(T=40, B=20, H=520))
MATRIX_STATE = Family("stepwise", "chunked", Sizes(T=150, H=72))

# On the GPU, E63's "persistent" is two kernels. The default H takes the first, and this one the second.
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


VALUE = Argument("value", "TBH")
W_H = Argument("W_h", "HH", deviation=0.5, fan_in="H")
W_R = Argument("W_r", "NN", deviation=0.5, fan_in="N")
MATRIX = {"state": Argument("h0", "BNH", deviation=0.5, precise=True), "output": "TBN"}
COMPLEX_STATE = Argument("h0", "BH", precise=True, complex=True)
DECAY = Argument("a", "TBH", shaping=inside_unit_circle, slowing=lambda a: 0.995 * torch.exp(0.004 * a))

E61 = layer("e61", SCAN, *projection("W_alpha", "b_alpha", keeps=1), *projection("W_v", "b_v"))
E62 = layer("e62", SCAN, *projection("W_k", "b_k", keeps=-1), *projection("W_v", "b_v"))
E63 = layer("e63", NONLINEAR_DELTA, *projection("W_alpha", "b_alpha", keeps=1), W_H, *projection("W_x", "b"))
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

E61_RECURRENCE = recurrence("e61", SCAN, gate(1), VALUE)
E62_RECURRENCE = recurrence("e62", SCAN, gate(-1), VALUE)
E63_RECURRENCE = recurrence("e63", NONLINEAR_DELTA, gate(1), VALUE, W_H)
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
REAL_SCAN = Cell("linear_scan.real", "linear_scan", SCAN, (Argument("b", "TBH"), DECAY))
COMPLEX_SCAN = Cell(
    "linear_scan.complex",
    "linear_scan",
    SCAN,
    tuple(replace(argument, complex=True) for argument in REAL_SCAN.inputs),
    state=COMPLEX_STATE,
)

GATED_LAYERS = [E61, E62, E63, E63M, MIN_GRU, MIN_LSTM]
GATED_RECURRENCES = [
    E61_RECURRENCE,
    E62_RECURRENCE,
    E63_RECURRENCE,
    E63M_RECURRENCE,
    MIN_GRU_RECURRENCE,
    MIN_LSTM_RECURRENCE,
]
LAYERS = [*GATED_LAYERS, S5]
RECURRENCES = [*GATED_RECURRENCES, REAL_SCAN, COMPLEX_SCAN]
CELLS = LAYERS + RECURRENCES

S5_TIMED = S5.changing("dt_TB1", ["dt"], shape="TB1")
PRECISE_DECAY_SCAN = REAL_SCAN.changing("precise_a", ["a"], precise=True)


def biases(cell):
    return [argument.name for argument in cell.inputs if argument.bias]


def without(cell, suffix, names):
    kept = tuple(argument for argument in cell.inputs if argument.name not in names)
    return replace(cell.variant(suffix, **dict.fromkeys(names)), inputs=kept)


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
    S5_TIMED,
    *(S5.changing(f"dt_{shape}", ["dt"], shape=shape) for shape in ("TBH", "11H", "T11")),
]

# What may have another type than a 16-bit input has.
MIXED_TYPES = [
    *(cell.changing("precise_bias", biases(cell), precise=True) for cell in GATED_LAYERS),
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
