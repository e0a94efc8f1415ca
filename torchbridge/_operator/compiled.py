"""What Dynamo calls and does not trace. Only a trace imports this, since that loads Dynamo."""

from typing import Any

import torch

from .._names import require
from . import gradients
from .dispatch import is_in_graph

require("compiling an operator")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_transformed() -> bool:
    return gradients.is_transformed() or gradients.is_in_dual_level()


# On torch 2.11, Dynamo takes torch's own function to be true in any trace.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    return torch.compiler.is_exporting()


call_outside_graph = torch.compiler.disable(
    gradients.call,
    reason="an operator was passed a tensor or a NumPy number for a plain number; convert that with"
    " int(), float() or bool() outside the compiled code",
)


# Torch caches no graph that has such a function before it has traced the backward pass. So it never
# serves an older gradient, whatever has changed in the code that a backward function calls.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, named: dict[str, Any]) -> Any:
    token = is_in_graph.set(True)
    try:
        return gradients.call(name, named)
    finally:
        is_in_graph.reset(token)
