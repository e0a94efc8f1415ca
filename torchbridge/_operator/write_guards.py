"""Small operators that keep Inductor from moving a write. traced_writes.py says where it would."""

from typing import Any

import torch

from . import traced_writes
from .helpers import define, take_whole_batches
from .nodes import autograd_function
from .overloads import tensors_in

Tensors = list[torch.Tensor]


def _empty_like(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())  # A declaration may demand them.


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """Inductor can neither drop this operator nor see into it, as it can with torch's own."""
    return _empty_like(tensor).copy_(tensor)


def _parts(tensor: Any) -> dict[str, Any]:
    """Of a subclass such as DTensor, which has no rule for an operator of ours."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return {name: getattr(tensor, name) for name in names}


def _unwrapped(tensors: Tensors) -> Tensors:
    found = []
    for tensor in tensors:
        found += _unwrapped(tensors_in(_parts(tensor).values())) or [tensor]
    return found


def _copied(value: Any) -> Any:
    if not (parts := _parts(value)):
        return copy(value) if isinstance(value, torch.Tensor) else value
    parts, rest = {name: _copied(one) for name, one in parts.items()}, value.__tensor_flatten__()[1]
    return type(value).__tensor_unflatten__(parts, rest, value.shape, value.stride())


_copied_with_history = autograd_function(
    "copy", forward=_copied, setup_context=lambda *_: None, backward=lambda ctx, gradient: gradient
)


def _to_write(tensor: torch.Tensor) -> Any:
    return _copied_with_history(tensor) if traced_writes.needs_copy(tensor) else tensor


def _before_write(targets: Tensors, written: Tensors, read: Tensors) -> None:
    """Each of `written` is what to_write gave for a target.

    Inductor computes what is pending from a tensor only after a custom operator has written it. So
    one that changes nothing comes first.
    """
    pairs = zip(targets, written, strict=True)
    if any(one is target and traced_writes.has_been_read(one) for target, one in pairs):
        barrier(_unwrapped(written), _unwrapped(read))


def _after_write(targets: Tensors, written: Tensors, read: Tensors) -> None:
    for target, one in zip(targets, written, strict=True):
        if one is not target:
            _ = target.is_leaf  # Until then, a view does not know that its base has a history.
            target.copy_(one)
    at_risk = [one for one in read if any(one.dtype == other.dtype for other in written)]
    if traced_writes.DROPS_CLONES and at_risk:
        barrier(_unwrapped(written), _unwrapped(at_risk))


def _nothing(written: Tensors, read: Tensors) -> None:
    pass


copy = define(
    "copy(Tensor tensor) -> Tensor",
    _copy,
    _empty_like,
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
to_write = define("to_write(Tensor(a) tensor) -> Tensor(a)", _to_write)
_LISTS = "(Tensor[] targets, Tensor[] written, Tensor[] read) -> ()"
before_write = define("before_write" + _LISTS, _before_write)
after_write = define("after_write" + _LISTS, _after_write)
barrier = define("barrier(Tensor(a!)[] written, Tensor[] read) -> ()", _nothing, _nothing)
take_whole_batches(before_write)
take_whole_batches(after_write)
torch.library.register_vmap(to_write, lambda info, dims, tensor: (to_write(tensor), dims[0]))
