"""Every op as a plain PyTorch loop: the definition that the kernels are tested against.

Each function takes the arguments of the op of the same name and returns ``(y, h_n)``, or ``(y, h_n, c_n)`` for the
LSTM. Sequences are ``[T, B, ...]``. The arithmetic, state included, is done in the type of the arguments, so pass
float64 for exact answers. Nothing is checked, and ``algorithm`` is ignored. The ops never fall back to these loops.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, sigmoid, tanh
from torch.nn.functional import linear, logsigmoid, relu, silu

Result = tuple[Tensor, Tensor]


def _choose(mask: Tensor, chosen: Tensor | int, other: Tensor | int, like: Tensor) -> Tensor:
    """A select, which unlike a product with 0 stops NaN. ``mask`` covers the leading dimensions of ``like``."""
    return torch.where(mask.reshape(mask.shape + (1,) * (like.dim() - mask.dim())), chosen, other)


def _valid_steps(sequence: Tensor, lengths: Tensor) -> Tensor:
    """``[T, B]``, true before each sequence's end."""
    return torch.arange(len(sequence), device=sequence.device)[:, None] < lengths.to(sequence.device)


def _zero_padding(sequence: Tensor, lengths: Tensor | None) -> Tensor:
    return sequence if lengths is None else _choose(_valid_steps(sequence, lengths), sequence, 0, like=sequence)


def _loop(
    step: Callable[..., Result],
    inputs: Sequence[Tensor],
    h0: Tensor | None,
    lengths: Tensor | None,
    reset: Tensor | None,
    reverse: bool,
) -> Result:
    """Runs ``y[t], h = step(h, *inputs[t])`` over time. The last input has the shape of ``y``."""
    last = inputs[-1]
    steps = list(zip(*(_zero_padding(sequence, lengths).unbind() for sequence in inputs), strict=True))
    valid = None if lengths is None else _valid_steps(last, lengths)
    cuts = reset if reset is None or valid is None else reset & valid

    h = last.new_zeros(last.shape[1:]) if h0 is None else h0
    outputs = {}
    for t in reversed(range(len(steps))) if reverse else range(len(steps)):
        # The cut lies between steps t-1 and t: a forward run crosses it before step t, and a reverse run after.
        if cuts is not None and not reverse:
            h = _choose(cuts[t], 0, h, like=h)
        outputs[t], stepped = step(h, *steps[t])
        h = stepped if valid is None else _choose(valid[t], stepped, h, like=h)
        if cuts is not None and reverse:
            h = _choose(cuts[t], 0, h, like=h)

    y = torch.stack([outputs[t] for t in range(len(steps))]) if steps else torch.zeros_like(last)
    return _zero_padding(y, lengths), h


def _blend(logit: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """``a first + (1 - a) second`` for ``a = sigmoid(logit)``."""
    return sigmoid(logit) * first + sigmoid(-logit) * second


def _emit(h: Tensor, self_gate: bool) -> Result:
    return (h * silu(h) if self_gate else h), h


def _candidate(c: Tensor, positive: bool) -> Tensor:
    return torch.where(c >= 0, c + 0.5, sigmoid(c)) if positive else c


def _hold(Lambda: Tensor, dt: Tensor) -> Tensor:
    """``(exp(Lambda dt) - 1) / Lambda``. Near 0, where it and its derivative cancel, it comes from its series."""
    z = Lambda * dt
    small = z.abs() < 0.1
    near, series = torch.where(small, z, 0), torch.zeros_like(z)
    for k in range(12, 0, -1):
        series = series * near + 1 / math.factorial(k)
    return torch.where(small, dt * series, (torch.exp(z) - 1) / torch.where(small, 1, Lambda))


def _classic(
    step: Callable[..., list[Tensor]],
    x: Tensor,
    params: Sequence[Tensor],
    first_states: Sequence[Tensor | None],
    lengths: Tensor | None,
    reset: Tensor | None,
    reverse: bool,
    num_layers: int,
    bidirectional: bool,
    dropout: float,
    batch_sizes: Tensor | None,
) -> tuple[Tensor, ...]:
    """The layers and directions of a classic cell, whose states are ``h`` and perhaps ``c``.

    ``step(W_ih x + b_ih, W_hh h + b_hh, *states)`` gives the next states.
    """
    directions = (reverse, not reverse) if bidirectional else (reverse,)
    count = len(params) // (num_layers * len(directions))
    present = None if batch_sizes is None else torch.arange(int(batch_sizes[0])) < batch_sizes[:, None]
    if present is not None:
        lengths = present.sum(0)

    def run(index: int, x: Tensor, backwards: bool) -> tuple[Tensor, ...]:
        W_ih, W_hh, *rest = params[index * count : (index + 1) * count]
        W_hr = rest.pop() if count % 2 else None
        b_ih, b_hh = rest or (None, None)
        widths = [W_hh.shape[1], len(W_hh) // 4][: len(first_states)]

        def joined_step(joined: Tensor, from_input: Tensor) -> Result:
            states = joined.split(widths, 1)
            h, *others = step(from_input, linear(states[0], W_hh, b_hh), *states)
            h = h if W_hr is None else linear(h, W_hr)
            return h, torch.cat([h, *others], 1)

        first = [
            x.new_zeros(x.shape[1], width) if state is None else state[index]
            for state, width in zip(first_states, widths, strict=True)
        ]
        y, last = _loop(joined_step, [linear(x, W_ih, b_ih)], torch.cat(first, 1), lengths, reset, backwards)
        return y[..., : widths[0]], *last.split(widths, 1)  # with no steps, y is as wide as the gates

    last_states: list[Sequence[Tensor]] = []
    for layer in range(num_layers):
        if layer > 0:
            x = torch.nn.functional.dropout(x, dropout)
        if present is not None:
            x = x.new_zeros(*present.shape, x.shape[1]).index_put((present,), x)
        x = _zero_padding(x, lengths)
        results = [run(len(last_states) + side, x, backwards) for side, backwards in enumerate(directions)]
        last_states += [result[1:] for result in results]
        x = torch.cat([result[0] for result in results], 2)
        if present is not None:
            x = x[present]
    return x, *(torch.stack(states) for states in zip(*last_states, strict=True))


# The recurrences take pre-activations, biases included. Signatures are laid out as: inputs, sequence, options.
# fmt: off


def e61_recurrence(
    gate: Tensor, value: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    self_gate: bool = True, algorithm: str = "auto",
) -> Result:
    """``a = sigmoid(gate)``, ``h = a h + (1 - a) value``, ``y = h silu(h)``."""

    def step(h: Tensor, gate: Tensor, value: Tensor) -> Result:
        return _emit(_blend(gate, h, value), self_gate)

    return _loop(step, (gate, value), h0, lengths, reset, reverse)


def e62_recurrence(
    gate: Tensor, value: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    self_gate: bool = True, algorithm: str = "auto",
) -> Result:
    """``k = sigmoid(gate)``, ``h = (1 - k) h + k tanh(value)``, ``y = h silu(h)``."""

    def step(h: Tensor, gate: Tensor, value: Tensor) -> Result:
        return _emit(_blend(gate, tanh(value), h), self_gate)

    return _loop(step, (gate, value), h0, lengths, reset, reverse)


def e63_recurrence(
    gate: Tensor, value: Tensor, W_h: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    self_gate: bool = True, algorithm: str = "auto",
) -> Result:
    """``a = sigmoid(gate)``, ``h = a h + (1 - a) tanh(W_h h + value)``, ``y = h silu(h)``."""

    def step(h: Tensor, gate: Tensor, value: Tensor) -> Result:
        return _emit(_blend(gate, h, tanh(linear(h, W_h) + value)), self_gate)

    return _loop(step, (gate, value), h0, lengths, reset, reverse)


def e63m_recurrence(
    key: Tensor, query: Tensor, value: Tensor, gate: Tensor, W_r: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    scale: float = 1.0, algorithm: str = "auto",
) -> Result:
    """The state ``S`` is ``[B, N, H]``. With ``k = scale key``, ``q = scale query`` and ``a = sigmoid(gate)``:

    ``v = tanh(W_r tanh(S k) + value)``, ``S = diag(a) S + ((1 - a) v) k^T``, ``y = tanh(S q)``.
    """

    def read(S: Tensor, vector: Tensor) -> Tensor:
        return tanh((S @ vector[:, :, None]).squeeze(2))

    def step(S: Tensor, k: Tensor, q: Tensor, value: Tensor, gate: Tensor) -> Result:
        v = tanh(linear(read(S, k), W_r) + value)
        S = sigmoid(gate)[:, :, None] * S + (sigmoid(-gate) * v)[:, :, None] * k[:, None, :]
        return read(S, q), S

    if h0 is None:
        h0 = key.new_zeros(*gate.shape[1:], key.shape[2])
    return _loop(step, (scale * key, scale * query, value, gate), h0, lengths, reset, reverse)


def min_gru_recurrence(
    gate: Tensor, value: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    positive: bool = False, algorithm: str = "auto",
) -> Result:
    """``z = sigmoid(gate)``, ``y = h = (1 - z) h + z value``."""

    def step(h: Tensor, gate: Tensor, value: Tensor) -> Result:
        h = _blend(gate, _candidate(value, positive), h)
        return h, h

    return _loop(step, (gate, value), h0, lengths, reset, reverse)


def min_lstm_recurrence(
    forget: Tensor, write: Tensor, value: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    positive: bool = False, algorithm: str = "auto",
) -> Result:
    """``f = sigmoid(forget)``, ``i = sigmoid(write)``, ``y = h = (f h + i value) / (f + i)``."""

    def step(h: Tensor, forget: Tensor, write: Tensor, value: Tensor) -> Result:
        # f / (f + i) is sigmoid(log f - log i), which stays exact when both gates underflow.
        h = _blend(logsigmoid(forget) - logsigmoid(write), h, _candidate(value, positive))
        return h, h

    return _loop(step, (forget, write, value), h0, lengths, reset, reverse)


def slstm_recurrence(
    write: Tensor, forget: Tensor, value: Tensor, output: Tensor, R: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    algorithm: str = "auto",
) -> Result:
    """With ``R h`` added head by head: ``i = exp(write)``, ``f = sigmoid(forget)``, ``C = f C + i tanh(value)``,

    ``N = f N + i``, ``y = h = sigmoid(output) C / N``. The state ``[B, 4, H]`` is ``h``, ``C / N``, 1 and ``log N``.
    """
    by_head = R.reshape(4, -1, R.shape[1], R.shape[1]) if R.numel() else R.reshape(4, 0, 0, 0)

    def step(state: Tensor, *inputs: Tensor) -> Result:
        h, c, n, m = state.unbind(1)
        products = torch.einsum("gkij,bkj->gbki", by_head, h.reshape(h.shape[0], *by_head.shape[1:3]))
        write, forget, value, output = (torch.stack(inputs) + products.flatten(2)).unbind()
        odds = m + logsigmoid(forget) - write  # of the past against this step
        c = torch.where(n == 0, tanh(value), _blend(odds, c, tanh(value)))
        m = torch.where(n == 0, write, write - logsigmoid(-odds))
        h = sigmoid(output) * c
        return h, torch.stack([h, c, torch.ones_like(n), m], 1)

    if h0 is None:
        h0 = value.new_zeros(value.shape[1], 4, value.shape[2])
    return _loop(step, (write, forget, value, output), h0, lengths, reset, reverse)


def linear_scan(
    a: Tensor, b: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    algorithm: str = "auto",
) -> Result:
    """``y = h = a h + b``, real or complex. ``a`` broadcasts to ``b``."""

    def step(h: Tensor, a: Tensor, b: Tensor) -> Result:
        h = a * h + b
        return h, h

    return _loop(step, (a.expand_as(b), b), h0, lengths, reset, reverse)


# A layer projects all steps, then runs its recurrence. Padding is zeroed first, to keep it out of weight gradients.


def e61(
    x: Tensor, W_alpha: Tensor, b_alpha: Tensor | None, W_v: Tensor, b_v: Tensor | None,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    self_gate: bool = True, algorithm: str = "auto",
) -> Result:
    """E61, the decay-gated cell."""
    x = _zero_padding(x, lengths)
    return e61_recurrence(linear(x, W_alpha, b_alpha), linear(x, W_v, b_v), h0, lengths, reset, reverse, self_gate)


def e62(
    x: Tensor, W_k: Tensor, b_k: Tensor | None, W_v: Tensor, b_v: Tensor | None,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    self_gate: bool = True, algorithm: str = "auto",
) -> Result:
    """E62, the selective-write cell."""
    x = _zero_padding(x, lengths)
    return e62_recurrence(linear(x, W_k, b_k), linear(x, W_v, b_v), h0, lengths, reset, reverse, self_gate)


def e63(
    x: Tensor, W_alpha: Tensor, b_alpha: Tensor | None, W_h: Tensor, W_x: Tensor, b: Tensor | None,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    self_gate: bool = True, algorithm: str = "auto",
) -> Result:
    """E63, the nonlinear delta cell."""
    x = _zero_padding(x, lengths)
    return e63_recurrence(linear(x, W_alpha, b_alpha), linear(x, W_x, b), W_h, h0, lengths, reset, reverse, self_gate)


def e63m(
    x: Tensor, W_k: Tensor, W_q: Tensor, W_x: Tensor, W_r: Tensor, b: Tensor | None, W_alpha: Tensor,
    b_alpha: Tensor | None,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    scale: float = 1.0, algorithm: str = "auto",
) -> Result:
    """E63m, the matrix-state cell."""
    x = _zero_padding(x, lengths)
    key, query, value, gate = linear(x, W_k), linear(x, W_q), linear(x, W_x, b), linear(x, W_alpha, b_alpha)
    return e63m_recurrence(key, query, value, gate, W_r, h0, lengths, reset, reverse, scale)


def min_gru(
    x: Tensor, W_z: Tensor, b_z: Tensor | None, W_h: Tensor, b_h: Tensor | None,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    positive: bool = False, algorithm: str = "auto",
) -> Result:
    """minGRU."""
    x = _zero_padding(x, lengths)
    return min_gru_recurrence(linear(x, W_z, b_z), linear(x, W_h, b_h), h0, lengths, reset, reverse, positive)


def min_lstm(
    x: Tensor, W_f: Tensor, b_f: Tensor | None, W_i: Tensor, b_i: Tensor | None, W_h: Tensor, b_h: Tensor | None,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    positive: bool = False, algorithm: str = "auto",
) -> Result:
    """minLSTM."""
    x = _zero_padding(x, lengths)
    forget, write, value = linear(x, W_f, b_f), linear(x, W_i, b_i), linear(x, W_h, b_h)
    return min_lstm_recurrence(forget, write, value, h0, lengths, reset, reverse, positive)


def slstm(
    x: Tensor, W_i: Tensor, b_i: Tensor | None, W_f: Tensor, b_f: Tensor | None, W_z: Tensor, b_z: Tensor | None,
    W_o: Tensor, b_o: Tensor | None, R: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    algorithm: str = "auto",
) -> Result:
    """The sLSTM."""
    x = _zero_padding(x, lengths)
    write, forget, value, output = linear(x, W_i, b_i), linear(x, W_f, b_f), linear(x, W_z, b_z), linear(x, W_o, b_o)
    return slstm_recurrence(write, forget, value, output, R, h0, lengths, reset, reverse)


def s5(
    u: Tensor, Lambda: Tensor, B: Tensor, C: Tensor, D: Tensor, dt: Tensor,
    h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False,
    algorithm: str = "auto",
) -> Result:
    """``A = exp(Lambda dt)``, ``h = A h + (A - 1) / Lambda (B u)``, ``y = 2 Re(C h) + D u``."""
    u = _zero_padding(u, lengths)
    if dt.dim() == 3:
        dt = _zero_padding(dt.expand(*u.shape[:2], -1), lengths)
    drive = _hold(Lambda, dt) * linear(u.to(B.dtype), B)
    h, h_n = linear_scan(torch.exp(Lambda * dt), drive, h0, lengths, reset, reverse)
    return _zero_padding(2 * linear(h, C).real + D * u, lengths), h_n


# PyTorch's own layers. `params` lists, for each layer and direction: W_ih, W_hh, any b_ih and b_hh, and any W_hr.


def lstm(
    x: Tensor, params: Sequence[Tensor], h0: Tensor | None = None, c0: Tensor | None = None,
    lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False, num_layers: int = 1,
    bidirectional: bool = False, dropout: float = 0.0, batch_sizes: Tensor | None = None, algorithm: str = "auto",
) -> tuple[Tensor, ...]:
    """``c = sigmoid(f) c + sigmoid(i) tanh(g)``, ``y = h = sigmoid(o) tanh(c)``, or ``W_hr`` times that."""

    def step(from_input: Tensor, from_state: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, f, g, o = (from_input + from_state).chunk(4, 1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return [sigmoid(o) * tanh(c), c]

    return _classic(step, x, params, [h0, c0], lengths, reset, reverse, num_layers, bidirectional, dropout, batch_sizes)


def gru(
    x: Tensor, params: Sequence[Tensor], h0: Tensor | None = None,
    lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False, num_layers: int = 1,
    bidirectional: bool = False, dropout: float = 0.0, batch_sizes: Tensor | None = None, algorithm: str = "auto",
) -> tuple[Tensor, ...]:
    """``n = tanh(n_x + sigmoid(r) n_h)``, ``y = h = sigmoid(z) h + (1 - sigmoid(z)) n``."""

    def step(from_input: Tensor, from_state: Tensor, h: Tensor) -> list[Tensor]:
        (r_x, z_x, n_x), (r_h, z_h, n_h) = from_input.chunk(3, 1), from_state.chunk(3, 1)
        return [_blend(z_x + z_h, h, tanh(n_x + sigmoid(r_x + r_h) * n_h))]

    return _classic(step, x, params, [h0], lengths, reset, reverse, num_layers, bidirectional, dropout, batch_sizes)


def rnn_tanh(
    x: Tensor, params: Sequence[Tensor], h0: Tensor | None = None,
    lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False, num_layers: int = 1,
    bidirectional: bool = False, dropout: float = 0.0, batch_sizes: Tensor | None = None, algorithm: str = "auto",
) -> tuple[Tensor, ...]:
    """``y = h = tanh(W_ih x + b_ih + W_hh h + b_hh)``."""

    def step(from_input: Tensor, from_state: Tensor, h: Tensor) -> list[Tensor]:
        return [tanh(from_input + from_state)]

    return _classic(step, x, params, [h0], lengths, reset, reverse, num_layers, bidirectional, dropout, batch_sizes)


def rnn_relu(
    x: Tensor, params: Sequence[Tensor], h0: Tensor | None = None,
    lengths: Tensor | None = None, reset: Tensor | None = None, reverse: bool = False, num_layers: int = 1,
    bidirectional: bool = False, dropout: float = 0.0, batch_sizes: Tensor | None = None, algorithm: str = "auto",
) -> tuple[Tensor, ...]:
    """``y = h = relu(W_ih x + b_ih + W_hh h + b_hh)``."""

    def step(from_input: Tensor, from_state: Tensor, h: Tensor) -> list[Tensor]:
        return [relu(from_input + from_state)]

    return _classic(step, x, params, [h0], lengths, reset, reverse, num_layers, bidirectional, dropout, batch_sizes)
