"""Whether torch is recording a graph that a kernel would be missing from."""

import inspect

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_ENTRY_POINTS = [
    torch.fx.Tracer.trace,  # Under make_fx.
    getattr(torch.jit, "trace", None),
    getattr(torch.jit, "trace_module", None),
    getattr(getattr(torch.jit, "ONNXTracedModule", None), "forward", None),
]
# Dynamo wraps some of them once it is imported.
TRACERS = tuple(inspect.unwrap(entry).__code__ for entry in _ENTRY_POINTS if entry)


def is_tracing() -> bool:
    """False inside an operator, which is recorded as a whole."""
    return torch.jit.is_tracing() or get_proxy_mode() is not None  # type: ignore[attr-defined]
