"""Small operators that do in a compiled graph what eager code does in Python.

They are defined with the first operator, since compiled code may be loaded without a trace.
"""

import torch

from .._names import release, require

# Until then, Inductor drops a clone() of a written tensor though the same call reads it.
_DROPS_CLONES = tuple(map(int, release().split(".")[:2])) < (2, 16)


def _refuse_gradient(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    """A gradient of zero needs no formula, and compiled code passes one for an unused output."""
    if gradient.any():
        raise RuntimeError(reason)
    return _zero(gradient, reason)


def _zero(gradient: torch.Tensor, reason: str) -> torch.Tensor:
    return gradient.new_zeros((), dtype=torch.float32)


def _after_write(written: list[torch.Tensor], read: list[torch.Tensor]) -> None:
    """A trace runs this, and keeps only what it calls."""
    torch.autograd.graph.increment_version(written)
    at_risk = [one for one in read if any(one.dtype == other.dtype for other in written)]
    if _DROPS_CLONES and at_risk:
        still_needed(written, at_risk)


def mark_graph(tensors: list[torch.Tensor], stamp: str) -> None:
    """Puts the stamp's number into the graphs that key Inductor's cache, forward and backward.

    Those keep an assertion, and Inductor emits no code for this one.
    """
    require("compiling an operator")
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


def _nothing(written: list[torch.Tensor], read: list[torch.Tensor]) -> None:
    pass


def _register() -> torch.library.Library:
    """If this is interrupted, the library is freed, and the import can be tried again."""
    library = torch.library.Library("torchbridge", "FRAGMENT")
    library.define(
        "refuse_gradient(Tensor gradient, str reason) -> Tensor",
        tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe),
    )
    library.impl("refuse_gradient", _refuse_gradient, "CompositeExplicitAutograd")
    torch.library.register_fake("torchbridge::refuse_gradient", _zero, lib=library)
    library.define("after_write(Tensor[] written, Tensor[] read) -> ()")
    library.impl("after_write", _after_write, "CompositeImplicitAutograd")
    library.define("stamp(Tensor[] tensors, str stamp) -> ()")
    library.impl("stamp", mark_graph, "CompositeImplicitAutograd")
    library.define("still_needed(Tensor(a!)[] written, Tensor[] read) -> ()")
    library.impl("still_needed", _nothing, "CompositeExplicitAutograd")
    torch.library.register_fake("torchbridge::still_needed", _nothing, lib=library)
    return library


_library = _register()
refuse_gradient = torch.ops.torchbridge.refuse_gradient.default
after_write = torch.ops.torchbridge.after_write.default
stamp = torch.ops.torchbridge.stamp.default
still_needed = torch.ops.torchbridge.still_needed.default
