"""Gives a call the node that it needs, so that autograd has the right gradient or raises."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import _native
from .._names import find
from . import nodes, other_kernels
from .autograd_kernel import arriving_dtypes, refuse_later_gradient
from .definition import Definition, lock
from .dispatch import (
    Trace,
    call_operator,
    count_passed,
    current_trace,
    suffix_for,
    with_names,
    written_in,
)
from .formulas import Formula
from .refusals import Refusal, RefusalUnlessZero, has_gradients, refuse_tangents, refuse_write
from .schemas import packed, tensors_in


def _wrappers(tensors: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each level that a transform of torch.func has put around one of these."""
    for tensor in tensors:
        while (inner := torch.func.debug_unwrap(tensor, recurse=False)) is not tensor:
            yield tensor
            tensor = inner


def _requires_grad(tensors: Sequence[torch.Tensor]) -> bool:
    """Under vmap or functionalize, only a tensor inside says what autograd knows of it."""
    innermost = map(torch.func.debug_unwrap, tensors)
    return _native.any_requires_grad((*innermost, *_wrappers(tensors)))


def _reason(definition: Definition, written: list[str]) -> str:
    name = definition.name
    if not written:
        return f"{name} has no gradient; declare one with @backward, or detach its inputs"
    if written[0] in definition.main.results:
        return f"{name} has no gradient where it is passed {written[0]}; leave that out"
    return (
        f"{name} has no gradient, since it writes {written[0]} in place; make that an output, or"
        " call it in an autograd.Function that uses mark_dirty"
    )


def _reason_for_numbers(definition: Definition, values: Sequence[Any]) -> str | None:
    main = definition.main
    for name, value in zip(main.order, values, strict=False):
        if name not in main.tensors and _requires_grad(tensors_in([value])):
            return (
                f"{definition.name} takes {name} as a plain number, so it has no gradient for that;"
                f" pass {name}.detach(), or declare it with a Spec"
            )
    return None


def _refuse(
    definition: Definition,
    values: Sequence[Any],
    run: Callable[..., Any],
    reason: str | None = None,
    trace: Trace = None,
) -> Any:
    """Returns run(*values). A backward pass raises at anything that this made or wrote."""
    main, form = definition.main, RefusalUnlessZero if trace else Refusal
    if len(values) == len(main.order) and not main.mutated:
        return nodes.record(form(definition.name, reason or _reason(definition, [])), run, *values)
    named = with_names(definition, values)
    written = written_in(definition, named)
    reason = reason or _reason(definition, written)
    read = tensors_in([named[name] for name in main.order if name not in written])
    changed = [(name, one) for name in written for one in tensors_in([named[name]])]
    for name, tensor in changed:
        sources = read + [
            other for _, other in changed if other is not tensor and not other.is_leaf
        ]
        # A leaf's gradient is that of its present values, unless those come from something else.
        if has_gradients(tensor) and (not tensor.is_leaf or _requires_grad(sources)):
            refuse_write(RefusalUnlessZero(definition.name, reason), name, tensor, sources)
    new = [name for name in main.results if name not in written]

    def run_for_new(*values: Any) -> tuple[Any, ...]:
        results = run(*values)
        outputs = results if len(main.results) > 1 else [results]
        return tuple([outputs[main.results.index(name)] for name in new])

    named.update(
        zip(new, nodes.record(form(definition.name, reason), run_for_new, *values), strict=True)
    )
    return packed([named[name] for name in main.results])


def record(definition: Definition, *values: Any) -> Any:
    """For the fast path, where some tensor requires grad."""
    if len(values) > len(definition.main.order) or definition.main.mutated:
        return _refuse(definition, values, definition.run)
    with lock:
        rule = definition.formula or Refusal(definition.name, _reason(definition, []))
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
    if any(other_kernels.autocast_rule_applies(definition, "", one) for one in devices):
        rule = _UnderAutocast(formula, run)
        return nodes.record(rule, rule.run, *values)
    return nodes.record(formula, run, *values)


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
        if _native.any_requires_grad((*missed, *_wrappers(tensors))):
            return _record_above_dispatcher(definition, values, run)
        return run(*values)
    if not _requires_grad(tensors) or _is_saved_graph():
        return run(*values)
    trace = trace or current_trace()
    suffix = suffix_for(definition, count_passed(definition, values), trace)
    if not reason and other_kernels.has_gradient(definition, suffix, tensors[0].device.type):
        return run(*values)
    return _refuse(definition, values, run, reason, trace)
