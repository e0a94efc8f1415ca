"""Keeps compiled code from losing a write to a view of a tensor that has a storage offset.

For any custom operator, torch makes the written view again from its base, and counts the base's
offset twice. So the kernel writes a copy there, and torch's own copy_ takes that to the view.
"""

import operator
from typing import Any

import torch

from .._names import find, require


def _is_view(node: Any) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _is_at_risk(tensor: torch.Tensor) -> bool:
    """A tensor has no public name for its base, but the graph that is being traced shows it."""
    require("compiling an operator")
    is_known = find("fx.experimental.symbolic_shapes.statically_known_true")
    mode = find("fx.experimental.proxy_tensor.get_proxy_mode")()
    if mode is None or is_known(tensor.storage_offset() == 0):
        return False
    (alias := torch.ops.aten.alias.default)(tensor)  # To find its node. The graph drops this one.
    own = base = next(one for one in reversed(mode.tracer.graph.nodes) if one.target is alias).args[
        0
    ]
    while _is_view(base):
        base = base.args[0]
    return base is not own and not is_known(base.meta["val"].storage_offset() == 0)


def to_write(tensor: torch.Tensor) -> torch.Tensor:
    if not _is_at_risk(tensor):
        return tensor
    shape, strides = tensor.shape, tensor.stride()  # The declaration may demand these strides.
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return tensor.new_empty(torch.sym_max(span, 0)).as_strided(shape, strides).copy_(tensor)
