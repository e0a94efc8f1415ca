"""Tells from the graph that is being traced where torch would compile a write wrongly.

For any custom operator, torch makes a written view again from its base, and counts the base's
offset twice. Inductor may put the base in the place of a clone of it, and then miss the offset. It
also takes an offset to be 0 if that is computed from dynamic sizes. So the kernel writes a copy in
these cases, and torch's own copy_ takes that back.
"""

import operator
from typing import Any

import torch

from .._names import release_number
from .._signature.symbolic import surely

# Until then, Inductor drops a clone() though its source or the clone is written later.
DROPS_CLONES = release_number() < (2, 16)
# Until then, it may fail at a write to a slice of what it has yet to compute.
_MISORDERS_SLICES = release_number() < (2, 14)


def _is_view(node: Any) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _is_in_place(node: Any) -> bool:
    """Or the form that torch has given such a write, to make the graph functional."""
    return str(getattr(node.target, "overloadpacket", "")).endswith(("_", "_scatter", ".copy"))


def _changes_values(node: Any) -> bool:
    """For an elementwise function of one tensor. Torch drops the rounding of integers."""
    is_neutral = any(isinstance(one, int | float) and one in (0, 1) for one in node.args)
    is_clone = node.target is torch.ops.aten.clone.default
    return not (is_neutral or is_clone) and bool(node.meta["val"].is_floating_point())


def _may_be_dropped(node: Any) -> bool:
    """As clone() and `* 1` are."""
    tensors = [one for one in node.all_input_nodes if isinstance(one.meta.get("val"), torch.Tensor)]
    if len(tensors) != 1 or tensors[0] is not node.args[0]:
        return False
    if getattr(node.target, "namespace", None) not in ("aten", "prims"):
        return False
    new, old = node.meta["val"], tensors[0].meta["val"]
    if not isinstance(new, torch.Tensor) or (new.dtype, new.dim()) != (old.dtype, old.dim()):
        return False
    return torch.Tag.pointwise not in node.target.tags or not _changes_values(node)


def _lineage(tensor: torch.Tensor) -> list[Any]:
    """Its node, and those that it may share memory with, back to the first. Empty with no graph."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # It takes a second to load.

    if (mode := get_proxy_mode()) is None:
        return []
    (alias := torch.ops.aten.alias.default)(tensor)  # To find its node. The graph drops this one.
    found = [next(one for one in reversed(mode.tracer.graph.nodes) if one.target is alias).args[0]]
    while _is_view(found[-1]) or _is_in_place(found[-1]) or _may_be_dropped(found[-1]):
        found.append(found[-1].args[0])
    return found


def _has_offset(tensor: torch.Tensor) -> bool:
    return not surely(tensor.storage_offset() == 0)


def _has_computed_start(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Torch notes a slice along one axis by its first index, and any other view by its offset."""
    start = view.storage_offset()
    if view.dim() == base.dim():
        axes = range(view.dim())
        cut = [axis for axis in axes if not surely(view.size(axis) == base.size(axis))]
        if len(cut) == 1 and all(surely(view.stride(axis) == base.stride(axis)) for axis in axes):
            start //= torch.sym_max(view.stride(cut[0]), 1)
    return isinstance(start, torch.SymInt) and not start.node.expr.is_Atom


def needs_copy(tensor: torch.Tensor) -> bool:
    if not (lineage := _lineage(tensor)):
        # Torch first runs the code with no graph, on tensors of its own class. The view that it
        # makes there may have a wrong shape, which the checks would refuse.
        is_symbolic = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        return is_symbolic and _has_offset(tensor)
    *steps, base = lineage
    is_copy = any(not _is_view(one) and not _is_in_place(one) for one in steps)
    if DROPS_CLONES and is_copy and base.op == "placeholder":
        return True
    if _is_view(lineage[0]):
        viewed = next(one for one in lineage if not _is_view(one))
        if _has_computed_start(tensor, viewed.meta["val"]):
            return True
        # With a gradient, that is always the result of a copy_.
        is_pending = tensor.requires_grad or torch.Tag.pointwise in getattr(base.target, "tags", ())
        if _MISORDERS_SLICES and is_pending:
            return True
    # Torch clones an input that requires grad.
    is_base_itself = not tensor.requires_grad and all(map(_is_in_place, steps))
    return not is_base_itself and _has_offset(base.meta["val"])


def has_been_read(tensor: torch.Tensor) -> bool:
    return any(len(one.users) > 1 for one in _lineage(tensor))
