"""The function that Signature.op returns: the short way where it is open, and else torch.ops."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from .._signature.parameters import clean, clean_default
from . import gradients
from .definition import Definition
from .dispatch import tensors_in
from .overloads import Overload, packed

is_dynamo_compiling = torch.compiler.is_dynamo_compiling
is_compiling = torch.compiler.is_compiling


def _names(main: Overload) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Gives a function that names a call's arguments, and cleans those that are declared."""
    positional, unspelled, listed = main.positional, main.unspelled, ", ".join(main.all)
    kinds = {name: scalar.type for name, scalar in main.scalars.items()}
    kinds |= {one.name: "list" for one in main.rules.arguments if one.scope}
    optional = [name for name, scalar in main.scalars.items() if scalar.optional]

    def name_all(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or any(name in kwargs for name in named):
            raise TypeError(f"the call has too many arguments; it takes {listed}")
        named = {**unspelled, **named, **kwargs}
        if named.pop("stream", None) is not None:
            raise ValueError("an operator runs on torch's current stream; use torch.cuda.stream()")
        for name, kind in kinds.items():
            if name not in named or (named[name] is None and (kind == "list" or name in optional)):
                continue
            # A tracer's own numbers must stay as they are.
            is_traced = kind == "list" or is_compiling() or _is_symbolic(named[name])
            if kind == "float" and not is_traced and isinstance(named[name], torch.Tensor):
                clean_default(kind, name, named[name].detach())  # Autograd must still see it.
            else:
                named[name] = (clean if is_traced else clean_default)(kind, name, named[name])
        return named

    return name_all


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return hasattr(value, "node")  # As a SymInt has, and a Proxy.


def _is_plain(value: Any) -> bool:
    """So that a graph can hold it as a number. To Dynamo, a number of NumPy's is an array."""
    items = value if isinstance(value, list | tuple) else [value]
    return all(one is None or isinstance(one, (int, float, complex)) for one in items)


def function_for(definition: Definition, way: _native.ShortWay) -> Callable[..., Any]:
    name, dispatch, short = definition.name, definition.dispatch, way.call
    main = definition.versions[0].overloads[""]
    name_all = _names(main)
    numbers = [one for one, kind in main.types.items() if kind.is_number()]
    numbers += [one for one, scalar in main.scalars.items() if scalar.type == "tuple"]

    def traced(named: dict[str, Any]) -> Any:
        from . import compiled

        if not all(_is_plain(named.get(one)) for one in numbers):
            return compiled.call_outside_graph(name, named)
        tensors = tensors_in(named.values())
        records = torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
        if (records or compiled.is_transformed()) and not compiled.is_exporting():
            return compiled.call(name, named)
        return dispatch.all_results(named)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return packed(traced(name_all(args, kwargs)))
        result = short(definition.short_way, args, kwargs)
        if result is not NotImplemented:
            return result
        definition.decide_on_short_way()
        return packed(gradients.call(name, name_all(args, kwargs)))

    # Dynamo limits the recompilations of each code object, so operators must not share one.
    call.__code__ = call.__code__.replace()
    return call
