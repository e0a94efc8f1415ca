"""A call as one node of autograd's graph, in eager code, in a trace and under torch.func."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NoReturn, Protocol

import torch

Lengths = list[int | None]


def flatten(values: Iterable[Any]) -> tuple[list[Any], Lengths]:
    """Autograd sees no tensor inside a list."""
    flat: list[Any] = []
    lengths: Lengths = []
    for value in values:
        is_list = isinstance(value, list | tuple)
        flat += value if is_list else [value]
        lengths.append(len(value) if is_list else None)
    return flat, lengths


def unflatten(flat: Iterable[Any], lengths: Lengths) -> tuple[Any, ...]:
    items = iter(flat)
    return tuple(next(items) if n is None else list(islice(items, n)) for n in lengths)


def refuse_forward_mode(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} has no derivative in forward mode, as torch.func.jvp needs; use reverse mode, or"
        " call it in an autograd.Function that has a jvp"
    )


class Rule(Protocol):
    name: str

    def save(self, ctx: Any, values: tuple[Any, ...], results: tuple[Any, ...]) -> None: ...

    def gradients(self, ctx: Any, incoming: tuple[Any, ...]) -> Sequence[Any]:
        """One for each value. That of a list is a list, or None."""


class Step:
    """`run` takes the values, and returns a sequence of results. Either may be a list."""

    def __init__(self, rule: Rule, run: Callable[..., Sequence[Any]]) -> None:
        self.rule, self._run, self.has_run = rule, run, False

    def apply(self, values: Iterable[Any]) -> tuple[Any, ...]:
        flat, self._inputs = flatten(values)
        try:
            results = _node_class(self.rule.name, _Plain).apply(self, *flat)
        except RuntimeError:
            if self.has_run:
                raise
        if not self.has_run:  # Only by refusing that form does torch say that it is in a transform.
            results = _node_class(self.rule.name, _Transformable).apply(self, *flat)
        return unflatten(results, self._outputs)

    def run(self, flat: Sequence[Any]) -> tuple[Any, ...]:
        self.has_run = True
        results, self._outputs = flatten(self._run(*unflatten(flat, self._inputs)))
        return tuple(results)

    def save(self, ctx: Any, flat: Sequence[Any], results: Sequence[Any]) -> None:
        # Not the step itself, since `run` may hold tensors.
        ctx.rule, ctx.inputs, ctx.outputs = self.rule, self._inputs, self._outputs
        self.rule.save(ctx, unflatten(flat, self._inputs), unflatten(results, self._outputs))


class _Node(torch.autograd.Function):
    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        gradients = ctx.rule.gradients(ctx, unflatten(incoming, ctx.outputs))
        flat, _ = flatten(
            [None] * length if gradient is None and length is not None else gradient
            for gradient, length in zip(gradients, ctx.inputs, strict=True)
        )
        pairs = zip(flat, ctx.needs_input_grad[1:], strict=True)
        return None, *(gradient if is_needed else None for gradient, is_needed in pairs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        refuse_forward_mode(ctx.rule.name)


class _Plain(_Node):
    @staticmethod
    def forward(ctx: Any, step: Step, *flat: Any) -> tuple[Any, ...]:
        results = step.run(flat)
        step.save(ctx, flat, results)
        return results


class _Transformable(_Node):
    """torch.func needs this form, which is several times as slow."""

    generate_vmap_rule = True

    @staticmethod
    def forward(step: Step, *flat: Any) -> tuple[Any, ...]:
        return step.run(flat)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        inputs[0].save(ctx, inputs[1:], output)


def named_after(operator: str, base: type, members: dict[str, Any]) -> Any:
    """Autograd's messages and profiles show the class's name."""
    return type(operator.replace("::", "_"), (base,), members)


@functools.cache
def _node_class(operator: str, form: type) -> Any:
    return named_after(operator, form, {})
