"""Generates the function that stands for a user's own.

It is a real function, so that Dynamo, inspect, mock and picklers treat it as they do any other.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn

_EMPTY = inspect.Parameter.empty
_FILE = "<torchbridge: "


def globals_of(function: Any) -> dict[str, Any]:
    """Where its annotations were written, beneath any wrappers."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return globals_of(function.func)
    is_object = not inspect.isroutine(function)
    return getattr(type(function).__call__ if is_object else function, "__globals__", {})


def generate(
    function: object, heading: str, body: list[str], closure: dict[str, object]
) -> FunctionType:
    """In the function's own globals, where tools look up its annotations.

    Each gets a code object of its own, since Dynamo limits the recompilations of each.
    """
    lines = [f"def make({', '.join(closure)}):", f" def checked{heading}:"]
    # Dynamo gives up on a frame whose graph breaks in a `try`, and leaves its arguments alone. It
    # would otherwise compile this one for each kind of tensor, and make NumPy arrays writable.
    lines += ["  try:", *(f"   {line}" for line in body), "  finally: pass", " return checked"]
    filename = f"{_FILE}{getattr(function, '__qualname__', type(function).__name__)}>"
    made: dict[str, Callable[..., FunctionType]] = {}
    exec(compile("\n".join(lines), filename, "exec"), getattr(function, "__globals__", {}), made)
    return made["make"](**closure)


def closure_of(function: object) -> dict[str, Any]:
    """What a generated function was given. Empty for any other."""
    if not isinstance(function, FunctionType) or not function.__code__.co_filename.startswith(
        _FILE
    ):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name.lstrip("_"): cell.cell_contents for name, cell in cells}


def _missing(name: str) -> NoReturn:
    raise TypeError(f"the call is missing the argument {name!r}")


def with_parameters(
    function: object,
    parameters: Sequence[inspect.Parameter],
    defaults: dict[str, object],
    body: list[str],
    closure: dict[str, object],
) -> FunctionType:
    """CPython binds the arguments. The body writes `$` before each name in the closure."""
    heading = inspect.Signature([inspect.Parameter(p.name, p.kind) for p in parameters])
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    # An output can be left out wherever it stands, so what follows it needs a default too.
    first = next((i for i, name in enumerate(positional) if name in defaults), len(positional))
    checks = [
        f"if {name} is $empty: $missing({name!r})"
        for name in positional[first:]
        if name not in defaults
    ]
    prefix = "_" * (max((len(p.name) for p in parameters), default=0) + 1)  # No parameter has it.
    lines = [line.replace("$", prefix) for line in checks + body]
    closure = closure | {"empty": _EMPTY, "missing": _missing}
    wrapper = generate(function, str(heading), lines, {prefix + k: v for k, v in closure.items()})
    wrapper.__defaults__ = tuple(defaults.get(name, _EMPTY) for name in positional[first:]) or None
    wrapper.__kwdefaults__ = {k: v for k, v in defaults.items() if k not in positional} or None
    return wrapper


def describe_as(wrapper: FunctionType, function: Callable[..., Any]) -> None:
    """As functools.wraps does, but without the function's private attributes.

    By those of a function that torch.compile has wrapped, Dynamo would go straight to the body.
    """
    wrapper.__name__ = wrapper.__qualname__ = type(function).__name__  # If it has no name.
    for name, value in getattr(function, "__dict__", {}).items():
        if not name.startswith("_") or name.endswith("__"):
            vars(wrapper)[name] = value
    functools.update_wrapper(wrapper, function, updated=())
