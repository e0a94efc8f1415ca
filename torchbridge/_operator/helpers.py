"""Small operators that do in a compiled graph what eager code does in Python.

They are defined with the first operator, since compiled code may be loaded without a trace.
"""

from collections.abc import Callable
from typing import Any

import torch

from . import traced_writes
from .definition import kept_libraries
from .nodes import autograd_function
from .overloads import tensors_in

Tensors = list[torch.Tensor]


def _refuse_gradient(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    """A gradient of zero needs no formula, and compiled code passes one for an unused output."""
    if gradient.any():
        raise RuntimeError(reason)
    return _zero(gradient, reason)


def _zero(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    return gradient.new_zeros((), dtype=torch.float32)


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


def mark_graph(results: list[Any], stamp: str) -> None:
    """Puts the stamp's number into the graphs that key Inductor's cache, forward and backward.

    Those keep an assertion, and Inductor emits no code for this one.
    """
    tensors = [one for one in results if one is not None]
    if not tensors:
        return
    size, device = (0, int(stamp.partition("-")[0])), tensors[0].device

    def mark(_: object = None) -> None:
        empty = torch.empty(size, dtype=torch.float32, device=device)
        torch.ops.aten._assert_tensor_metadata.default(empty, dtype=torch.float32)

    mark()
    for tensor in tensors if torch.is_grad_enabled() else ():
        if tensor.grad_fn is not None:
            tensor.register_hook(mark)


def _nothing(written: Tensors, read: Tensors) -> None:
    pass


def _define(schema: str, kernel: Callable[..., Any], fake: Any = None, tags: Any = ()) -> Any:
    """Without a fake kernel, a trace runs the real one and keeps only what that calls."""
    name = schema.partition("(")[0]
    if name not in kept_libraries:  # An import that failed later may have defined it.
        library = torch.library.Library("torchbridge", "FRAGMENT")
        library.define(schema, tags=tags)
        kept_libraries[name] = library
    library = kept_libraries[name]
    key = "CompositeExplicitAutograd" if fake else "CompositeImplicitAutograd"
    library.impl(name, kernel, key, allow_override=True)
    if fake:
        torch.library.register_fake(f"torchbridge::{name}", fake, lib=library, allow_override=True)
    return getattr(torch.ops.torchbridge, name).default


def _take_whole_batches(operator: Any) -> None:
    """For one whose result, if any, is the same for each item."""
    torch.library.register_vmap(operator, lambda info, dims, *args: (operator(*args), None))


refuse_gradient = _define(
    "refuse_gradient(Tensor gradient, str reason) -> Tensor",
    _refuse_gradient,
    _zero,
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe),
)
stamp = _define("stamp(Tensor?[] results, str stamp) -> ()", mark_graph)
copy = _define(
    "copy(Tensor tensor) -> Tensor",
    _copy,
    _empty_like,
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
to_write = _define("to_write(Tensor(a) tensor) -> Tensor(a)", _to_write)
_LISTS = "(Tensor[] targets, Tensor[] written, Tensor[] read) -> ()"
before_write = _define("before_write" + _LISTS, _before_write)
after_write = _define("after_write" + _LISTS, _after_write)
barrier = _define("barrier(Tensor(a!)[] written, Tensor[] read) -> ()", _nothing, _nothing)
_take_whole_batches(refuse_gradient)
_take_whole_batches(before_write)
_take_whole_batches(after_write)
torch.library.register_vmap(to_write, lambda info, dims, tensor: (to_write(tensor), dims[0]))
