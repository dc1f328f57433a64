"""Lets the suite call the LSTM, GRU and simple RNN as it calls the other ops: by named weights, with one state.

A weight is named as in PyTorch, less the `_l0` of the first layer: `W_ih`, `b_hh_reverse`, `W_hr_l1`. The state is
`[B, S]`: for each layer and direction in turn `h`, and then any `c`.
"""

import torch

OPS = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}  # and their numbers of gates
KINDS = ("W_ih", "W_hh", "b_ih", "b_hh", "W_hr")


def suffixes(num_layers, bidirectional):
    directions = ["", "_reverse"] if bidirectional else [""]
    return [(f"_l{layer}" if layer else "") + direction for layer in range(num_layers) for direction in directions]


def listed(op, h0=None, num_layers=1, bidirectional=False, **arguments):
    """The op's own keyword arguments."""
    own = suffixes(num_layers, bidirectional)
    weights = [arguments.pop(kind + suffix, None) for suffix in own for kind in KINDS]
    params = [weight for weight in weights if weight is not None]
    if h0 is not None:
        states = h0.unflatten(-1, (len(own), h0.shape[-1] // len(own))).movedim(-2, 0)
        if op == "lstm":
            W_hr = weights[KINDS.index("W_hr")]
            width = states.shape[-1] // 2 if W_hr is None else len(W_hr)
            arguments.update(h0=states[..., :width], c0=states[..., width:])
        else:
            arguments.update(h0=states)
    return {**arguments, "params": params, "num_layers": num_layers, "bidirectional": bidirectional}


def joined(y, *states):
    return y, torch.cat(states, 2).transpose(0, 1).flatten(1)


def by_name(op, function):
    return lambda **arguments: joined(*function(**listed(op, **arguments)))


def by_pytorch(op):
    """PyTorch's own layer, for problems with no masks."""

    def run(x, params, h0, c0=None, num_layers=1, bidirectional=False):
        has_biases = any(weight.dim() == 1 for weight in params)
        state = h0 if c0 is None else (h0, c0)
        return getattr(torch, op)(x, state, params, has_biases, num_layers, 0.0, True, bidirectional, False)

    return by_name(op, run)
