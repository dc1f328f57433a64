"""Copies of a module for export, in which pruning, weight norm and other parametrisations are ordinary weights."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# Hooks that compute a weight before each call, and the endings of the names of the tensors that they compute it from.
_SOURCES = {BasePruningMethod: ("_orig", "_mask"), WeightNorm: ("_g", "_v"), SpectralNorm: ("_orig", "_u", "_v")}


def evaluation_copy(model: nn.Module) -> nn.Module:
    """A deep copy in evaluation mode, without the wrappers of DDP and `torch.compile`."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return evaluation_copy(model.module)
    if (inner := getattr(model, "_orig_mod", None)) is not None:
        return evaluation_copy(inner)
    # deepcopy refuses a tensor that autograd has computed, as those hooks' weights are.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in (*vars(module).values(), *module._buffers.values(), *vars(module).get("_flat_weights", ()))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    # The copy of a scripted module holds clones of its parameters, which are not leaves.
    with torch.enable_grad():
        model = copy.deepcopy(model, computed).eval()
    for parameter in model.parameters():
        if not parameter.is_leaf:
            parameter.detach_().requires_grad_()
    return model


def make_weights_plain(model: nn.Module) -> None:
    """Replaces each computed weight by its value.

    PyTorch's own `remove` functions will not do. They write to the source tensor, which may be tied to another weight,
    and to the class that a parametrised module shares with its copies.
    """
    for module in list(model.modules()):
        if parametrize.is_parametrized(module):
            _drop_parametrisations(module)
        for key, hook in list(module._forward_pre_hooks.items()):
            for kind, endings in _SOURCES.items():
                if isinstance(hook, kind):
                    del module._forward_pre_hooks[key]
                    name = hook._tensor_name if isinstance(hook, BasePruningMethod) else hook.name  # type: ignore[attr-defined]
                    hook(module, ())
                    value, sources = getattr(module, name), [getattr(module, name + ending) for ending in endings]
                    for ending in ("", *endings):
                        delattr(module, name + ending)
                    _install(module, name, value, sources)


def _drop_parametrisations(module: nn.Module) -> None:
    chains = dict(module.get_submodule("parametrizations").named_children())
    with torch.no_grad():
        values = {name: getattr(module, name) for name in chains}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    for name, chain in chains.items():
        _install(module, name, values[name], list(chain.parameters()))


def _install(module: nn.Module, name: str, value: Tensor, sources: list[Tensor]) -> None:
    parameters = [source for source in sources if isinstance(source, nn.Parameter)]
    value = value.detach().clone(memory_format=torch.contiguous_format)
    if parameters:
        setattr(module, name, nn.Parameter(value, any(parameter.requires_grad for parameter in parameters)))
    else:
        module.register_buffer(name, value)
