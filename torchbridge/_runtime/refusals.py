"""Why a tensor has no plain memory, and what to call instead. Off the fast path."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from .._names import find


def read_only_class() -> type | None:
    known = (
        kind for kind in torch.Tensor.__subclasses__() if kind.__name__ == "ReadOnlyTensorWrapper"
    )
    return find("utils.dlpack.ReadOnlyTensorWrapper") or next(known, None)


def _is_a(name: str) -> Callable[[torch.Tensor], bool]:
    return lambda tensor: any(kind.__name__ == name for kind in type(tensor).__mro__)


_is_lazy = find("nn.parameter.is_lazy") or _is_a("UninitializedTensorMixin")


def _handles_own_operators(tensor: torch.Tensor) -> bool:
    return getattr(type(tensor), "__torch_dispatch__", None) is not find(
        "Tensor.__torch_dispatch__"
    )


def is_hollow(tensor: torch.Tensor) -> bool:
    """For a subclass with no elements: whether it is of a kind that has no memory of its own."""
    return _handles_own_operators(tensor) or _is_lazy(tensor)


def _invalidation_of(tensor: torch.Tensor) -> str | None:
    from . import dispatch

    return dispatch.invalidation_of(tensor)


# The first test that holds gives the message, in which `t` is the tensor and `found` its result.
_CAUSES: dict[Callable[[Any], object], str] = {
    _is_a("DTensor"): "a DTensor has no memory of its own; view its to_local() or full_tensor()",
    _is_a("AsyncCollectiveTensor"): (
        "an AsyncCollectiveTensor has no memory of its own; view what its wait() returns"
    ),
    _is_a("FakeTensor"): (
        "a FakeTensor has no data; under torch.compile or export, make the kernel an operator,"
        " with Signature.op or torch.library.custom_op"
    ),
    _is_lazy: "a lazy module's parameter has no data yet; run one forward pass first",
    lambda t: (
        t.is_nested
    ): "a nested or jagged tensor has no single shape; view its values(), or unbind() it",
    lambda t: t.is_mkldnn: "an mkldnn tensor has an opaque layout; call to_dense() first",
    lambda t: not str(t.layout).endswith(".strided"): (
        "a {t.layout} tensor is not strided; call to_dense(), or view its values()"
    ),
    lambda t: (
        t.is_quantized
    ): "a quantized tensor needs its scale to be read; call int_repr() or dequantize()",
    lambda t: torch.func.debug_unwrap(t, recurse=False) is not t: (
        "a tensor inside torch.vmap, torch.func.grad or another torch.func transform has no"
        " memory of its own; view it outside the transform, or in a torch.library.custom_op"
    ),
    lambda t: (
        t.is_meta
    ): "a tensor on the meta device has no data; allocate it on a real device first",
    lambda t: t.device.type not in ("cpu", "cuda", "xpu", torch.device("privateuseone").type): (
        "memory on {t.device.type} has no address that a pointer could hold;"
        " move the tensor with cpu() first"
    ),
    _handles_own_operators: (
        "{kind} is a wrapper subclass with no memory of its own; view the plain tensor inside it"
    ),
    _invalidation_of: "torch has invalidated this tensor's memory: {found}",
}


def explain_refusal(tensor: torch.Tensor) -> str:
    kind = type(tensor).__name__
    for test, message in _CAUSES.items():
        with contextlib.suppress(Exception):  # A subclass, a mode or a later torch may not answer.
            if found := test(tensor):
                return message.format(t=tensor, kind=kind, found=found)
    return f"this {kind} has no data in strided memory; view its clone()"
