"""Gives torch.ops, and so every traced graph, an operator's formula and its record of a write."""

import functools
from contextvars import ContextVar
from typing import Any

import torch

from .. import _native
from .._names import require
from . import nodes, other_kernels, recording
from .definition import Definition
from .dispatch import count_passed, count_writes, fill_in, with_names
from .records import key_text
from .schemas import packed, tensors_in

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
    """What one schema does for one set of dispatch keys, while the operator has this formula."""

    def __init__(self, definition: Definition, suffix: str, keys: Any) -> None:
        self.formula = formula = definition.formula
        self.overload = overload = definition.overloads[suffix]
        rest, handle = _below_autograd(keys), definition.handles[suffix]
        if overload.hides_tensors:
            rest -= torch.DispatchKeySet(torch.DispatchKey.BackendSelect)
        # We have no kernel for this key, so it leads to whatever would run without ours.
        other = rest | torch.DispatchKeySet(torch.DispatchKey.AutogradOther)
        self.hand_over = functools.partial(handle.redispatch, other)
        redispatch = functools.partial(handle.redispatch, rest)
        # Compiled code comes this way in every call, so it spares a second dispatch where it can.
        names = rest.highestPriorityTypeId().name, "CompositeExplicitAutograd"
        self.is_ours = is_ours = names[0] in ("CPU", "CUDA") and not any(
            other_kernels.is_registered(definition, suffix, one) for one in names
        )
        texts = tuple(key_text(definition.name + suffix, one) for one in names)
        ours = definition.kernels[suffix].run

        def go_on(*args: Any, **kwargs: Any) -> Any:
            is_next = is_ours and not _native.any_is_registered(texts)
            return (ours if is_next else redispatch)(*args, **kwargs)

        self.go_on = self.run = go_on
        if not overload.takes_all_by_position:
            self.run = lambda *values: overload.call(go_on, values)
        if formula is not None and not overload.mutated:
            self.record = nodes.recorder(formula, self.run, overload.has_tensor_lists)


def _record_write(definition: Definition, route: _Route, given: dict[str, Any]) -> Any:
    main, overload = definition.main, route.overload
    values = [given.get(name) for name in main.order + main.results]
    if not count_passed(definition, values):
        del values[len(main.order) :]

    def run(*values: Any) -> Any:
        named = with_names(definition, values)
        fill_in(overload, route.go_on, named)
        return packed([named[name] for name in main.results])

    results = recording.record(definition, values, run)
    made = dict(zip(main.results, results if len(main.results) > 1 else [results], strict=False))
    return packed([made[one] if given.get(one) is None else None for one in overload.results])


def _write(definition: Definition, suffix: str, route: _Route, args: Any, kwargs: Any) -> Any:
    if not route.is_ours:
        named = route.overload.named(args, kwargs)
        count_writes(tensors_in([named[name] for name in route.overload.mutated]))
    if not (torch.is_grad_enabled() and _native.any_requires_grad(args)):
        return route.go_on(*args, **kwargs)
    if route.formula is None or suffix:
        if other_kernels.is_registered(definition, suffix, "Autograd"):
            return route.hand_over(*args, **kwargs)
    else:
        refuse_later_gradient(definition)
    return _record_write(definition, route, route.overload.named(args, kwargs))


def _kernel(
    definition: Definition,
    suffix: str,
    routes: dict[int, _Route],
    keys: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    route = routes.get(keys.raw_repr())
    if route is None or route.formula is not definition.formula:
        route = routes[keys.raw_repr()] = _Route(definition, suffix, keys)
    main = route.overload
    if main.mutated:
        return _write(definition, suffix, route, args, kwargs)
    if route.formula is None:
        return route.hand_over(*args, **kwargs)
    noted = arriving_dtypes.get()
    records = torch.is_grad_enabled() and _native.any_requires_grad(args)
    if noted is None and not records:
        return route.go_on(*args, **kwargs)
    refuse_later_gradient(definition)
    values = args if len(args) == len(main.order) else map(main.named(args, kwargs).get, main.order)
    if noted == []:
        values = tuple(values)
        noted += [[one.dtype for one in tensors_in([value])] for value in values]
    return route.record(*values) if records else route.go_on(*args, **kwargs)


def install(definition: Definition, suffix: str = "") -> None:
    """It serves every later formula too."""
    require("an operator's gradient")
    if suffix not in definition.autograd_keys:
        kernel = functools.partial(_native.call_uncompiled, _kernel, definition, suffix, {})
        definition.set_autograd_kernel(suffix, kernel)


def drop_other_gradient(definition: Definition) -> None:
    """After a redefinition. Torch can replace a kernel, but not remove one."""

    def refuse(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        route, main = _Route(definition, "", keys), definition.main
        values = list(map(main.named(args, kwargs).get, main.order))
        if not (torch.is_grad_enabled() and _native.any_requires_grad(args)):
            return route.run(*values)
        return recording.record(definition, values, route.run, is_traced=True)

    if other_kernels.ask_dispatcher(definition, "", "Autograd"):
        kernel = functools.partial(_native.call_uncompiled, refuse)
        definition.implement("", kernel, "Autograd", with_keyset=True)
