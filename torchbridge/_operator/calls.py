"""The function that Signature.op returns, and what csrc/operator calls on its behalf."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

import torch

from .._signature import wrappers
from .arguments import clean_arguments
from .definition import Definition
from .dispatch import call_operator
from .gradients import call_from_outside, run_with_node
from .other_kernels import list_other_kernels
from .overloads import Overload
from .schemas import callers_parameters

__all__ = [
    "call_from_outside",
    "call_operator",
    "clean_arguments",
    "list_other_kernels",
    "run_with_node",
]

is_dynamo_compiling = torch.compiler.is_dynamo_compiling


def _trace(definition: Definition, *values: Any) -> Any:
    from . import compiled

    return compiled.call(definition, *values)


def _refuse_stream() -> NoReturn:
    raise ValueError("an operator runs on torch's current stream; use torch.cuda.stream()")


def function_for(definition: Definition, main: Overload, body: Callable[..., Any]) -> FunctionType:
    values = ", ".join(main.order + main.results)
    parameters = callers_parameters(main.rules, body)
    lines = [
        f"if $is_dynamo_compiling(): return $trace($definition, {values})",
        f"return $call({values})",
    ]
    if any(p.name == "stream" for p in parameters):
        lines.insert(0, "if stream is not None: $refuse_stream()")
    closure = {
        "refuse_stream": _refuse_stream,
        "is_dynamo_compiling": is_dynamo_compiling,
        "trace": _trace,
        "definition": definition,
        "call": definition.call,
    }
    defaults = main.defaults | {p.name: None for p in parameters if p.name not in main.order}
    function = wrappers.with_parameters(body, parameters, defaults, lines, closure)
    wrappers.describe_as(function, body)
    vars(function)["__signature__"] = inspect.signature(body).replace(parameters=parameters)
    return function
