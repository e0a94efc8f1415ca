"""Checks that a trace of an operator agrees with a call of it."""

import builtins
import dataclasses
import math
from types import FunctionType
from typing import Any

import torch

from .buffers import Patterns
from .cases import Case
from .memory_checks import MemoryChecks
from .report import Failure, Progress, error_text
from .runs import Run
from .tolerances import is_inexact, wide

_ADVICE = (
    "A trace has no data. In the backward function, use only torch's operations and other"
    " operators, and no branch on a tensor's values. If it calls a decorated function, make that an"
    " operator with op()."
)
_ADVICE_ON_REGISTRATION = (
    "Look at the operator's schema, its fake kernel and its gradient. If it is never compiled, pass"
    " skip=['compile']."
)


def _compiled(operator: Any, may_break: bool) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return operator(*args, **kwargs)

    # With code of its own, it neither meets nor uses up Dynamo's limit on recompiling.
    code, scope = call.__code__.replace(), {"__builtins__": builtins}
    fresh = FunctionType(code, scope, closure=call.__closure__)
    return torch.compile(fresh, fullgraph=not may_break, backend="aot_eager")


def _opcheck(case: Case, has_nan: bool, advice: str, progress: Progress) -> None:
    subject, tensors = case.subject, Run(case, {}, Patterns()).tensors
    for label in () if case.written else case.trained:
        tensors[label].requires_grad_()
    named = case.arguments(tensors)
    if subject.declaration:
        args, kwargs = subject.declaration.by_schema(subject.defaults | named)
    else:
        args, kwargs = subject.call(named, case.positional, lambda *a, **k: (a, k))
    tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
    if not (subject.is_random or has_nan):  # That one takes NaN for a difference.
        tests.append("test_aot_dispatch_dynamic")
    for test in tests:
        try:
            # The values are compared later, with room for another order of summation.
            options: Any = {"test_utils": test, "rtol": 0, "atol": math.inf}
            torch.library.opcheck(subject.operator, tuple(args), kwargs, **options)
        except Exception as error:
            text = error_text(cause := error.__cause__ or error)
            if not isinstance(cause, NotImplementedError):
                raise Failure("compile", f"fails opcheck's {test}: {text}", advice) from error
            # It compares by operations that some dtypes lack.
            progress.note(f"opcheck's {test} could not run: {text}", test)


def check_compiled(memory: MemoryChecks, progress: Progress) -> None:
    case, expected = memory.case.with_values({}), memory.first.results
    if case.subject.operator is None:
        reason = "it is not an operator"
        if hasattr(case.subject.function, "overloads"):
            reason = "it has several overloads; pass one, such as .default"
        return progress.cannot_run("compile", reason)
    written = [case.named[name] for name in {case.arrays[label].name for label in case.written}]
    if any(item is None for one in written if isinstance(one, list) for item in one):
        return progress.cannot_run("compile", "torch cannot trace a write to a list that has None")
    inexact = [one for one in expected.values() if is_inexact(one.dtype)]
    advice = _ADVICE if case.kernel else _ADVICE_ON_REGISTRATION
    _opcheck(case, not all(wide(one).isfinite().all() for one in inexact), advice, progress)
    case.traits = dataclasses.replace(case.traits, can_be_watched=False)
    compiled = _compiled(case.subject.function, may_break=case.subject.is_random or not case.kernel)
    try:
        found = Run(case, {}, Patterns()).finish(compiled).results
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        raise Failure("compile", f"cannot be traced: {error_text(cause)}", advice) from error
    for label, values in {} if case.subject.is_random else expected.items():
        if label not in found:
            raise Failure("compile", f"lacks {label} after a trace", advice)
        if text := case.tolerance.for_results().difference(label, found[label], values):
            raise Failure("compile", f"gives another result after a trace: {text}", advice)
    progress.passed("compile")
