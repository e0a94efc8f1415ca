"""What csrc/operator calls."""

from typing import Any

import torch

from .._native import run_body
from .definition import owner_of

is_dynamo_compiling = torch.compiler.is_dynamo_compiling


def run_uncompiled() -> object:
    """Dynamo would compile an operator's function when code that it gave up on calls it.

    Disabling it up front would import Dynamo, and slow every call.
    """
    if is_dynamo_compiling():
        return torch.compiler.disable(run_body)()
    return run_body()


def fail_again(name: str, message: str, values: tuple[Any, ...]) -> Any:
    """The short way has failed outside our kernel, and torch has kept only the message."""
    owner = owner_of(name)
    assert owner
    definition, suffix = owner
    definition.decided_in = None
    definition.decide_on_short_way()
    if message.startswith("KeyboardInterrupt"):
        raise KeyboardInterrupt
    overload = definition.versions[0].overloads[suffix]
    # Someone else's kernel, registered since the first call, may have written already.
    if definition.short_way or not overload.mutated:
        overload.call(definition.handles[suffix], values)
    raise RuntimeError(message)
