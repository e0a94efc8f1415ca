"""A call as one node of autograd's graph, in eager code, in a trace and under torch.func."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NoReturn, Protocol

import torch

Lengths = list[int | None]


class Rule(Protocol):
    """`results` is what the call returns: None, one output alone, or a tuple."""

    name: str

    def save(self, ctx: Any, values: Sequence[Any], results: Any) -> None: ...

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        """One for each value. That of a list is a list, or None."""


class _Node(torch.autograd.Function):
    """Its arguments are a Rule, the function that makes the call, and that function's values."""

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        # Autograd refuses a gradient for an absent input.
        pairs = zip(ctx.rule.gradients(ctx, incoming), ctx.needs_input_grad[2:], strict=True)
        return None, None, *[gradient if is_needed else None for gradient, is_needed in pairs]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError(
            f"{ctx.rule.name} has no derivative in forward mode, as torch.func.jvp needs; use"
            " reverse mode, or call it in an autograd.Function that has a jvp"
        )


class _Plain(_Node):
    @staticmethod
    def forward(ctx: Any, rule: Rule, run: Callable[..., Any], *values: Any) -> Any:
        results = run(*values)
        ctx.rule = rule
        rule.save(ctx, values, results)
        return results


class _Transformable(_Node):
    """torch.func needs this form, which is several times as slow."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rule: Rule, run: Callable[..., Any], *values: Any) -> Any:
        return run(*values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.rule = inputs[0]
        ctx.rule.save(ctx, inputs[2:], output)


@functools.cache
def _apply_for(name: str, form: type) -> Any:
    """Autograd's messages and profiles show the class's name."""
    return type(name.replace("::", "_"), (form,), {}).apply  # type: ignore[attr-defined]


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
    """Stands for a rule whose values or results have lists, in which autograd sees no tensor."""

    def __init__(self, rule: Rule, inputs: Lengths) -> None:
        self.name, self._rule, self._inputs = rule.name, rule, inputs

    def run(self, run: Callable[..., Any], *flat: Any) -> tuple[Any, ...]:
        results = run(*unflatten(flat, self._inputs))
        self._is_tuple = isinstance(results, tuple)
        flat_results, self._outputs = flatten(results if self._is_tuple else [results])
        return tuple(flat_results)

    def results(self, flat: Sequence[Any]) -> Any:
        results = unflatten(flat, self._outputs)
        return results if self._is_tuple else results[0]

    def save(self, ctx: Any, values: Sequence[Any], results: Any) -> None:
        ctx.input_lengths = self._inputs
        self._rule.save(ctx, unflatten(values, self._inputs), self.results(results))

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        found = self._rule.gradients(ctx, unflatten(incoming, self._outputs))
        pairs = zip(found, self._inputs, strict=True)
        return flatten([[None] * n if one is None and n is not None else one for one, n in pairs])[0]


def _apply_flattened(form: type, rule: Rule, run: Callable[..., Any], *values: Any) -> Any:
    flat, lengths = flatten(values)
    adapter = _Flattened(rule, lengths)
    run_flat = functools.partial(adapter.run, run)
    return adapter.results(_apply_for(rule.name, form)(adapter, run_flat, *flat))


def recorder(name: str, has_lists: bool) -> Callable[..., Any]:
    """Gives record(rule, run, *values), which returns run(*values), for use outside torch.func."""
    return functools.partial(_apply_flattened, _Plain) if has_lists else _apply_for(name, _Plain)


# The same for any call, under a transform too.
record_anywhere = functools.partial(_apply_flattened, _Transformable)
