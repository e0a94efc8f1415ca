"""Checks the memory accesses of each operator that a backward function calls.

In a backward pass those get memory with no guards, where an overrun would go unseen or ruin the
heap. So each call is first an example for the memory checks, and only then runs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .._operator.definition import definitions
from .cases import Case, Form
from .kernels import Named, Subject
from .memory_checks import MemoryChecks
from .report import CHECKS, Failure, Progress


class _Watcher(torch.overrides.TorchFunctionMode):
    """Under a mode, an operator's function calls torch.ops."""

    def __init__(self, visit: Callable[[Any, Named], None]) -> None:
        super().__init__()
        self._visit = visit

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Named | None = None
    ) -> Any:
        name = str(func).removesuffix(".default").replace(".", "::")
        for suffix in "", "_into", "_into_some":
            definition = definitions.get(name.removesuffix(suffix))
            if definition and name == definition.name + suffix:
                named = definition.overloads[suffix].named(args, kwargs or {})
                self._visit(definition.handles[""], dict.fromkeys(definition.main.results) | named)
                break
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def checking_backward_kernels(
    forward: Case, progress: Progress, is_thorough: bool
) -> Iterator[None]:
    def check_call(handle: Any, named: Named) -> None:
        subject = Subject(handle)
        own = Progress(one for one in CHECKS if not progress.wants(one))
        try:
            case = Case(subject, forward.options._replace(reference=None), named, Form(0, ()))
        except (TypeError, ValueError, BufferError):
            return  # The call itself says what is wrong.
        try:
            memory = MemoryChecks(case, own)
            memory.check_plainest()
            if is_thorough:
                memory.check_layouts((0, 1))
            if is_thorough and own.wants("overflow"):
                memory.check_overflow()
        except Failure as failure:
            if failure.check == "call":
                return
            fault = f"calls {subject.name} in its backward function, and that {failure.fault}"
            raise Failure(
                failure.check, fault, failure.advice, failure.arrays
            ) from failure.__cause__

    def watched(*args: Any, **kwargs: Any) -> Any:
        # A mode that is entered outside does not reach into torch.autograd.grad.
        with _Watcher(check_call):
            return function(*args, **kwargs)

    formula = getattr(forward.subject.definition, "formula", None)
    if formula is None:
        yield
        return
    function, formula.function = formula.function, watched
    try:
        yield
    finally:
        formula.function = function
