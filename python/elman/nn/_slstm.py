"""The sLSTM."""

import torch
from torch import Tensor

from elman.nn._common import Device, check_count
from elman.nn._gated import _Gated


class SLSTM(_Gated, name="slstm"):
    """The sLSTM of the xLSTM paper (arXiv 2405.04517): an LSTM with an exponential input gate and a normaliser.

    Each of its `heads` sees only its own part of `h`, so `R` is `[4 * hidden_size, hidden_size / heads]`. The state is
    `[B, 4, hidden_size]`: `h`, `c`, `n` and the stabiliser `m`.
    """

    _names = ("W_i", "b_i", "W_f", "b_f", "W_z", "b_z", "W_o", "b_o", "R")
    _recurrent = "R"
    _keep_bias = "b_f"
    _algorithms = ("auto", "persistent", "stepwise")
    _shown = ("heads", "bias")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        heads: int = 1,
        bias: bool = True,
        *,
        max_timescale: float | None = None,
        reverse: bool = False,
        algorithm: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, reverse, algorithm)
        check_count("heads", heads)
        if hidden_size % heads:
            raise ValueError(f"heads must divide hidden_size = {hidden_size}, but is {heads}")
        self.heads = int(heads)
        self._make_parameters(bias, max_timescale, device, dtype)
        self.reset_parameters()

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.slstm(
            x, self.W_i, self.b_i, self.W_f, self.b_f, self.W_z, self.b_z, self.W_o, self.b_o, self.R,
            h0, lengths, reset, self.reverse, self.algorithm,
        )  # fmt: skip

    def _recurrent_shape(self) -> tuple[int, int]:
        return 4 * self.hidden_size, self.hidden_size // self.heads

    def _state_size(self) -> int:
        return 4 * self.hidden_size

    def _unflatten_state(self, flat: Tensor) -> Tensor:
        return flat.unflatten(1, (4, self.hidden_size))
