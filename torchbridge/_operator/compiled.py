"""What Dynamo calls and does not trace. Only a trace imports this, since that loads Dynamo."""

from typing import Any

import torch

from .. import _native
from .._names import require
from . import gradients

require("compiling an operator")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_transformed() -> bool:
    return _native.is_transformed() or gradients.is_in_dual_level()


# Torch caches no graph that has such a function before it has traced the backward pass. So it never
# serves an older gradient, whatever has changed in the code that a backward function calls.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, named: dict[str, Any]) -> list[Any]:
    return gradients.call(name, named)
