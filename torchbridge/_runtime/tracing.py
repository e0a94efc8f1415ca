"""Whether torch is recording a graph that a kernel would be missing from."""

import torch

from .._names import complaint, find

_REMEDY = "make the kernel an operator, with Signature.op or torch.library.custom_op"


def warn_or_refuse(plain: torch.Tensor, changes_tensors: bool) -> str | None:
    """Gives the warning. There is none inside an operator, which is recorded as a whole."""
    is_tracing = find("jit.is_tracing") or (lambda: not isinstance(plain.numel(), int))
    if not is_tracing():
        if reason := complaint("noticing make_fx"):
            return f"a tracer may be leaving this kernel out of its graph: {reason}"
        if find("fx.experimental.proxy_tensor.get_proxy_mode")() is None:
            return None
    if changes_tensors:
        raise RuntimeError(
            "torch is tracing, and the graph would leave out this kernel, which writes or allocates"
            f" a tensor; {_REMEDY}"
        )
    return (
        "torch is tracing, and the graph will leave out whatever is done through this tensor's"
        f" pointer; {_REMEDY}"
    )
