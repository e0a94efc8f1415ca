"""Small operators that do in a compiled graph what eager code does in Python.

They are defined with the first operator, since compiled code may be loaded without a trace.
"""

from collections.abc import Callable
from typing import Any

import torch

from .definition import kept_libraries


def _refuse_gradient(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    """A gradient of zero needs no formula, and compiled code passes one for an unused output."""
    if gradient.any():
        raise RuntimeError(reason)
    return _zero(gradient, reason)


def _zero(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    return gradient.new_zeros((), dtype=torch.float32)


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


def define(schema: str, kernel: Callable[..., Any], fake: Any = None, tags: Any = ()) -> Any:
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


def take_whole_batches(operator: Any) -> None:
    """For one whose result, if any, is the same for each item."""
    torch.library.register_vmap(operator, lambda info, dims, *args: (operator(*args), None))


refuse_gradient = define(
    "refuse_gradient(Tensor gradient, str reason) -> Tensor",
    _refuse_gradient,
    _zero,
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe),
)
stamp = define("stamp(Tensor?[] results, str stamp) -> ()", mark_graph)
take_whole_batches(refuse_gradient)
