"""A call under Dynamo. Only a trace imports this, since that loads Dynamo."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._names import require
from . import autograd_kernel, gradients, helpers, other_kernels, stamps
from .arguments import clean_arguments
from .definition import Definition, definitions
from .dispatch import call_operator, suffix_for, with_names, written_in
from .schemas import tensors_in

require("compiling an operator")


# On torch 2.11, Dynamo takes torch's own function to be true in any trace.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _stamp(name: str, revision: str, records: bool) -> str:
    """Dynamo guards on the revision, since it is passed."""
    return stamps.stamp_of(definitions[name], records)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _needs_a_node(name: str, suffix: str, device_type: str, records: bool) -> bool:
    """Whether torch.ops alone could give a wrong gradient, or none."""
    definition = definitions[name]
    has_gradient = other_kernels.has_gradient(definition, suffix, device_type)
    if has_gradient and definition.was_traced_bare:
        # A tracer remembers that it found no kernel for the gradient, and would look for no other
        # than ours. That one hands the call on.
        autograd_kernel.install(definition)
    has_gradient |= definition.formula is not None and not suffix
    return (
        _native.mode_or_tracer_active()
        or _native.forward_mode_active()
        or (records and not has_gradient)
    )


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_with_a_node(name: str, values: Sequence[Any], stamp: str) -> Any:
    """Torch caches no graph that has such a function before it has traced the backward pass."""
    definition = definitions[name]
    results = gradients.call_with_gradient(definition, *values, trace="compile")
    if changed := _changed(definition, values, results):
        helpers.mark_graph(changed, stamp)
    return results


def _break_graph() -> None:
    pass


_break_graph = torch.compiler.disable(
    _break_graph,
    reason="an operator was passed a tensor or a NumPy number for a plain number; convert that with"
    " int(), float() or bool() outside the compiled code",
)


def _is_plain(value: Any) -> bool:
    """So that a graph can hold it as a number. To Dynamo, a number of NumPy's is an array."""
    items = value if isinstance(value, list | tuple) else [value]
    return all(one is None or isinstance(one, (int, float, complex)) for one in items)


def _changed(definition: Definition, values: Sequence[Any], results: Any) -> list[torch.Tensor]:
    named = with_names(definition, values)
    return tensors_in([results, *[named[name] for name in written_in(definition, named)]])


def call(definition: Definition, values: Sequence[Any]) -> Any:
    main = definition.main
    if all(one is None for one in values[len(main.order) :]):
        values = values[: len(main.order)]
    values = clean_arguments(definition, *values)
    named = with_names(definition, values)
    if not all(_is_plain(named[name]) for name in main.numbers):
        _break_graph()  # The operator's function then runs as in eager code.
    if _is_exporting() or not definition.handles:
        return call_operator(definition, *values, trace="export")
    tensors = tensors_in(values)
    records = torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
    stamp = _stamp(definition.name, definition.revision, records)
    suffix = suffix_for(definition, named, "compile")
    if tensors and _needs_a_node(definition.name, suffix, tensors[0].device.type, records):
        return _call_with_a_node(definition.name, values, stamp)
    results = call_operator(definition, *values, trace="compile")
    if changed := _changed(definition, values, results):
        helpers.stamp(changed, stamp)
    return results
