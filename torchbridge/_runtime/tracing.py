"""Whether torch is recording a graph that a kernel would be missing from."""

import torch

from .._names import complaint, find


def warning(plain: torch.Tensor) -> str | None:
    """None inside an operator, which is recorded as a whole."""
    is_tracing = find("jit.is_tracing") or (lambda: not isinstance(plain.numel(), int))
    if not is_tracing():
        if reason := complaint("noticing make_fx"):
            return f"a tracer may be leaving this kernel out of its graph: {reason}"
        if find("fx.experimental.proxy_tensor.get_proxy_mode")() is None:
            return None
    return (
        "torch is tracing, and the graph will leave out whatever is done through this tensor's"
        " pointer; make the kernel an operator, with Signature.op or torch.library.custom_op"
    )
