"""Exact answers about a tensor on a torch whose stable ABI lacks the shim for them.

A redispatch to the CPU key goes straight to a kernel that reads only metadata, on any device.
So no mode or subclass can answer in the tensor's place, and nothing resolves a lazy bit by copying.
"""

from typing import Any

import torch

_KERNEL_ONLY = torch.DispatchKeySet(torch.DispatchKey.CPU)


def _ask(operator: Any, tensor: Any, times: int = 1) -> Any:
    try:
        return operator.default.redispatch(_KERNEL_ONLY, *[tensor] * times)
    except RuntimeError:
        if not any(getattr(tensor, "names", ())):
            raise
    # The dispatcher takes no named tensor. Dropping the names makes an alias.
    return _ask(operator, tensor.rename(None), times)


def handle(tensor: torch.Tensor) -> int:
    """An owning AtenTensorHandle, from the operator in csrc/torch_routes.cpp."""
    return int(_ask(torch.ops.torchbridge._handle, tensor))


def is_neg(tensor: torch.Tensor) -> bool:
    return bool(_ask(torch.ops.aten.is_neg, tensor))


def is_conj(tensor: torch.Tensor) -> bool:
    return bool(_ask(torch.ops.aten.is_conj, tensor))


def has_sizes_and_storage(tensor: torch.Tensor) -> bool:
    try:
        # It reads the storage, the offset, the sizes and the strides, and no data.
        _ask(torch.ops.aten.is_set_to, tensor, times=2)
    except Exception:  # A subclass that computes its own sizes may raise anything.
        return False
    return True


def retype(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """For a dtype that had to travel as an unsigned integer."""
    retyped: torch.Tensor = torch.ops.aten.view.dtype.redispatch(_KERNEL_ONLY, tensor, dtype)
    return retyped
