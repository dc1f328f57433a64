"""The S5 state-space layer (arXiv 2208.04933)."""

import functools
import math

import torch
from torch import Tensor, nn

from elman.nn._cell import Cell
from elman.nn._common import Device, as_reset, check_shape, full_precision, padding_mask

_MIN_STEP, _MAX_STEP = 0.001, 0.1


@functools.cache
def _hippo_frequencies(pairs: int) -> tuple[float, ...]:
    """The positive imaginary parts of the eigenvalues of HiPPO-N of size `2 * pairs`, in rising order.

    That matrix is -1/2 on the diagonal plus a skew-symmetric part, whose singular values are these, each twice.
    """
    root = torch.arange(0.5, 2 * pairs, device="cpu", dtype=torch.float64).sqrt()
    upper = torch.outer(root, root).triu(1)
    return tuple(torch.linalg.svdvals(upper - upper.T)[::2].flip(0).tolist())


class S5(Cell, name="s5"):
    """`A = exp(Lambda dt)`, `h = A h + (A - 1) / Lambda (B x)`, `y = 2 Re(C h) + D x`.

    The state is complex `[B, hidden_size]`, and `y` has the size of `x`. All parameters are real:
    `Lambda = -exp(Lambda_log_decay) + i Lambda_frequency`, `dt = exp(log_dt)`, and the last dimension of `B` and `C`
    holds real and imaginary parts.
    """

    _never_half = ("Lambda_log_decay", "Lambda_frequency", "log_dt")
    _takes_dt = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        reverse: bool = False,
        algorithm: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, reverse, algorithm)

        def parameter(*shape: int, dtype: torch.dtype | None) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.Lambda_log_decay = parameter(hidden_size, dtype=full_precision(dtype))
        self.Lambda_frequency = parameter(hidden_size, dtype=full_precision(dtype))
        self.log_dt = parameter(hidden_size, dtype=full_precision(dtype))
        self.B = parameter(hidden_size, input_size, 2, dtype=dtype)
        self.C = parameter(input_size, hidden_size, 2, dtype=dtype)
        self.D = parameter(input_size, dtype=dtype)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws new initial weights."""
        if self.log_dt.is_meta:
            return
        self.Lambda_log_decay.fill_(math.log(0.5))
        self.Lambda_frequency.copy_(self.log_dt.new_tensor(_hippo_frequencies(self.hidden_size)))
        self.log_dt.uniform_(math.log(_MIN_STEP), math.log(_MAX_STEP))
        # The paper rotates LeCun-normal matrices into HiPPO-N's eigenbasis. That is unitary, so they stay normal.
        self.B.normal_(std=(2 * self.input_size) ** -0.5)
        self.C.normal_(std=(4 * self.hidden_size) ** -0.5)
        self.D.normal_()

    def forward(
        self,
        x: Tensor,
        h0: Tensor | None = None,
        lengths: Tensor | None = None,
        reset: Tensor | None = None,
        dt: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`dt [T, B]` is the time that each step spans; it multiplies the learned step."""
        if not torch.jit.is_scripting():
            return self._call_eagerly(x, h0, lengths, reset, dt)
        return self._run(x, h0, lengths, as_reset(reset), dt)

    def _run(
        self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None, dt: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        step = self.log_dt.exp()
        if dt is not None:
            check_shape("dt", dt, "[T, B]", list(x.shape[:2]))
            check_shape("lengths", lengths, "[B]", [x.size(1)])
            if lengths is not None:
                # A NaN in the padding would reach the gradient of log_dt, as NaN times 0.
                dt = dt.masked_fill(padding_mask(lengths, x.size(0), x.device).t(), 0.0)
            step = dt.to(step.dtype).unsqueeze(2) * step
        Lambda = torch.complex(-self.Lambda_log_decay.exp(), self.Lambda_frequency)
        B = torch.view_as_complex(self.B.to(step.dtype))
        C = torch.view_as_complex(self.C.to(step.dtype))
        return torch.ops.elman.s5(x, Lambda, B, C, self.D, step, h0, lengths, reset, self.reverse, self.algorithm)

    def _output_size(self) -> int:
        return self.input_size

    def _state_size(self) -> int:
        return 2 * self.hidden_size

    def _unflatten_state(self, flat: Tensor) -> Tensor:
        return torch.complex(flat[:, : self.hidden_size], flat[:, self.hidden_size :])

    def _flatten_state(self, state: Tensor) -> list[Tensor]:
        # Not interleaved: a complex view fails where this part of a model's state starts at an odd offset.
        return [state.real, state.imag]
