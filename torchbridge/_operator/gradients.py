"""Gives a call the node that it needs, so that autograd has the right gradient or raises."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native
from .._names import find
from . import nodes, other_kernels, recording
from .autograd_kernel import arriving_dtypes, refuse_later_gradient
from .definition import Definition, lock
from .dispatch import Trace, call_operator, count_passed, current_trace, suffix_for
from .formulas import Formula
from .refusals import Refusal, refuse_tangents
from .schemas import tensors_in


def _reason_for_numbers(definition: Definition, values: Sequence[Any]) -> str | None:
    main = definition.main
    for name, value in zip(main.order, values, strict=False):
        if name not in main.tensors and nodes.requires_grad(tensors_in([value])):
            return (
                f"{definition.name} takes {name} as a plain number, so it has no gradient for that;"
                f" pass {name}.detach(), or declare it with a Spec"
            )
    return None


def record(definition: Definition, *values: Any) -> Any:
    """For the fast path, where some tensor requires grad."""
    if len(values) > len(definition.main.order) or definition.main.mutated:
        return recording.record(definition, values, definition.run)
    with lock:
        rule = definition.formula or Refusal(
            definition.name, recording.reason_to_refuse(definition)
        )
        recorder = nodes.recorder(rule, definition.run, definition.main.has_tensor_lists)
        definition.recorder = recorder
    return recorder(*values)


class _UnderAutocast:
    """A Rule for a node that stands above an autocast rule, and so saves the inputs uncast."""

    def __init__(self, formula: Formula, run: Callable[..., Any]) -> None:
        self.name, self.plan, self._formula, self._run = formula.name, formula.plan, formula, run
        self._dtypes: list[list[torch.dtype]] = []

    def run(self, *values: Any) -> Any:
        token = arriving_dtypes.set(self._dtypes)
        try:
            return self._run(*values)
        finally:
            arriving_dtypes.reset(token)

    def _cast(self, index: int, saved: Any) -> Any:
        if index >= len(self._dtypes):
            return saved
        dtypes = iter(self._dtypes[index])
        items = saved if isinstance(saved, list) else [saved]
        cast = [None if one is None else one.to(next(dtypes)) for one in items]
        return cast if isinstance(saved, list) else cast[0]

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        return self._formula.gradients(ctx, incoming, self._cast)


def _record_above_dispatcher(
    definition: Definition, values: Sequence[Any], run: Callable[..., Any]
) -> Any:
    """torch.func takes a node only from outside the dispatcher."""
    formula, devices = definition.formula, {one.device.type for one in tensors_in(values)}
    refuse_later_gradient(definition)
    is_cast = any(other_kernels.autocast_rule_applies(definition, "", one) for one in devices)
    if is_cast and not definition.main.mutated:
        rule = _UnderAutocast(formula, run)
        return nodes.record(rule, rule.run, *values)
    return recording.record(definition, values, run)


def _is_saved_graph() -> bool:
    """A graph that outlives the process can hold only the operator."""
    return torch.compiler.is_exporting() or bool(find("jit.is_tracing", bool)())


def call_with_gradient(definition: Definition, *values: Any, trace: Trace = None) -> Any:
    """By torch.ops."""
    main, tensors = definition.main, tensors_in(values)
    if tensors and _native.forward_mode_active():
        refuse_tangents(definition.name, tensors)
    run = functools.partial(call_operator, definition, trace=trace)
    if not torch.is_grad_enabled() or not definition.handles:
        return run(*values)
    reason = _reason_for_numbers(definition, values)
    if definition.formula is not None and len(values) == len(main.order) and not reason:
        missed = tensors if trace and definition.formula.can_be_missed else []
        if _native.any_requires_grad((*missed, *nodes.wrappers(tensors))):
            return _record_above_dispatcher(definition, values, run)
        return run(*values)
    if not nodes.requires_grad(tensors) or _is_saved_graph():
        return run(*values)
    trace = trace or current_trace()
    suffix = suffix_for(definition, count_passed(definition, values), trace)
    if not reason and other_kernels.has_gradient(definition, suffix, tensors[0].device.type):
        return run(*values)
    return recording.record(definition, values, run, reason, bool(trace))
