"""The state that a model takes and returns, `y, state = model(x, state)`: its nesting, its axes, and how it starts."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from elman._streaming.original import Original, Refusal
from elman._streaming.tensors import agree, copied, tensors_in

_MOST_GUESSES = 512


def _by_name(state: Any) -> dict[str, Any]:
    """Each leaf under a name such as `state['lstm'][0]`, which is the same for a list and a tuple."""
    return {"state" + keystr(path): leaf for path, leaf in tree_flatten_with_path(state)[0]}


class OwnState:
    """A nested state, seen as a list of tensors. `fresh` holds those of one new stream."""

    def __init__(self, nested: Any, fresh: list[Tensor], batch_axes: list[int]) -> None:
        self._names, self._nesting = list(_by_name(nested)), tree_flatten_with_path(nested)[1]
        self._tensor_names = [name for name, leaf in _by_name(nested).items() if leaf is not None]
        self.fresh, self.batch_axes = fresh, batch_axes

    def leaves(self, nested: Any) -> list[Tensor]:
        named = _by_name(nested)
        return [named[name] for name in self._tensor_names]

    def nested(self, leaves: list[Tensor]) -> Any:
        named = dict(zip(self._tensor_names, leaves, strict=True))
        return tree_unflatten([named.get(name) for name in self._names], self._nesting)

    def fresh_leaves(self, batch: int) -> list[Tensor]:
        return [torch.cat([leaf] * batch, axis) for leaf, axis in zip(self.fresh, self.batch_axes, strict=True)]


def needs_state(model: nn.Module) -> bool | None:
    """Whether `forward` needs a second argument. False if that has a default, and None if there is none."""
    if schema := getattr(model.forward, "schema", None):  # a scripted module
        needed = [not argument.has_default_value() for argument in schema.arguments[1:]]
    else:
        parameters = inspect.signature(model.forward).parameters.values()
        needed = [one.default is one.empty for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return needed[1] if len(needed) > 1 else None


def find_own_state(original: Original, state: Any) -> tuple[OwnState | None, str]:
    """`state` is the user's fresh state for the example, or None. The text says why a second argument is no state."""
    needed = needs_state(original.model)
    if state is not None:
        return _from_start(original, original.random_input(len(original.example), original.example_steps), state), ""
    if needed is None:
        return None, ""
    x = original.random_input(7, original.example_steps)  # few other axes are 7 long
    try:
        return _from_start(original, x, *[None] * needed), ""
    except Refusal as refusal:
        # An optional argument may be something else, such as lengths, or stand for a learned state. The model then runs
        # without it, and the proof shows whether all is carried. For frames, nothing could show that.
        if needed or original.frames:
            raise
        return None, f". Its second argument was not taken for a state, because {refusal}"


def _from_start(original: Original, x: Tensor, *start: Any) -> OwnState:
    """`start` is what begins a sequence: the fresh state, a placeholder such as None, or no argument at all."""
    given = {name: leaf for name, leaf in _by_name(start[0] if start else None).items() if isinstance(leaf, Tensor)}
    result = original.call_with(x.clone(), *copied(start))
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Refusal(f"the model takes a state, so it must return the pair (y, state), but it returns {_kind(result)}")
    returned = result[1]

    fresh = {}
    for name, leaf in _by_name(returned).items():
        if isinstance(leaf, Tensor):
            fits = name in given and given[name].numel() > 0
            if fits:
                _check_size(name, given[name], leaf)
            fresh[name] = given[name].to(leaf.dtype) if fits else torch.zeros_like(leaf)
        elif leaf is not None:
            raise Refusal(f"{name} is of type {type(leaf).__name__}, but must be a tensor with an axis for the batch")

    own = OwnState(returned, [], [])
    try:
        again = original.call_with(x.clone(), own.nested(copied(list(fresh.values()))))
    except Exception as error:  # the user's code may raise anything
        raise Refusal(f"the model does not take zeros for the state that it returns: {error}") from error
    for (name, leaf), next_leaf in zip(fresh.items(), own.leaves(again[1]), strict=True):
        _check_size(name, leaf, next_leaf)
    if not all(agree(*pair, 1e-5) for pair in zip(tensors_in(again), tensors_in(result), strict=True)):
        raise Refusal("a new sequence does not start from a state of zeros; pass the fresh state for example as state=")
    return _with_batch_axes(original, x, returned, fresh)


def _check_size(name: str, given: Tensor, returned: Tensor) -> None:
    if given.shape != returned.shape:
        raise Refusal(
            f"{name} goes in as {list(given.shape)} and comes back as {list(returned.shape)}, but a stream's state "
            "must keep its size"
        )


def _kind(value: Any) -> str:
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, tuple | list) else "")


def _with_batch_axes(original: Original, x: Tensor, nested: Any, fresh: dict[str, Tensor]) -> OwnState:
    """Tries each choice of batch axes with one stream more, until the model takes the state and returns its like."""
    batch = len(x)
    wider = torch.cat([x, x[:1]])
    for name, leaf in fresh.items():
        if not any(size > 0 and size % batch == 0 for size in leaf.shape):
            raise Refusal(f"{name} has the shape {list(leaf.shape)}, with no axis for the batch of {batch}")
    for axes in itertools.islice(_guesses([leaf.shape for leaf in fresh.values()], batch), _MOST_GUESSES):
        streams = [leaf.chunk(batch, axis) for leaf, axis in zip(fresh.values(), axes, strict=True)]
        own = OwnState(nested, [rows[0].clone() for rows in streams], axes)
        leaves = own.fresh_leaves(batch + 1)
        try:
            returned = own.leaves(original.call_with(wider.clone(), own.nested(leaves))[1])
        except Exception:  # a wrong guess may raise anything
            continue
        if [leaf.shape for leaf in returned] == [leaf.shape for leaf in leaves]:
            for name, rows in zip(fresh, streams, strict=True):
                if not all(torch.equal(row, rows[0]) for row in rows):
                    raise Refusal(f"{name} differs from row to row, but every stream starts from the same state")
            return own
    raise Refusal(
        f"no axis of the state works as its batch, with the shapes {[list(leaf.shape) for leaf in fresh.values()]} for "
        f"a batch of {batch}. The input must be batch-first. Try an example whose batch is unlike the other axes"
    )


def _guesses(shapes: list[torch.Size], batch: int) -> Iterator[list[int]]:
    """Tensors of one shape share their axis. It is as long as the batch, or else a multiple, as in `[B * heads, H]`."""
    distinct = list(dict.fromkeys(shapes))
    multiples = [[axis for axis, size in enumerate(shape) if size > 0 and size % batch == 0] for shape in distinct]
    exact = [
        [axis for axis in axes if shape[axis] == batch] or axes for shape, axes in zip(distinct, multiples, strict=True)
    ]
    for choice in itertools.chain(itertools.product(*exact), itertools.product(*multiples)):
        yield [choice[distinct.index(shape)] for shape in shapes]
