"""The decorator form of a Signature."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ._native import SignatureBase

Result = TypeVar("Result")


class _Slot(NamedTuple):
    """Where a call carries one parameter. Worked out once, as inspect's own bind is slow."""

    name: str
    position: int
    default: object

    def read(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self.position < len(args):
            return args[self.position]
        value = kwargs.get(self.name, self.default)
        if value is inspect.Parameter.empty:
            raise TypeError(f"the call is missing the argument {self.name!r}")
        return value


def _slots(parameters: list[inspect.Parameter]) -> dict[str, _Slot]:
    return {
        p.name: _Slot(p.name, sys.maxsize if p.kind is p.KEYWORD_ONLY else position, p.default)
        for position, p in enumerate(parameters)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def with_views(
    signature: SignatureBase, names: list[str], function: Callable[..., Result]
) -> Callable[..., Result]:
    if not callable(function):
        raise TypeError("calling a Signature decorates a function; to check arrays, call bind()")
    # Such a function's body would run after its arguments had been handed back.
    lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in lazy):
        raise ValueError("a Signature cannot decorate a generator or coroutine; call bind() in it")
    parameters = list(inspect.signature(function).parameters.values())
    slots = _slots(parameters)
    if missing := [name for name in names if name not in slots]:
        raise ValueError(f"{function!r} has no parameter named {', '.join(missing)}")
    arrays = [slots[name] for name in names]
    stream = slots.get("stream", _Slot("stream", sys.maxsize, None))
    positional_only = [p.default for p in parameters if p.kind is p.POSITIONAL_ONLY]

    @functools.wraps(function)
    def checked(*positional: Any, **kwargs: Any) -> Result:
        args = list(positional)
        omitted = positional_only[len(args) :]
        if omitted and omitted[0] is not inspect.Parameter.empty:
            args += omitted
        values = [slot.read(args, kwargs) for slot in arrays]
        with signature.bind(*values, stream=stream.read(args, kwargs)) as bound:
            for slot, view in zip(arrays, bound.views, strict=True):
                if slot.position < len(args):
                    args[slot.position] = view
                else:
                    kwargs[slot.name] = view
            return function(*args, **kwargs)

    return checked
