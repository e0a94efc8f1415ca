"""A call under Dynamo. Only a trace imports this, since that loads Dynamo.

Dynamo takes milliseconds for each function that it traces into, in every process. So all that can
be worked out from constants is left to a function that it only calls.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .._names import find, require
from . import autograd_kernel, gradients, helpers, other_kernels, stamps
from .arguments import clean_arguments
from .definition import Definition, definitions
from .dispatch import call_operator, suffix_for, with_names, written_in
from .schemas import has_host_argument, tensors_in

require("compiling an operator")
guard_scalar = find("fx.experimental.symbolic_shapes.guard_scalar")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _plan(
    name: str,
    revision: str,
    passed: int,
    device_type: str,
    is_enabled: bool,
    records: bool,
    level: int,
) -> str:
    """Gives a word for what the call needs, and the stamp. Dynamo guards on the arguments.

    `passed` counts the outputs that were passed. Grad mode `is_enabled` or not. The `level` is
    that of forward mode.
    """
    if torch.compiler.is_exporting():  # On torch 2.11, Dynamo takes this to be true in any trace.
        return "export"
    definition = definitions[name]
    has_host = any(has_host_argument(one.body.declared.rules) for one in definition.versions)
    if has_host and device_type != "cpu" and torch.Tag.cudagraph_unsafe not in definition.tags:
        return "uncapturable"
    if _native.forward_mode_active() and not _native.mode_or_tracer_active():
        return "dual"
    suffix = suffix_for(definition, passed, "compile")
    has_gradient = other_kernels.has_gradient(definition, suffix, device_type)
    if has_gradient and definition.was_traced_bare:
        # A tracer remembers that it found no kernel for the gradient, and would look for no other
        # than ours. That one hands the call on.
        autograd_kernel.install(definition)
    overload, formula = definition.overloads[suffix], None if passed else definition.formula
    is_differentiable = has_gradient or formula is not None
    if formula is not None:
        has_gradient = not formula.can_be_missed
    elif overload.mutated and not overload.hides_tensors:
        has_gradient = True  # Our kernel refuses it.
    is_transformed = _native.mode_or_tracer_active() or _native.forward_mode_active()
    if is_transformed or (records and not has_gradient):
        word = "node"
    else:
        word = "nothing" if has_gradient or not is_enabled else "check"
    return f"{word} {stamps.stamp_of(definition, is_enabled and is_differentiable)}"


def _changed(definition: Definition, values: Sequence[Any], results: Any) -> list[torch.Tensor]:
    named = with_names(definition, values)
    return tensors_in([results, *[named[name] for name in written_in(definition, named)]])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_with_a_node(name: str, values: Sequence[Any], stamp: str) -> Any:
    """Torch caches no graph that has such a function before it has traced the backward pass."""
    definition = definitions[name]
    results = gradients.call_with_gradient(definition, *values, trace="compile")
    helpers.mark_graph(_changed(definition, values, results), stamp)
    return results


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="an operator was passed a tensor or a NumPy number for a plain number; convert that with"
    " int(), float() or bool() outside the compiled code"
)
def _break_graph() -> None:
    """The operator's function then runs as in eager code."""


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="an operator has an argument on the CPU that a CUDA graph must not capture; give its"
    " first registration tags='cudagraph_unsafe'"
)
def _leave_out_of_graph() -> None:
    """A tag cannot be added to an operator that exists."""


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="an operator has no derivative in forward mode, and a trace cannot see whether its"
    " arguments have tangents; call it outside dual_level()"
)
def _look_for_tangents() -> None:
    """As the operator's function does in eager code."""


def _as_constant(value: Any) -> Any:
    """Torch compiles for one value of an operator's float, but its cache would serve another."""
    if isinstance(value, (list, tuple)):
        return [_as_constant(item) for item in value]
    return guard_scalar(value) if isinstance(value, float) else value


def call(definition: Definition, *values: Any) -> Any:
    main, passed = definition.main, 0
    for output in values[len(main.order) :]:
        passed += output is not None
    if not passed:
        values = values[: len(main.order)]
    if main.scalars or main.lists:
        values = clean_arguments(definition, *values)
    for place in main.number_places:
        for one in values[place] if isinstance(values[place], (list, tuple)) else [values[place]]:
            # To Dynamo, a number of NumPy's is an array.
            if one is not None and not isinstance(one, (int, float, complex)):
                _break_graph()
    if main.has_floats:
        values = tuple([_as_constant(one) for one in values])
    device_type, requires_grad = "cpu", False
    for one in tensors_in(values) if main.has_tensor_lists else values:
        if isinstance(one, torch.Tensor):
            requires_grad |= one.requires_grad
            device_type = one.device.type if device_type == "cpu" else device_type
    if not definition.handles:
        definition.require_handles()
    is_enabled = torch.is_grad_enabled()
    plan = _plan(
        definition.name,
        definition.revision,
        passed,
        device_type,
        is_enabled,
        is_enabled and requires_grad,
        getattr(torch.autograd.forward_ad, "_current_level", 0),
    )
    needs, _, stamp = plan.partition(" ")
    if needs == "uncapturable":
        _leave_out_of_graph()
    if needs == "dual":
        _look_for_tangents()
    if needs == "export":
        return call_operator(definition, *values, trace="export")
    if needs == "node":
        return _call_with_a_node(definition.name, values, stamp)
    if needs == "check":
        helpers.require_no_grad(tensors_in(values), definition.name)
    if definition.plain_handle is not None and not passed and main.returns_only_tensors:
        results = definition.plain_handle(*values)
        helpers.stamp(list(results) if len(main.results) > 1 else [results], stamp)
    else:
        results = call_operator(definition, *values, trace="compile")
        helpers.stamp(_changed(definition, values, results), stamp)
    return results
