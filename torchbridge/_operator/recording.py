"""Runs a call so that a backward pass gets its right gradient, or raises."""

from collections.abc import Callable, Sequence
from typing import Any

from . import nodes, writes
from .definition import Definition
from .dispatch import with_names, written_in
from .refusals import Refusal, RefusalUnlessZero
from .schemas import packed, tensors_in


def reason_to_refuse(definition: Definition, written: Sequence[str] = ()) -> str:
    name = definition.name
    if passed := [one for one in written if one in definition.main.results]:
        return f"{name} has no gradient where it is passed {passed[0]}; leave that out"
    what = f" for what it writes to {written[0]}" if written else ""
    return f"{name} has no gradient{what}; declare one with @backward, or detach its inputs"


def record(
    definition: Definition,
    values: Sequence[Any],
    run: Callable[..., Any],
    reason: str | None = None,
    is_traced: bool = False,
) -> Any:
    """Returns run(*values). With a `reason`, the call has no gradient whatever its formula."""
    main, formula = definition.main, definition.formula
    named = with_names(definition, values)
    written = written_in(definition, named)
    if formula is not None and not reason and len(values) == len(main.order):
        if main.mutated:
            return writes.record(formula, run, values)
        return nodes.record(formula, run, *values)
    reason = reason or reason_to_refuse(definition, written)
    read = tensors_in([named[name] for name in main.order if name not in written])
    pending = writes.refuse(definition.name, reason, {one: named[one] for one in written}, read)
    new = [name for name in main.results if name not in written]

    def run_for_new(*values: Any) -> tuple[Any, ...]:
        results = run(*values)
        outputs = results if len(main.results) > 1 else [results]
        return tuple([outputs[main.results.index(name)] for name in new])

    rule = (RefusalUnlessZero if is_traced or written else Refusal)(definition.name, reason)
    named.update(zip(new, nodes.record(rule, run_for_new, *values), strict=True))
    pending.is_made = True
    return packed([named[name] for name in main.results])
