"""The long way's call, after which autograd has the right gradient or will raise."""

import functools
from typing import Any

import torch

from .. import _native
from .._names import find
from .definition import Definition, definitions
from .dispatch import tensors_in
from .refusals import Refusal, call_refusing
from .steps import Step, flatten, unflatten


def is_in_dual_level() -> bool:
    try:
        torch.autograd.forward_ad.unpack_dual(None)
    except (TypeError, AttributeError):  # Only in a level does torch look at the argument.
        return True
    return False


def _needs_gradient(tensor: torch.Tensor) -> bool:
    """Under vmap, only the tensor inside says so."""
    if tensor.requires_grad:
        return True
    inner = torch.func.debug_unwrap(tensor, recurse=False)
    return inner is not tensor and _needs_gradient(inner)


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


def _refusing(definition: Definition, named: dict[str, Any]) -> list[Any]:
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
    results = call_refusing(definition.name, _reason(definition, written), run, read, changed)
    found = named | dict(zip(new, unflatten(results, result_lengths), strict=True))
    return [found[name] for name in dispatch.outputs]


def _is_recorded(tensors: list[torch.Tensor]) -> bool:
    """A graph that outlives the process can hold only the operator."""
    if not torch.is_grad_enabled() or not any(map(_needs_gradient, tensors)):
        return False
    return not torch.compiler.is_exporting() and not find("jit.is_tracing", bool)()


def _takes_nodes(name: str, tensors: list[torch.Tensor]) -> bool:
    """Raises if a tensor has a tangent. False under torch.func.functionalize."""
    try:
        Step(Refusal(name, ""), lambda *all: [all[0].new_empty(0)]).apply(tensors)
    except RuntimeError as error:
        if "Functionalize" in str(error):
            return False
        raise
    return True


def call(name: str, named: dict[str, Any]) -> list[Any]:
    definition, tensors = definitions[name], tensors_in(named.values())
    dispatch, formula = definition.dispatch, definition.formula
    if tensors and is_in_dual_level():
        _takes_nodes(name, tensors)
    if not _is_recorded(tensors):
        return dispatch.all_results(named)
    is_transformed, suffix = _native.is_transformed(), dispatch.suffix(named)
    if definition.has_foreign_gradient(suffix, tensors[0].device) or (
        is_transformed and not _takes_nodes(name, tensors)
    ):
        return dispatch.all_results(named)
    if suffix or not formula:
        return _refusing(definition, named)
    inputs = formula.main.defaults | {n: v for n, v in named.items() if n not in dispatch.outputs}
    if not is_transformed or inputs.keys() != set(formula.main.order):
        return dispatch.all_results(named)
    # torch.func takes a node only from outside the dispatcher.
    run = functools.partial(formula.main.call, definition.handles[""])
    results = formula.apply(lambda *values: run(values), *[inputs[n] for n in formula.main.order])
    return list(results) if len(dispatch.outputs) > 1 else [results]
