"""Gives an operator's formula to torch.ops, and so to every traced graph."""

import functools
from contextvars import ContextVar
from typing import Any

import torch

from .. import _native
from .._names import require
from . import nodes, other_kernels
from .definition import Definition
from .records import key_text
from .schemas import tensors_in

# A list, in which the kernel notes the dtypes of each input that reaches it.
arriving_dtypes: ContextVar[list[list[torch.dtype]] | None] = ContextVar("dtypes", default=None)


def refuse_later_gradient(definition: Definition) -> None:
    """Our kernel would hide it. A formula does replace one that came before."""
    if not definition.formula.replaces and other_kernels.is_registered(definition, "", "Autograd"):
        raise RuntimeError(
            f"{definition.name} has one gradient from @backward and another from torch.library;"
            " keep only one, and restart Python"
        )


def _below_autograd(keys: Any) -> Any:
    key, one = torch.DispatchKey, torch.DispatchKeySet
    autograd = (
        one(key.AutogradFunctionality) | one(key.AutogradOther) | one(key.AutogradNestedTensor)
    )
    while (keys - autograd).raw_repr() != keys.raw_repr():
        keys -= one(keys.highestPriorityTypeId())
    return keys


class _Route:
    """What an operator with this formula does for one set of dispatch keys."""

    def __init__(self, definition: Definition, keys: Any) -> None:
        self.formula, self.main = formula, main = definition.formula, definition.main
        rest, handle = _below_autograd(keys), definition.handles[""]
        if main.hides_tensors:
            rest -= torch.DispatchKeySet(torch.DispatchKey.BackendSelect)
        if formula is None:
            # We have no kernel for this key, so it leads to whatever would run without ours.
            rest |= torch.DispatchKeySet(torch.DispatchKey.AutogradOther)
        redispatch = functools.partial(handle.redispatch, rest)
        # Compiled code comes this way in every call, so it spares a second dispatch where it can.
        names = rest.highestPriorityTypeId().name, "CompositeExplicitAutograd"
        is_ours = names[0] in ("CPU", "CUDA") and not any(
            other_kernels.is_registered(definition, "", one) for one in names
        )
        texts, ours = (
            tuple(key_text(definition.name, one) for one in names),
            definition.kernels[""].run,
        )

        def go_on(*args: Any, **kwargs: Any) -> Any:
            is_next = is_ours and not _native.any_is_registered(texts)
            return (ours if is_next else redispatch)(*args, **kwargs)

        self.go_on = go_on
        if formula is not None:
            run = go_on if main.takes_all_by_position else lambda *values: main.call(go_on, values)
            self.record = nodes.recorder(formula, run, main.has_tensor_lists)


def _kernel(
    definition: Definition, routes: dict[int, _Route], keys: Any, /, *args: Any, **kwargs: Any
) -> Any:
    route = routes.get(keys.raw_repr())
    if route is None or route.formula is not definition.formula:
        route = routes[keys.raw_repr()] = _Route(definition, keys)
    noted, main = arriving_dtypes.get(), route.main
    records = torch.is_grad_enabled() and _native.any_requires_grad(args)
    if route.formula is None or (noted is None and not records):
        return route.go_on(*args, **kwargs)
    refuse_later_gradient(definition)
    values = args if len(args) == len(main.order) else map(main.named(args, kwargs).get, main.order)
    if noted == []:
        values = tuple(values)
        noted += [[one.dtype for one in tensors_in([value])] for value in values]
    return route.record(*values) if records else route.go_on(*args, **kwargs)


def install(definition: Definition) -> None:
    """It serves every later formula too."""
    require("an operator's gradient")
    if not definition.autograd_keys:
        kernel = functools.partial(_native.call_uncompiled, _kernel, definition, {})
        definition.set_autograd_kernel(kernel)
