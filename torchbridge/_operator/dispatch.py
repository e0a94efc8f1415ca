"""A call by torch.ops: picks among the schemas of one name. Dynamo can trace it.

Here and below, `values` has the inputs in the main schema's order. If any output is passed, all the
outputs follow, with None for the others. A result is None, one output alone, or a tuple.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from .._names import require
from . import helpers
from .definition import Definition
from .schemas import Overload, packed, tensors_in

Trace = Literal["compile", "export"] | None


def current_trace() -> Trace:
    """On torch 2.11, this misses a graph that Dynamo has handed on."""
    if not torch.compiler.is_compiling():
        return None
    return "export" if torch.compiler.is_exporting() else "compile"


def with_names(definition: Definition, values: Sequence[Any]) -> dict[str, Any]:
    main = definition.main
    outputs = values[len(main.order) :] or [None] * len(main.results)
    return dict(zip(main.order + main.results, [*values[: len(main.order)], *outputs], strict=True))


def written_in(definition: Definition, named: dict[str, Any]) -> list[str]:
    main = definition.main
    return [name for name in main.mutated + main.results if named[name] is not None]


def count_passed(definition: Definition, values: Sequence[Any]) -> int:
    return len([one for one in values[len(definition.main.order) :] if one is not None])


def suffix_for(definition: Definition, passed: int, trace: Trace) -> str:
    """For a call that is passed so many of its outputs."""
    main = definition.main
    if passed:
        return "_into" if passed == len(main.results) else "_into_some"
    # Torch cannot compile an operator that writes an argument and returns a list.
    return "_into_some" if trace and main.mutated and "_lists" in definition.overloads else ""


def count_writes(written: Sequence[torch.Tensor]) -> None:
    """The kernel sees only what a wrapper subclass holds, but autograd has saved the wrapper."""
    stock = torch.Tensor.__torch_dispatch__
    if wrappers := [one for one in written if type(one).__torch_dispatch__ is not stock]:
        require("declared writes")
        torch.autograd.graph.increment_version(wrappers)


def fill_in(overload: Overload, operator: Callable[..., Any], named: dict[str, Any]) -> None:
    """Calls it, and adds the new outputs to `named`."""
    result = overload.call(operator, [named[name] for name in overload.order])
    for i, name in enumerate(overload.results):
        if named[name] is None:  # A tracer's Proxy can be indexed, but not iterated.
            named[name] = result[i] if len(overload.results) > 1 else result


def _to_write(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_to_write(item) for item in value]
    return helpers.to_write(value) if isinstance(value, torch.Tensor) else value


def call_operator(definition: Definition, *values: Any, trace: Trace = None) -> Any:
    main = definition.main
    definition.require_handles()
    if len(values) == len(main.order) and not main.mutated:
        return main.call(definition.handles[""], values)
    named, trace = with_names(definition, values), trace or current_trace()
    for name in main.counted:
        if named[name] is not None:
            raise ValueError(
                f"{name}: an operator allocates an output whose size depends on data; leave it out"
            )
    written = written_in(definition, named)
    targets = {name: named[name] for name in written}
    for name in written if trace == "compile" else ():
        named[name] = _to_write(named[name])
    suffix = suffix_for(definition, count_passed(definition, values), trace)
    if suffix == "_into_some" and any(
        named[one] is None for one in main.results if one in main.lists
    ):
        fill_in(definition.overloads["_lists"], definition.handles["_lists"], named)
    fill_in(definition.overloads[suffix], definition.handles[suffix], named)
    if trace == "compile":
        read = [named[name] for name in main.order if name not in written]
        if changed := tensors_in([named[name] for name in written]):
            helpers.after_write(tensors_in(list(targets.values())), changed, tensors_in(read))
        named.update(targets)
    elif not trace and torch.is_inference_mode_enabled():  # Our kernel for autograd did not run.
        count_writes(tensors_in([named[name] for name in written]))
    return packed([named[name] for name in main.results])
