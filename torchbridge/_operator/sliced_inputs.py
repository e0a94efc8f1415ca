"""Keeps compiled code from misplacing a write to what comes from a tensor with a storage offset.

For any custom operator, torch makes a written view again from its base, and counts the base's
offset twice. Inductor may also put the base in the place of a clone of it, and then miss the
offset. So the kernel writes a copy there, and torch's own copy_ takes that back.
"""

import operator
from typing import Any

import torch

from .._names import release_number

# Until then, Inductor drops a clone() though its source or the clone is written later.
DROPS_CLONES = release_number() < (2, 16)


def _is_view(node: Any) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _is_in_place(node: Any) -> bool:
    """Or the form that torch has given such a write, to make the graph functional."""
    return str(getattr(node.target, "overloadpacket", "")).endswith(("_", "_scatter", ".copy"))


def _may_be_dropped(node: Any) -> bool:
    """As clone() and `* 1` are."""
    tensors = [one for one in node.all_input_nodes if isinstance(one.meta.get("val"), torch.Tensor)]
    if len(tensors) != 1 or tensors[0] is not node.args[0]:
        return False
    new, old = node.meta["val"], tensors[0].meta["val"]
    return isinstance(new, torch.Tensor) and (new.dtype, new.dim()) == (old.dtype, old.dim())


def _is_at_risk(tensor: torch.Tensor) -> bool:
    """A tensor has no public name for its base, but the graph that is being traced shows it."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # These take a second to load.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    if (mode := get_proxy_mode()) is None:
        # Torch first runs the code with no graph, on tensors of its own class. The view that it
        # makes there may have a wrong shape, which the checks would refuse.
        is_symbolic = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        return is_symbolic and not statically_known_true(tensor.storage_offset() == 0)
    (alias := torch.ops.aten.alias.default)(tensor)  # To find its node. The graph drops this one.
    base = next(one for one in reversed(mode.tracer.graph.nodes) if one.target is alias).args[0]
    is_base_itself = not tensor.requires_grad  # Torch clones an input that does.
    is_copy = False
    while _is_view(base) or _is_in_place(base) or _may_be_dropped(base):
        is_base_itself &= _is_in_place(base)
        is_copy |= not _is_view(base) and not _is_in_place(base)
        base = base.args[0]
    if DROPS_CLONES and is_copy and base.op == "placeholder":
        return True
    return not is_base_itself and not statically_known_true(base.meta["val"].storage_offset() == 0)


def to_write(tensor: torch.Tensor) -> torch.Tensor:
    if not _is_at_risk(tensor):
        return tensor
    shape, strides = tensor.shape, tensor.stride()  # The declaration may demand these strides.
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return tensor.new_empty(torch.sym_max(span, 0)).as_strided(shape, strides).copy_(tensor)
