"""A call by torch.ops: picks among the schemas of one name. Dynamo can trace it.

Here and below, `values` has the inputs in the main schema's order. If any output is passed, all the
outputs follow, with None for the others. A result is None, one output alone, or a tuple.
"""

from collections.abc import Sequence
from typing import Any

import torch

from . import write_guards
from .definition import Definition
from .overloads import outputs_of, packed, tensors_in


def with_names(definition: Definition, values: Sequence[Any]) -> dict[str, Any]:
    main = definition.main
    outputs = values[len(main.order) :] or [None] * len(main.results)
    return dict(zip(main.order + main.results, [*values[: len(main.order)], *outputs], strict=True))


def written_in(definition: Definition, named: dict[str, Any]) -> dict[str, Any]:
    main = definition.main
    return {name: named[name] for name in main.mutated + main.results if named[name] is not None}


def suffix_for(definition: Definition, named: dict[str, Any]) -> str:
    passed = [name for name in definition.main.results if named[name] is not None]
    if not passed:
        return ""
    return "_into" if passed == definition.main.results else "_into_some"


def call_overload(definition: Definition, suffix: str, named: dict[str, Any]) -> None:
    """Adds the new outputs to `named`."""
    if suffix == "_into_some" and "_lists" in definition.overloads:
        lists = definition.overloads["_lists"].results
        if any(named[name] is None for name in lists):
            call_overload(definition, "_lists", named)
    overload = definition.overloads[suffix]
    result = overload.call(definition.handles[suffix], *[named[name] for name in overload.order])
    for i, name in enumerate(overload.results):
        if named[name] is None:  # A tracer's Proxy can be indexed, but not iterated.
            named[name] = result[i] if len(overload.results) > 1 else result


def _to_write(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_to_write(item) for item in value]
    return write_guards.to_write(value) if isinstance(value, torch.Tensor) else value


def _call_guarding_writes(definition: Definition, named: dict[str, Any]) -> None:
    """For torch.compile. traced_writes.py says what could go wrong."""
    targets = written_in(definition, named)
    named.update({name: _to_write(value) for name, value in targets.items()})
    lists = (
        tensors_in(list(targets.values())),
        tensors_in([named[name] for name in targets]),
        tensors_in([named[name] for name in definition.main.order if name not in targets]),
    )
    write_guards.before_write(*lists)
    call_overload(definition, suffix_for(definition, named), named)
    write_guards.after_write(*lists)
    named.update(targets)


def call_operator(definition: Definition, *values: Any, is_compiled: bool | None = None) -> Any:
    """`is_compiled` is true under torch.compile, and false under torch.export."""
    main = definition.main
    definition.require_handles()
    if len(values) == len(main.order) and not main.mutated:
        return main.call(definition.handles[""], *values)
    named = with_names(definition, values)
    for output in outputs_of(main.rules):
        if output.counted_by is not None and named[output.name] is not None:
            raise ValueError(
                f"{output.name}: an operator allocates an output whose size depends on data; leave"
                " it out"
            )
    if is_compiled is None:  # On torch 2.11, this misses a graph that Dynamo has handed on.
        is_compiled = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    if is_compiled and tensors_in(list(written_in(definition, named).values())):
        _call_guarding_writes(definition, named)
    else:
        call_overload(definition, suffix_for(definition, named), named)
    return packed([named[name] for name in main.results])
