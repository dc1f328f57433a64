"""The JSON description in a model file, and the model that it stands for."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from elman.nn._cell import cell_options
from elman.nn._models import LanguageModel, Model, SequenceModel

FORMAT_VERSION = 1
CLASSES: dict[str, type[LanguageModel | SequenceModel]] = {
    "LanguageModel": LanguageModel,
    "SequenceModel": SequenceModel,
}


class WithoutInitialValues(TorchFunctionMode):
    """Skips in-place ops on meta tensors. They compute nothing, but the first one takes seconds to import Dynamo."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if name in ("normal_", "uniform_", "kaiming_uniform_", "fill_", "zero_", "copy_") and target.is_meta:
            return target
        return func(*args, **kwargs)


def describe(model: Model, y: Tensor, state: Tensor) -> dict[str, Any]:
    """Describes the model as it is now, which gave `y` and `state`. "changed" tells what no argument can express."""
    description = {
        "format_version": FORMAT_VERSION,
        "class": type(model).__name__,
        **model._description(),
        "outputs": y.size(2),
        "state_size": state.size(1),
        "arguments": dict(model._arguments),
    }
    if CLASSES.get(description["class"]) is type(model):
        description["arguments"].update(_options_set_later(model, _empty_model(description)))
        if change := _first_change(model, description):
            description["changed"] = change
    elif description["class"] in CLASSES:
        description["changed"] = f"its class is {type(model).__module__}.{type(model).__qualname__}"
    return description


def rebuild(description: dict[str, Any], state_dict: dict[str, Tensor]) -> LanguageModel | SequenceModel:
    model = _empty_model(description)
    model.load_state_dict(state_dict, assign=True)
    return model.eval()


def check_rebuildable(description: dict[str, Any]) -> None:
    if description["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {description['format_version']}, but this Elman reads up to {FORMAT_VERSION}. "
            "Upgrade Elman"
        )
    if "streaming" in description:
        raise ValueError(f"it holds a trace of a {description['class']}, whose weights elman.load_weights reads")
    if description["class"] not in CLASSES:
        raise ValueError(f"it holds a {description['class']}, and only {' and '.join(CLASSES)} can be rebuilt")
    if "changed" in description:
        raise ValueError(f"its model was changed after construction, and cannot be rebuilt: {description['changed']}")


def _empty_model(description: dict[str, Any]) -> LanguageModel | SequenceModel:
    with WithoutInitialValues():
        model = CLASSES[description["class"]](**description["arguments"], device="meta")
        if head := description.get("own_head"):
            dim = description["arguments"]["dim"]
            model.lm_head = nn.Linear(dim, description["outputs"], head["bias"], device="meta")
    if isinstance(model, SequenceModel):
        model._table = description.get("table")
    return model


def _options_set_later(model: Model, fresh: Model) -> dict[str, Any]:
    """The constructor's arguments for attributes that were assigned to afterwards, as the first block has them."""
    block, fresh_block = next(iter(model.layers), fresh.layers[0]), fresh.layers[0]
    places = {name: ("cell", name) for name in cell_options(model._arguments["cell"]) if name != "reverse"}
    options = {}
    for option, (part, name) in {**places, "dropout": ("dropout", "p")}.items():
        initial = getattr(getattr(fresh_block, part), name, None)
        value = getattr(getattr(block, part, None), name, initial)
        if (option == "dropout" or isinstance(initial, bool | str)) and value != initial:
            options[option] = value
    if isinstance(model, SequenceModel):
        options["task"] = model.task
    return options


def _first_change(model: Model, description: dict[str, Any]) -> str | None:
    """How the model differs from the one that its description and weights rebuild."""
    try:
        rebuilt = rebuild(description, model.state_dict())
    except (RuntimeError, TypeError, ValueError) as error:
        return " ".join(str(error).split())[:300]
    modules = dict(model.named_modules(remove_duplicate=False))
    expected_modules = dict(rebuilt.named_modules(remove_duplicate=False))
    if odd := sorted(modules.keys() ^ expected_modules.keys()):
        return f"{odd[0]} was added or removed"
    for path, expected in expected_modules.items():
        module, name = modules[path], path or "the model"
        if type(module) is not type(expected):
            return f"{name} is a {type(module).__name__}, not a {type(expected).__name__}"
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            return f"{name} has a hook or another forward"
        for key, wanted in vars(expected).items():
            is_setting = isinstance(wanted, int | float | str | None) and key not in _BOOKKEEPING
            if is_setting and not _same(value := getattr(module, key, None), wanted):
                return f"{key} of {name} is {value!r}, not {wanted!r}"
    return None


_BOOKKEEPING = ("training", "_was_tied", "_is_full_backward_hook")


def _same(value: Any, wanted: Any) -> bool:
    if isinstance(value, float) and isinstance(wanted, float):
        return math.isclose(value, wanted, rel_tol=torch.finfo(torch.float32).eps)  # E63m's scale comes from a buffer
    return bool(value == wanted)
