"""The long way's call, after which autograd has the right gradient or will raise."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from .._names import find
from .definition import Definition, definitions
from .dispatch import tensors_in
from .refusals import Refusal, call_refusing, refuse_at
from .steps import Step, flatten, refuse_forward_mode, unflatten


def is_in_dual_level() -> bool:
    try:
        torch.autograd.forward_ad.unpack_dual(None)
    except (TypeError, AttributeError):  # Only in a level does torch look at the argument.
        return True
    return False


class _AnyNeedsGradient(torch.autograd.Function):
    """Unlike reading requires_grad, this is seen by no __torch_function__."""

    @staticmethod
    def forward(ctx: Any, *tensors: torch.Tensor) -> bool:
        return any(ctx.needs_input_grad)


def is_transformed() -> bool:
    try:
        _AnyNeedsGradient.apply()
    except RuntimeError:
        return True
    return False


def _is_wrapped(tensor: torch.Tensor) -> bool:
    """By a transform of torch.func."""
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def _at_every_level(tensors: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Under vmap or functionalize, only a tensor inside says what autograd knows of it."""
    for tensor in tensors:
        yield tensor
        while _is_wrapped(tensor):
            yield (tensor := torch.func.debug_unwrap(tensor, recurse=False))


def _reason(definition: Definition, written: list[str]) -> str:
    name = definition.name
    if not written:
        return f"{name} has no gradient; declare one with @backward, or detach its inputs"
    if written[0] in definition.dispatch.outputs:
        return f"{name} has no gradient where it is passed {written[0]}; leave that out"
    return (
        f"{name} has no gradient, since it writes {written[0]} in place; make that an output, or"
        " call it in an autograd.Function that uses mark_dirty"
    )


def _refusing(definition: Definition, named: dict[str, Any], reason: str) -> list[Any]:
    dispatch, written = definition.dispatch, definition.dispatch.written(named)
    names = [name for name in named if name not in written] + written
    values, lengths = flatten(named[name] for name in names)
    places = [i for i, value in enumerate(values) if isinstance(value, torch.Tensor)]
    new = [name for name in dispatch.outputs if name not in written]
    result_lengths: list[int | None] = []

    def run(*tensors: torch.Tensor) -> list[Any]:
        # torch.func passes other tensors than the caller's.
        passed = dict(zip(places, tensors, strict=True))
        flat = (passed.get(i, value) for i, value in enumerate(values))
        results = dispatch.all_results(dict(zip(names, unflatten(flat, lengths), strict=True)))
        by_name = dict(zip(dispatch.outputs, results, strict=True))
        results, result_lengths[:] = flatten(by_name[name] for name in new)
        return results

    read = tensors_in(named[name] for name in names if name not in written)
    changed = tensors_in(named[name] for name in written)
    results = call_refusing(definition.name, reason, run, read, changed)
    found = named | dict(zip(new, unflatten(results, result_lengths), strict=True))
    return [found[name] for name in dispatch.outputs]


def _is_recorded(tensors: list[torch.Tensor]) -> bool:
    # A graph that outlives the process can hold only the operator.
    is_saved = torch.compiler.is_exporting() or find("jit.is_tracing", bool)()
    if is_saved or not torch.is_grad_enabled():
        return False
    if any(map(_is_wrapped, tensors)):
        return any(one.requires_grad for one in _at_every_level(tensors))
    if torch.overrides.has_torch_function(tensors) and not is_transformed():
        return bool(_AnyNeedsGradient.apply(*tensors))
    return any(tensor.requires_grad for tensor in tensors)


def _recorded(definition: Definition, named: dict[str, Any], tensors: list[torch.Tensor]) -> Any:
    dispatch, formula, suffix = (
        definition.dispatch,
        definition.formula,
        definition.dispatch.suffix(named),
    )
    main = definition.versions[0].overloads[""]
    for name in main.order:
        numbers = [] if name in main.tensors else tensors_in([named.get(name)])
        if any(one.requires_grad for one in _at_every_level(numbers)):
            reason = (
                f"{definition.name} takes {name} as a plain number, so it has no gradient for that;"
                f" pass {name}.detach(), or declare it with a Spec"
            )
            return _refusing(definition, named, reason)
    if definition.has_foreign_gradient(suffix, tensors[0].device):
        return dispatch.all_results(named)
    if suffix or not formula:
        return _refusing(definition, named, _reason(definition, dispatch.written(named)))
    inputs = formula.main.defaults | {n: v for n, v in named.items() if n not in dispatch.outputs}
    if not any(map(_is_wrapped, tensors)) or inputs.keys() != set(formula.main.order):
        return dispatch.all_results(named)
    # torch.func takes a node only from outside the dispatcher.
    run = functools.partial(formula.main.call, definition.handles[""])
    results = formula.apply(lambda *values: run(values), *[inputs[n] for n in formula.main.order])
    return list(results) if len(dispatch.outputs) > 1 else [results]


def _without_a_node(
    definition: Definition, named: dict[str, Any], tensors: list[torch.Tensor]
) -> list[Any]:
    """Under functionalize, which takes no autograd.Function, and no operator that writes."""
    for tensor in _at_every_level(tensors) if is_in_dual_level() else ():
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            refuse_forward_mode(definition.name)
    results = definition.dispatch.all_results(named)
    if not definition.formula and not definition.has_foreign_gradient("", tensors[0].device):
        for one in _at_every_level(tensors_in(results)):
            if one.grad_fn is not None:  # Torch's own, which would only warn.
                refuse_at(one.grad_fn, one.output_nr, _reason(definition, []))
    return results


def call(name: str, named: dict[str, Any]) -> Any:
    """Returns a list of the outputs."""
    definition, tensors = definitions[name], tensors_in(named.values())
    try:
        if tensors and is_in_dual_level():  # This raises if one has a tangent.
            Step(Refusal(name, ""), lambda *all: [all[0].new_empty(0)]).apply(tensors)
        if _is_recorded(tensors):
            return _recorded(definition, named, tensors)
    except RuntimeError as error:
        if "Functionalize rule for custom_function_call" not in str(error):
            raise
    else:
        return definition.dispatch.all_results(named)
    return _without_a_node(definition, named, tensors)
