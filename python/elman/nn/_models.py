"""Whole models, with the calling convention that the C++ runtime expects."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from elman.nn._block import Block, make_norm
from elman.nn._cell import CELLS, cell_class
from elman.nn._common import (
    Device,
    Module,
    as_lengths,
    as_reset,
    check_count,
    check_range,
    check_shape,
    full_precision,
    padding_mask,
)
from elman.nn._tracing import is_fx_proxy, record_as_leaf


def _expanded(name: str, dim: int, factor: float) -> int:
    check_range(name, factor, 0)
    size = int(dim * factor)
    if size < 1:
        raise ValueError(f"dim * {name} must be at least 1, but got {dim} * {factor}")
    return size


def _differ(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return True
    return not (first.is_meta or first.allclose(second.to(first), rtol=0, atol=0, equal_nan=True))


class Model(Module):
    """The residual blocks and last norm that every model has, and their flat state."""

    def __init__(
        self,
        cell: str,
        dim: int,
        depth: int,
        expansion: float,
        dropout: float,
        conv: int,
        mlp: float,
        device: Device,
        dtype: torch.dtype | None,
        cell_options: dict[str, Any],
    ) -> None:
        super().__init__()
        check_count("dim", dim)
        check_count("depth", depth)
        check_count("conv", conv, minimum=0)
        check_range("dropout", dropout, 0, 1)
        if "reverse" in cell_options:
            raise TypeError("a model has no option 'reverse': it carries its state forward in time")
        inner = _expanded("expansion", dim, expansion)
        mlp_inner = _expanded("mlp", dim, mlp) if mlp else 0
        blocks = [
            Block(cell, dim, inner, dropout, int(conv), mlp_inner, device, dtype, cell_options) for _ in range(depth)
        ]
        self.layer_norms = nn.ModuleList(make_norm(dim, device, dtype) for _ in blocks)
        self.layers: Any = nn.ModuleList(blocks)
        self.norm = make_norm(dim, device, dtype)
        self.state_size = sum(block.state_size for block in blocks)
        self._arguments: dict[str, Any] = dict(
            cell=cell, dim=dim, depth=depth, expansion=expansion, dropout=dropout, conv=conv, mlp=mlp, **cell_options
        )

    def reset_parameters(self) -> None:
        """Draws new initial weights for the whole model."""
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                cast(Any, module).reset_parameters()
        self._initialise_ends()

    def _initialise_ends(self) -> None:
        """Sets the initial values, around the blocks, that differ from PyTorch's defaults."""
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        """What a model file says of this model's input and task."""
        raise NotImplementedError

    def _check_call(self, x: Tensor, state: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> None:
        check_shape("state", state, "[B, S]", [x.size(0), self.state_size])
        check_shape("lengths", lengths, "[B]", [x.size(0)])
        check_shape("reset", reset, "[B, T]", [x.size(0), x.size(1)])

    def _run_blocks(
        self, x: Tensor, state: Tensor | None, lengths: Tensor | None, reset: Tensor | None, dt: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if state is not None:
            state = state.to(torch.promote_types(x.dtype, torch.float32))
        reset = as_reset(reset)
        pieces: list[Tensor] = []
        start = 0
        for norm, layer in zip(self.layer_norms, self.layers):  # noqa: B905 (TorchScript's zip has no `strict`)
            own_state = None if state is None else state.narrow(1, start, layer.state_size)
            x, own_pieces = layer(x, norm(x), own_state, lengths, reset, dt)
            pieces += own_pieces
            start += layer.state_size
        return self.norm(x), torch.cat(pieces, 1)


class LanguageModel(Model):
    """An embedding, `depth` residual blocks around a cell, a last RMSNorm, and a head tied to the embedding.

    `expansion` is the cell's width over `dim`, `conv` the width of a causal convolution before the cell, and `mlp` the
    width over `dim` of an MLP after it; 0 leaves either out. Further keywords go to every cell.
    """

    def __init__(
        self,
        cell: str,
        dim: int,
        depth: int,
        vocab_size: int = 256,
        expansion: float = 1.0,
        *,
        dropout: float = 0.0,
        conv: int = 0,
        mlp: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **cell_options: Any,
    ) -> None:
        check_count("vocab_size", vocab_size)
        super().__init__(cell, dim, depth, expansion, dropout, conv, mlp, device, dtype, cell_options)
        self.vocab_size = int(vocab_size)
        self._arguments.update(vocab_size=vocab_size)
        self.embedding = nn.Embedding(vocab_size, dim, device=device, dtype=dtype)
        self.lm_head = nn.Linear(dim, vocab_size, bias=False, device="meta")
        self._was_tied = True
        self._tie_head()
        self.register_load_state_dict_post_hook(LanguageModel._tie_head)
        self._initialise_ends()

    @torch.no_grad()
    def _initialise_ends(self) -> None:
        self.embedding.weight.normal_(std=0.02)
        # At first the blocks add little to a token's embedding, so with gains of 1 the tied head would give that same
        # token a logit of up to 0.02 dim. Alternating signs cancel it, and the loss starts near log(vocab_size).
        self.norm.weight[1::2] = -1

    def forward(
        self, x: Tensor, state: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Maps tokens `[B, T]` and a state `[B, state_size]` to logits `[B, T, vocab_size]` and the next state."""
        if not torch.jit.is_scripting():
            if is_fx_proxy(x):
                return record_as_leaf(self, x, state, lengths, reset)
            lengths = as_lengths(lengths)
        if x.dim() != 2:
            raise ValueError(f"x must be tokens of shape [B, T], but got {list(x.shape)}")
        if x.dtype not in (torch.int64, torch.int32):
            raise TypeError(f"x must be tokens of type int64 or int32, but got {x.dtype}")
        self._check_call(x, state, lengths, reset)
        padding = None if lengths is None else padding_mask(lengths, x.size(1), x.device)
        if padding is not None:
            x = x.masked_fill(padding, 0)
        y, state = self._run_blocks(self.embedding(x), state, lengths, reset, None)
        if padding is not None:
            y = y.masked_fill(padding.unsqueeze(2), 0.0)
        return self.lm_head(y), state

    def _description(self) -> dict[str, Any]:
        vocab_size = getattr(self.embedding, "num_embeddings", self.vocab_size)
        description = {"input": "tokens", "task": "language", "vocab_size": vocab_size}
        if not self._head_is_tied():
            description["own_head"] = {"bias": getattr(self.lm_head, "bias", None) is not None}
        return description

    def _head_is_tied(self) -> bool:
        """False once the user has replaced, pruned or parametrised the head or the embedding."""
        head = self.lm_head._parameters.get("weight")
        return head is not None and head is self.embedding._parameters.get("weight")

    # to_empty() and load_state_dict(assign=True) replace parameters one by one, which would untie the head.
    def _tie_head(self, *_: Any) -> None:
        if self._was_tied:
            self.lm_head.weight = self.embedding.weight

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self._was_tied = self._head_is_tied()
        super()._apply(fn, recurse)
        self._tie_head()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self._was_tied = self._head_is_tied()
        embedding, head = (state_dict.get(prefix + key) for key in ("embedding.weight", "lm_head.weight"))
        if self._was_tied and embedding is not None and head is not None and _differ(embedding, head):
            raise ValueError(f"{prefix}lm_head.weight differs from {prefix}embedding.weight, but this model ties them")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class SequenceModel(Model):
    """The blocks of `LanguageModel`, between linear maps from `features` real inputs and to `outputs` results.

    `task` is "regression" or "classification". The buffers `input_mean`, `input_std`, `target_mean` and `target_std`
    are applied in float32, whatever the weights' type. With `timed`, the last of the features is S5's `dt`, and is not
    normalised. With `residual`, the first `outputs` features are the targets' latest values, and are added to the
    results: the blocks learn the change, which `target_mean` and `target_std` then describe.
    """

    __constants__ = ("residual",)
    residual = False

    _never_half = ("input_mean", "input_std", "target_mean", "target_std")

    # The rules that turn a table into this model's features, if it was made for one. Its file's description keeps them.
    _table: dict[str, Any] | None = None
    __jit_ignored_attributes__ = ("_table",)

    input_mean: Tensor
    input_std: Tensor
    target_mean: Tensor
    target_std: Tensor

    def __init__(
        self,
        cell: str,
        features: int,
        outputs: int,
        dim: int,
        depth: int,
        task: str = "regression",
        expansion: float = 1.0,
        *,
        timed: bool = False,
        dropout: float = 0.0,
        conv: int = 0,
        mlp: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        residual: bool = False,
        **cell_options: Any,
    ) -> None:
        if task not in ("regression", "classification"):
            raise ValueError(f"task must be regression or classification, but got {task!r}")
        if timed and not cell_class(cell)._takes_dt:
            able = " or ".join(name for name, kind in CELLS.items() if kind._takes_dt)
            raise ValueError(f"timed needs the cell {able}, but got {cell!r}")
        check_count("features of a timed model, dt included," if timed else "features", features, 2 if timed else 1)
        check_count("outputs", outputs)
        if residual and (task != "regression" or features - timed < outputs):
            raise ValueError("residual needs regression, and a feature for each output")
        super().__init__(cell, dim, depth, expansion, dropout, conv, mlp, device, dtype, cell_options)
        self.features = int(features)
        self.outputs = int(outputs)
        self.task = task
        self.timed = timed
        self._arguments.update(features=features, outputs=outputs, task=task, timed=timed)
        self.residual = bool(residual)
        if residual:  # the arguments are part of a model's fingerprint, which must stay as it is for all others
            self._arguments.update(residual=True)
        self.encoder = nn.Linear(features - 1 if timed else features, dim, device=device, dtype=dtype)
        self.head = nn.Linear(dim, outputs, device=device, dtype=dtype)
        for name in self._never_half:
            size = features if name.startswith("input") else outputs
            self.register_buffer(name, torch.empty(size, device=device, dtype=full_precision(dtype)))
        self._initialise_ends()

    def _initialise_ends(self) -> None:
        for name in self._never_half:
            getattr(self, name).fill_(1.0 if name.endswith("std") else 0.0)
        if self.residual:  # training starts from the naive forecast
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)

    def forward(
        self, x: Tensor, state: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Maps raw features `[B, T, features]` and a state to `[B, T, outputs]` and the next state.

        The results are logits for classification, and in the targets' own units for regression.
        """
        if not torch.jit.is_scripting():
            if is_fx_proxy(x):
                return record_as_leaf(self, x, state, lengths, reset)
            lengths = as_lengths(lengths)
        if x.dim() != 3 or x.size(2) != self.features:
            raise ValueError(f"x must have shape [B, T, {self.features}], but got {list(x.shape)}")
        self._check_call(x, state, lengths, reset)
        padding = None if lengths is None else padding_mask(lengths, x.size(1), x.device).unsqueeze(2)
        dt = x[:, :, -1] if self.timed else None
        count = self.encoder.in_features
        normed = (x[:, :, :count] - self.input_mean[:count]) / self.input_std[:count]
        if padding is not None:
            normed = normed.masked_fill(padding, 0.0)
        # The second cast undoes autocast's: the fused norm needs the residual stream in its weight's type.
        dtype = self.norm.weight.dtype
        y, state = self._run_blocks(self.encoder(normed.to(dtype)).to(dtype), state, lengths, reset, dt)
        y = self.head(y).to(self.target_mean.dtype)
        if self.task == "regression":
            y = torch.addcmul(self.target_mean, y, self.target_std)
        if self.residual:
            y = y + x[:, :, : self.outputs].to(y.dtype)
        if padding is not None:
            y = y.masked_fill(padding, 0.0)
        return y, state

    def _description(self) -> dict[str, Any]:
        description = {"input": "features", "task": self.task, "features": self.features}
        return {**description, "table": self._table} if self._table else description
