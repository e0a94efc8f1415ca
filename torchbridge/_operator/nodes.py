"""A call as one node of autograd's graph, in eager code, in a trace and under torch.func."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any, NoReturn, cast

import torch

from .. import _native

Run = Callable[..., Any]
Lengths = list[int | None]


def wrappers(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Each level that a transform of torch.func has put around one of these."""
    for tensor in tensors:
        while (inner := torch.func.debug_unwrap(tensor, recurse=False)) is not tensor:
            yield tensor
            tensor = inner


def requires_grad(tensors: Sequence[torch.Tensor]) -> bool:
    """Under vmap or functionalize, only a tensor inside says what autograd knows of it."""
    if _native.any_requires_grad(tensors):
        return True
    return _native.any_requires_grad((*map(torch.func.debug_unwrap, tensors), *wrappers(tensors)))


def each_tensor(function: Callable[[Any], Any], value: Any) -> Any:
    """None stands in the place of anything else."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return [each_tensor(function, item) for item in value]
    return None


def refuse_forward_mode(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} has no derivative in forward mode, as torch.func.jvp needs; use reverse mode, or"
        " call it in an autograd.Function that has a jvp"
    )


class Node:
    """A kind of node: the two functions of an autograd.Function whose first input runs the call.

    They keep what is not a tensor in `ctx.kept`. Wherever a value or a result is a list, its saved
    tensors, its needs and its gradients are lists too.
    """

    forward: Callable[..., Any]  # forward(ctx, run, *values) returns run(*values).
    backward: Callable[..., Sequence[Any]]

    def __init__(self, name: str, has_lists: bool) -> None:
        self.name, self.has_lists = name, has_lists

    @functools.cached_property
    def apply(self) -> Run:
        """apply(run, *values) returns run(*values), with this node as its history."""
        if self.has_lists:
            return self.apply_anywhere
        return autograd_function(self.name, forward=self.forward, backward=self.backward)

    def apply_anywhere(self, run: Run, *values: Any, is_transformed: bool = False) -> Any:
        """The same for any values, and also under torch.func. It makes no class for the node."""
        flat, lengths = _flatten(values)
        call = _FlatCall(self, lengths)
        return call.results(_flat_function(self.name, is_transformed)(call, run, *flat))


def autograd_function(name: str, **methods: Run) -> Run:
    """Gives its `apply`. Autograd's messages and profiles show the name."""
    members: dict[str, Any] = {key: staticmethod(method) for key, method in methods.items()}
    members["jvp"] = staticmethod(lambda ctx, *tangents: refuse_forward_mode(name))
    members["generate_vmap_rule"] = "setup_context" in methods
    made: Any = type(name.replace("::", "_"), (torch.autograd.Function,), members)
    return cast(Run, made.apply)


@functools.cache
def _flat_function(name: str, is_transformed: bool) -> Run:
    def forward(ctx: Any, call: _FlatCall, run: Run, *flat: Any) -> tuple[Any, ...]:
        results = call.run(run, *flat)
        call.save(ctx, flat, results)
        return results

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        inputs[0].save(ctx, inputs[2:], output)

    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        return None, *ctx.call.gradients(ctx, incoming)

    if not is_transformed:
        return autograd_function(name, forward=forward, backward=backward)
    # torch.func needs this form, which is several times as slow.
    return autograd_function(
        name, forward=_FlatCall.run, setup_context=setup_context, backward=backward
    )


def _flatten(values: Iterable[Any]) -> tuple[list[Any], Lengths]:
    flat: list[Any] = []
    lengths: Lengths = []
    for value in values:
        is_list = isinstance(value, list | tuple)
        flat += value if is_list else [value]
        lengths.append(len(value) if is_list else None)
    return flat, lengths


def _unflatten(flat: Iterable[Any], lengths: Lengths) -> tuple[Any, ...]:
    items = iter(flat)
    return tuple([next(items) if n is None else list(islice(items, n)) for n in lengths])


class _FlatCall:
    """Autograd looks into no list, so it gets each item. The node gets a `ctx` that hides that."""

    def __init__(self, node: Node, inputs: Lengths) -> None:
        self._node, self._inputs = node, inputs

    def run(self, run: Run, *flat: Any) -> tuple[Any, ...]:
        results = run(*_unflatten(flat, self._inputs))
        self._is_tuple = isinstance(results, tuple)
        flat_results, self._outputs = _flatten(results if self._is_tuple else [results])
        return tuple(flat_results)

    def results(self, flat: Sequence[Any]) -> Any:
        results = _unflatten(flat, self._outputs)
        return results if self._is_tuple else results[0]

    def save(self, ctx: Any, flat: Sequence[Any], results: Sequence[Any]) -> None:
        saved: list[Any] = []
        own = SimpleNamespace(
            kept=None,
            needs_input_grad=self._needs(ctx),
            save_for_backward=lambda *tensors: saved.extend(tensors),
            mark_non_differentiable=ctx.mark_non_differentiable,
            set_materialize_grads=ctx.set_materialize_grads,
        )
        self._node.forward(own, lambda *_: self.results(results), *_unflatten(flat, self._inputs))
        saved, ctx.saved_lengths = _flatten(saved)
        ctx.call, ctx.kept = self, own.kept
        ctx.save_for_backward(*saved)

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> list[Any]:
        own = SimpleNamespace(
            kept=ctx.kept,
            saved_tensors=_unflatten(ctx.saved_tensors, ctx.saved_lengths),
            needs_input_grad=self._needs(ctx),
        )
        found = self._node.backward(own, *_unflatten(incoming, self._outputs))
        flat: list[Any] = []
        for gradient, length in zip(found, [None, *self._inputs], strict=True):
            flat += [gradient] if length is None else gradient or [None] * length
        pairs = zip(flat, ctx.needs_input_grad[1:], strict=True)
        return [one if is_needed else None for one, is_needed in pairs]

    def _needs(self, ctx: Any) -> tuple[Any, ...]:
        return _unflatten(ctx.needs_input_grad[1:], [None, *self._inputs])
