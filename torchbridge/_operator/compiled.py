"""A call under Dynamo. Only a trace imports this, since that loads Dynamo.

Dynamo takes milliseconds for each function that it traces into, in every process. So all that can
be worked out from constants is left to a function that it only calls.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .. import _native
from .._names import release_number
from . import gradients, helpers, other_kernels, randomness, stamps
from .arguments import clean_arguments
from .definition import Definition, definitions
from .dispatch import call_operator, with_names, written_in
from .overloads import is_unsafe_in_cuda_graph, tensors_in

# Until then, compiled training merges two calls with the same arguments, whatever their tags.
_MERGES_RANDOM_CALLS = release_number() < (2, 14)


def _graph_break(reason: str) -> Any:
    """Gives a function that breaks the graph. The operator's own then runs as in eager code."""
    return torch.compiler.disable(lambda: None, reason=reason)


_break_at_number = _graph_break(
    "an operator was passed a tensor or a NumPy number for a plain number; convert that with int(),"
    " float() or bool() outside the compiled code"
)
_break_at_device = _graph_break(
    "an operator has an argument on the CPU, or a widely aligned output, that a CUDA graph must not"
    " capture; give its first registration tags='cudagraph_unsafe'"
)
_BREAKS = {
    "dual": _graph_break(
        "an operator has no derivative in forward mode, and a trace cannot see whether its"
        " arguments have tangents; call it outside dual_level()"
    ),
    "random": _graph_break(
        "compiled training could repeat a random operator that writes, or before torch 2.14 merge"
        " any two calls of one; compile under torch.no_grad(), or pass it a seed and drop its tag"
    ),
}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _plan(name: str, revision: str, is_passed: bool, is_grad_enabled: bool, level: int) -> str:
    """Gives a word for what the call needs, and the stamp. Dynamo guards on the arguments.

    An output `is_passed` or not. The `level` is that of forward mode.
    """
    if torch.compiler.is_exporting():  # On torch 2.11, Dynamo takes this to be true in any trace.
        return "export"
    definition, is_transformed = definitions[name], _native.mode_or_tracer_active()
    if _native.forward_mode_active() and not is_transformed:
        return "dual"
    writes = is_passed or definition.main.mutated
    if is_grad_enabled and randomness.is_random(definition) and (writes or _MERGES_RANDOM_CALLS):
        return "random"
    has_gradient = definition.formula is not None or any(
        other_kernels.is_registered(definition, suffix, "Autograd") for suffix in definition.handles
    )
    stamp = stamps.stamp_of(definition, is_grad_enabled and has_gradient)
    return f"{'transform' if is_transformed else 'nothing'} {stamp}"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _lacks_tag(name: str) -> bool:
    """A later registration may need the tag, which cannot be added to an operator that exists."""
    definition = definitions[name]
    is_unsafe = any(is_unsafe_in_cuda_graph(one.body.declared.rules) for one in definition.versions)
    return is_unsafe and torch.Tag.cudagraph_unsafe not in definition.tags


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _guard_on(*values: object) -> bool:
    return True


def _changed(definition: Definition, values: Sequence[Any], results: Any) -> list[torch.Tensor]:
    written = written_in(definition, with_names(definition, values))
    return tensors_in([results, *written.values()])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_under_transform(name: str, values: Sequence[Any], stamp: str) -> Any:
    """Torch caches no graph that has such a function before it has traced the backward pass."""
    definition = definitions[name]
    results = gradients.call_from_outside(definition, *values, is_compiled=True)
    helpers.mark_graph(_changed(definition, values, results), stamp)
    return results


def _as_constant(value: Any, kinds: tuple[type[float], ...]) -> Any:
    """Has Dynamo compile for this one value of each number of these kinds."""
    if isinstance(value, (list, tuple)):
        return [_as_constant(item, kinds) for item in value]
    if isinstance(value, (torch.Tensor, np.ndarray)):  # To Dynamo, a number of NumPy's is an array.
        _break_at_number()
    return guard_scalar(value) if isinstance(value, kinds) else value


def call(definition: Definition, *values: Any) -> Any:
    main, is_passed = definition.main, False
    for output in values[len(main.order) :]:
        is_passed |= output is not None
    if not is_passed:
        values = values[: len(main.order)]
    if main.declared_kinds:
        values = clean_arguments(definition, *values)
    arguments = list(values)
    for place, name in enumerate(main.order):
        # Torch compiles for one value of an operator's float, but its cache would serve another.
        if main.types[name].kind != "Tensor":
            arguments[place] = _as_constant(values[place], (float,))
    if not definition.handles:
        definition.require_handles()
    is_grad_enabled = torch.is_grad_enabled()
    level = getattr(torch.autograd.forward_ad, "_current_level", 0)
    plan = _plan(definition.name, definition.revision, is_passed, is_grad_enabled, level)
    needs, _, stamp = plan.partition(" ")
    if needs == "export":
        return call_operator(definition, *arguments, is_compiled=False)
    if needs in _BREAKS:
        _BREAKS[needs]()
    if _lacks_tag(definition.name) and not all(one.is_cpu for one in tensors_in(arguments)):
        _break_at_device()
    if is_grad_enabled and definition.formula is not None:
        for path in definition.formula.paths:
            _guard_on(_as_constant(stamps.follow(path), (int, float)))
    if needs == "transform":
        return _call_under_transform(definition.name, arguments, stamp)
    if definition.plain_handle is not None and not is_passed and not main.returns_list:
        results = definition.plain_handle(*arguments)
        helpers.stamp(list(results) if len(main.results) > 1 else [results], stamp)
    else:
        results = call_operator(definition, *arguments, is_compiled=True)
        helpers.stamp(_changed(definition, arguments, results), stamp)
    return results
