"""Why a tensor has no plain memory, and what to call instead. Off the fast path."""

import torch

from . import _dispatch


def _handles_own_operators(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_hollow(tensor: torch.Tensor) -> bool:
    """For a subclass with no elements: whether it is of a kind that has no memory of its own."""
    return _handles_own_operators(tensor) or torch.nn.parameter.is_lazy(tensor)


def _cause(tensor: torch.Tensor) -> str | None:
    kinds = {kind.__name__ for kind in type(tensor).__mro__}
    if "DTensor" in kinds:
        return "a DTensor has no memory of its own; view its to_local() or full_tensor()"
    if "AsyncCollectiveTensor" in kinds:
        return "an AsyncCollectiveTensor has no memory of its own; view what its wait() returns"
    if "FakeTensor" in kinds:
        return (
            "a FakeTensor has no data; under torch.compile or export, make the kernel an operator,"
            " with Signature.op or torch.library.custom_op"
        )
    if torch.nn.parameter.is_lazy(tensor):
        return "a lazy module's parameter has no data yet; run one forward pass first"
    if tensor.is_nested:
        return "a nested or jagged tensor has no single shape; view its values(), or unbind() it"
    if tensor.is_mkldnn:
        return "an mkldnn tensor has an opaque layout; call to_dense() first"
    if tensor.layout != torch.strided:
        return f"a {tensor.layout} tensor is not strided; call to_dense(), or view its values()"
    if tensor.is_quantized:
        return "a quantized tensor needs its scale to be read; call int_repr() or dequantize()"
    if torch.func.debug_unwrap(tensor, recurse=False) is not tensor:
        return (
            "a tensor inside torch.vmap, torch.func.grad or another torch.func transform has no"
            " memory of its own; view it outside the transform, or in a torch.library.custom_op"
        )
    if tensor.is_meta:
        return "a tensor on the meta device has no data; allocate it on a real device first"
    if tensor.device.type not in ("cpu", "cuda", "xpu", torch.device("privateuseone").type):
        return (
            f"memory on {tensor.device.type} has no address that a pointer could hold;"
            " move the tensor with cpu() first"
        )
    if not _handles_own_operators(tensor) and (reason := _dispatch.invalidation_of(tensor)):
        return f"torch has invalidated this tensor's memory: {reason}"
    return None


def explain_refusal(tensor: torch.Tensor) -> str:
    try:
        cause = _cause(tensor)
    except Exception:  # A subclass or a mode may refuse even these questions.
        cause = None
    if cause:
        return cause
    if _handles_own_operators(tensor):
        return (
            f"{type(tensor).__name__} is a wrapper subclass with no memory of its own;"
            " view the plain tensor inside it"
        )
    return f"this {type(tensor).__name__} has no data in strided memory; view its clone()"
