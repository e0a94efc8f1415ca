"""Gives an operator's formula to torch.ops, and so to every traced graph."""

import functools
from contextvars import ContextVar
from typing import Any

import torch

from .. import _native
from .._names import require
from . import other_kernels
from .definition import Definition
from .schemas import tensors_in

# A list, in which the kernel notes the dtypes of each input that reaches it.
arriving_dtypes: ContextVar[list[list[torch.dtype]] | None] = ContextVar("dtypes", default=None)


def two_gradients(definition: Definition) -> str:
    return (
        f"{definition.name} has one gradient from @backward and another from torch.library; keep"
        " only one, and restart Python"
    )


def _below_autograd(keys: Any) -> Any:
    key, one = torch.DispatchKey, torch.DispatchKeySet
    autograd = one(key.AutogradFunctionality) | one(key.AutogradOther) | one(key.AutogradNestedTensor)
    while (keys - autograd).raw_repr() != keys.raw_repr():
        keys -= one(keys.highestPriorityTypeId())
    return keys


class _AutogradKernel:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._next: dict[int, tuple[Any, str]] = {}  # The keys that are left, and the first's name.

    def __call__(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        definition = self._definition
        if (known := self._next.get(number := keys.raw_repr())) is None:
            rest = _below_autograd(keys)
            known = self._next[number] = rest, rest.highestPriorityTypeId().name
        formula, main = definition.formula, definition.main
        if formula is None:
            # We have no kernel for this key, so it leads to whatever would run without ours.
            other = known[0] | torch.DispatchKeySet(torch.DispatchKey.AutogradOther)
            return definition.handles[""].redispatch(other, *args, **kwargs)
        noted = arriving_dtypes.get()
        records = torch.is_grad_enabled() and _native.any_requires_grad(args)
        if noted is None and not records:
            return self._go_on(*known, *args, **kwargs)
        if other_kernels.is_registered(definition, "", "Autograd"):
            raise RuntimeError(two_gradients(definition))
        values = list(map(main.named(args, kwargs).get, main.order))
        if noted is not None and not noted:
            noted += [[one.dtype for one in tensors_in([value])] for value in values]
        if not records:
            return self._go_on(*known, *args, **kwargs)
        go_on = functools.partial(self._go_on, *known)
        return formula.record(formula, lambda *all: main.call(go_on, all), *values)

    def _go_on(self, rest: Any, key: str, /, *args: Any, **kwargs: Any) -> Any:
        """Compiled code comes this way in every call, so it spares the second dispatch if it can."""
        definition, is_registered = self._definition, other_kernels.is_registered
        if key in ("CPU", "CUDA") and not (
            is_registered(definition, "", key)
            or is_registered(definition, "", "CompositeExplicitAutograd")
        ):
            return definition.kernels[""].run(*args, **kwargs)
        return definition.handles[""].redispatch(rest, *args, **kwargs)


def install(definition: Definition) -> None:
    """It serves every later formula too."""
    require("an operator's gradient")
    if not definition.has_autograd_kernel:
        kernel = functools.partial(_native.call_uncompiled, _AutogradKernel(definition))
        definition.set_autograd_kernel(kernel)
