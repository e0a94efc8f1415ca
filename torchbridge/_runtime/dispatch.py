"""Operators called with no dispatch, so that no mode or subclass answers in a tensor's place."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import _dtypes, _names

_names.require("calls that no mode may answer")
_CPU = torch.DispatchKeySet(torch.DispatchKey.CPU)
_CUDA = torch.DispatchKeySet(torch.DispatchKey.CUDA)


def kernel_of(operator: str) -> Callable[..., Any]:
    """For an operator that reads only metadata, the CPU's kernel serves every device."""
    return functools.partial(torch.library.get_kernel(operator, "CPU").call_boxed, _CPU)


def without_names(tensor: Any) -> torch.Tensor | None:
    """An alias of a named tensor, which no operator takes; None for any other."""
    return tensor.rename(None) if any(getattr(tensor, "names", ())) else None


def invalidation_of(tensor: torch.Tensor) -> str | None:
    """Torch's reason, if it has invalidated the tensor's memory, as CUDA graph trees do."""
    try:
        # A mode will see this alias, so it must be sound, and have no element to read.
        if tensor.is_quantized:
            return None
        alias = torch.ops.aten.as_strided.default.redispatch(_CPU, tensor, [0], [1], 0)
        storage = alias.untyped_storage()
        _ = storage.filename  # Unlike data_ptr(), this copies no copy-on-write storage.
    except NotImplementedError:
        return None
    except RuntimeError as error:
        return str(error).partition("\nException raised from")[0]
    return None


def reads_quietly(tensor: torch.Tensor) -> bool:
    """For torch before 2.13: whether the shims can read its storage, layout and pointer."""
    try:
        torch.ops.aten.is_set_to.default.redispatch(_CPU, tensor, tensor)
        return invalidation_of(tensor) is None
    except Exception:  # A subclass that computes its own sizes may raise anything.
        unnamed = without_names(tensor) if type(tensor) is torch.Tensor else None
        return unnamed is not None and reads_quietly(unnamed)


def retype(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """For a dtype that had to travel as an unsigned integer."""
    retyped: torch.Tensor = torch.ops.aten.view.dtype.redispatch(_CPU, tensor, dtype)
    return retyped


def record_stream(memory: torch.Tensor | torch.UntypedStorage, stream: object) -> None:
    if isinstance(memory, torch.UntypedStorage):
        memory = torch.empty(0, dtype=_dtypes.in_torch("uint8"), device=memory.device).set_(memory)
    torch.ops.aten.record_stream.default.redispatch(_CUDA, memory, stream)
