"""Where training a trace would differ from training the model."""

import copy

import torch

from elman._streaming.convert import Conversion
from elman._streaming.original import Original, Refusal
from elman._streaming.proof import first_difference, record
from elman._streaming.tensors import as_real, peak, tensors_in
from elman._streaming.trial import Runner, changed_weights


def why_not_trainable(conversion: Conversion, trace: Runner) -> str | None:
    """`trace` shares its parameters with the model."""
    return _frozen_module(conversion.original) or _causal_by_its_weights(conversion, trace)


def _frozen_module(original: Original) -> str | None:
    """A trace holds what each eager module does in evaluation mode. Scripted modules keep both modes."""
    original = copy.copy(original)
    original.model = copy.deepcopy(original.model)  # a batch norm that trains changes its buffers
    x = original.random_input(4, 32)
    evaluated = record(original, lambda: original.from_fresh(x))
    for module in original.model.train().modules():
        if isinstance(module, torch.jit.ScriptModule):
            module.eval()
    try:
        name = first_difference(evaluated, record(original, lambda: original.from_fresh(x)))
    except Exception as error:  # the user's code may raise anything
        return f"the model fails in training mode: {error}"
    return name and (
        f"{name} works otherwise in training, as dropout and batch norm do, and the file holds it frozen in evaluation "
        "mode. Fine-tune the model in PyTorch, or export it without that"
    )


def _causal_by_its_weights(conversion: Conversion, trace: Runner) -> str | None:
    """Zeros in the weights may hide a flaw, as in a centred convolution with a mask. A random update shows it."""
    weights = [parameter for parameter in conversion.step.parameters() if parameter.requires_grad]
    try:
        with changed_weights(weights, lambda old: old + 0.03 * (peak(as_real(old)) or 1) * torch.randn_like(old)):
            if not weights or conversion.proof.agrees_with_new_weights(trace, conversion.step.state_size):
                return None
    except (Refusal, RuntimeError) as error:
        return f"the model fails after a small change to its weights: {error}"
    return (
        "after a small change to its weights, the file no longer equals the model. Zeros or a mask in the weights may "
        "be all that keeps it from looking ahead"
    )


@torch.enable_grad()
def freeze_shielded(original: Original) -> None:
    """A trace forgets `torch.no_grad()`. So each parameter that autograd does not reach stops requiring a gradient."""
    nodes = [tensor.grad_fn for tensor in tensors_in(original.from_fresh(original.random_input(2, 4)))]
    seen = set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    reached = {id(getattr(node, "variable", None)) for node in seen}
    for parameter in original.model.parameters():
        parameter.requires_grad_(id(parameter) in reached)
