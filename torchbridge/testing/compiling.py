"""Checks that a trace of an operator agrees with a call of it."""

import builtins
import functools
import math
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import torch

from .._operator.arguments import clean_arguments
from . import derivatives
from .buffers import bits_of
from .cases import Case, Tensors, on_host
from .gradients import with_leaves
from .kernels import Named
from .report import Failure, Progress, error_text
from .tolerances import is_inexact

_ADVICE = (
    "A trace has no data. In the backward function, use only torch's operations and other"
    " operators, and no branch on a tensor's values. If it calls a decorated function, make that an"
    " operator with op()."
)


def _inputs(case: Case) -> Tensors:
    """In memory of their own, since opcheck would copy a whole buffer."""
    made = {}
    for label, values in case.values.items():
        array, strides = case.arrays[label], case.plainest[label].strides
        memory = torch.empty(array.span(strides), dtype=array.dtype, device="cpu")
        bits_of(memory.as_strided(array.shape, strides))[...] = bits_of(values)
        made[label] = memory.to(array.device).as_strided(array.shape, strides).detach()
    return made


def _step(case: Case, trained: Sequence[str], function: Any) -> Tensors:
    """The results and the gradients."""
    tensors = _inputs(case)
    leaves = with_leaves(case, tensors, trained)
    results = case.call(case.arguments(tensors), function)
    found = {label: on_host(one) for label, one in results.items()}
    if outputs := {label: one for label, one in results.items() if one.requires_grad}:
        seeds = [derivatives.random_like(one, k, 0).to(one.device) for k, one in outputs.items()]
        gradients = torch.autograd.grad(
            list(outputs.values()), list(leaves.values()), seeds, materialize_grads=True
        )
        found |= {
            f"the gradient of {k}": on_host(one) for k, one in zip(leaves, gradients, strict=True)
        }
    return found


def _compiled(operator: Any, may_break: bool) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return operator(*args, **kwargs)

    # With code of its own, it neither meets nor uses up Dynamo's limit on recompiling.
    fresh = FunctionType(
        call.__code__.replace(), {"__builtins__": builtins}, closure=call.__closure__
    )
    return torch.compile(fresh, fullgraph=not may_break, backend="aot_eager")


def _opcheck(case: Case, named: Named, has_nan: bool, progress: Progress) -> None:
    assert case.subject.definition is not None
    main, handle = case.subject.definition.main, case.subject.definition.handles[""]
    values = clean_arguments(case.subject.definition, *map(named.get, main.order))
    tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
    if not (case.subject.is_random or has_nan):  # That one takes NaN for a difference.
        tests.append("test_aot_dispatch_dynamic")

    def run(test: str, /, *args: Any, **kwargs: Any) -> None:
        # The values are compared below, with room for another order of summation.
        torch.library.opcheck(handle, args, kwargs, test_utils=test, rtol=0, atol=math.inf)

    for test in tests:
        try:
            main.call(functools.partial(run, test), *values)
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(
                cause, NotImplementedError
            ):  # It compares by operations that some dtypes lack.
                progress.note(f"opcheck's {test} could not run: {error_text(cause)}", test)
            else:
                raise Failure(
                    "compile", f"fails opcheck's {test}: {error_text(cause)}", _ADVICE
                ) from error


def check_compiled(case: Case, trained: Sequence[str], progress: Progress) -> None:
    definition = case.subject.definition
    if definition is None:
        return progress.cannot_run("compile", "it is not an operator")
    main = definition.main
    lists = [case.named[name] or () for name in main.mutated if main.types[name].is_list]
    if any(item is None for one in lists for item in one):
        return progress.cannot_run("compile", "torch cannot trace a write to a list that has None")
    tensors = _inputs(case)
    with_leaves(case, tensors, [] if definition.main.mutated else trained)
    expected = _step(case, trained, None)
    has_nan = any(
        is_inexact(one.dtype) and not one.to(torch.complex128).isfinite().all()
        for one in expected.values()
    )
    _opcheck(case, case.arguments(tensors), has_nan, progress)
    try:
        found = _step(case, trained, _compiled(case.subject.function, case.subject.is_random))
    except Exception as error:
        raise Failure(
            "compile",
            f"cannot be traced: {error_text(getattr(error, 'inner_exception', error))}",
            _ADVICE,
        ) from error
    for label, values in {} if case.subject.is_random else found.items():
        if text := case.tolerance.difference(label, values, expected[label], steps=1):
            raise Failure("compile", f"gives another result after a trace: {text}", _ADVICE)
    progress.passed("compile")
