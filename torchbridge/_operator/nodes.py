"""A call as one node of autograd's graph, in eager code, in a trace and under torch.func."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, NoReturn, Protocol

import torch

from .. import _native

Lengths = list[int | None]


class Plan(NamedTuple):
    """What a node keeps. The indices are into a call's values followed by its results."""

    saved: tuple[int, ...] = ()  # For ctx.saved_tensors, in which a list's items take its place.
    kept: tuple[int, ...] = ()  # For ctx.kept.
    finish: Callable[[Any, Sequence[Any], Any], None] | None = None  # Gets ctx, values and results.


class Rule(Protocol):
    name: str
    plan: Plan

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        """One for each value. That of a list is a list, or None."""


def wrappers(tensors: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each level that a transform of torch.func has put around one of these."""
    for tensor in tensors:
        while (inner := torch.func.debug_unwrap(tensor, recurse=False)) is not tensor:
            yield tensor
            tensor = inner


def requires_grad(tensors: Sequence[torch.Tensor]) -> bool:
    """Under vmap or functionalize, only a tensor inside says what autograd knows of it."""
    innermost = map(torch.func.debug_unwrap, tensors)
    return _native.any_requires_grad((*innermost, *wrappers(tensors)))


def each_tensor(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [each_tensor(function, item) for item in value]
    return None if value is None else function(value)


def needs_of(ctx: Any) -> Sequence[Any]:
    """For each value, whether autograd wants its gradient. That of a list is a list."""
    if lengths := getattr(ctx, "input_lengths", None):
        return unflatten(ctx.needs_input_grad[1:], lengths)
    return ctx.needs_input_grad  # type: ignore[no-any-return]


def _needed(gradients: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    """Autograd refuses a gradient for an absent input."""
    return [one if is_needed else None for one, is_needed in zip(gradients, needs, strict=True)]


def refuse_forward_mode(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} has no derivative in forward mode, as torch.func.jvp needs; use reverse mode, or"
        " call it in an autograd.Function that has a jvp"
    )


def _node_class(name: str, base: type, **methods: Callable[..., Any]) -> Any:
    """Autograd's messages and profiles show the class's name."""
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name.replace("::", "_"), (base,), members)


def flatten(values: Iterable[Any]) -> tuple[list[Any], Lengths]:
    flat: list[Any] = []
    lengths: Lengths = []
    for value in values:
        is_list = isinstance(value, list | tuple)
        flat += value if is_list else [value]
        lengths.append(len(value) if is_list else None)
    return flat, lengths


def unflatten(flat: Iterable[Any], lengths: Lengths) -> tuple[Any, ...]:
    items = iter(flat)
    return tuple([next(items) if n is None else list(islice(items, n)) for n in lengths])


class _Flattened:
    """One call, whose values and results may have lists, in which autograd sees no tensor."""

    def __init__(self, rule: Rule, run: Callable[..., Any], inputs: Lengths) -> None:
        self.rule, self._run, self._inputs = rule, run, inputs

    def run(self, flat: Sequence[Any]) -> tuple[Any, ...]:
        results = self._run(*unflatten(flat, self._inputs))
        self._is_tuple = isinstance(results, tuple)
        flat_results, self._outputs = flatten(results if self._is_tuple else [results])
        return tuple(flat_results)

    def results(self, flat: Sequence[Any]) -> Any:
        results = unflatten(flat, self._outputs)
        return results if self._is_tuple else results[0]

    def save(self, ctx: Any, flat: Sequence[Any], results: Sequence[Any]) -> None:
        ctx.rule, ctx.input_lengths, ctx.output_lengths = self.rule, self._inputs, self._outputs
        values = unflatten(flat, self._inputs)
        _native.forward(lambda *_: self.results(results), self.rule.plan, ctx, *values)


class _General(torch.autograd.Function):
    """Takes a _Flattened, and then the flat values."""

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        found = ctx.rule.gradients(ctx, unflatten(incoming, ctx.output_lengths))
        pairs = zip(found, ctx.input_lengths, strict=True)
        flat, _ = flatten(
            [[None] * n if one is None and n is not None else one for one, n in pairs]
        )
        return None, *_needed(flat, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        refuse_forward_mode(ctx.rule.name)


class _Untransformed(_General):
    @staticmethod
    def forward(ctx: Any, call: _Flattened, *flat: Any) -> tuple[Any, ...]:
        results = call.run(flat)
        call.save(ctx, flat, results)
        return results


class _Transformable(_General):
    """torch.func needs this form, which is several times as slow."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Flattened, *flat: Any) -> tuple[Any, ...]:
        return call.run(flat)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        inputs[0].save(ctx, inputs[1:], output)


_general_class = functools.cache(_node_class)


def _record_as(form: type, rule: Rule, run: Callable[..., Any], *values: Any) -> Any:
    flat, lengths = flatten(values)
    call = _Flattened(rule, run, lengths)
    return call.results(_general_class(rule.name, form).apply(call, *flat))


def record(rule: Rule, run: Callable[..., Any], *values: Any) -> Any:
    """Returns run(*values), as a node that follows the rule."""
    form = _Transformable if _native.may_be_transformed() else _Untransformed
    return _record_as(form, rule, run, *values)


def recorder(rule: Rule, run: Callable[..., Any], has_lists: bool) -> Callable[..., Any]:
    """Gives a function of the values that does the same more quickly, outside torch.func."""
    if has_lists:
        return functools.partial(_native.call_uncompiled, _record_as, _Untransformed, rule, run)
    forward = functools.partial(_native.forward, run, rule.plan)

    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        return tuple(_needed(rule.gradients(ctx, incoming), ctx.needs_input_grad))

    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        refuse_forward_mode(rule.name)

    node = _node_class(
        rule.name, torch.autograd.Function, forward=forward, backward=backward, jvp=jvp
    )
    return node.apply  # type: ignore[no-any-return]
