"""The parts of cuda-python that CUDA source needs. Each is imported at its first use."""

import importlib
from typing import Any


def load(module: str) -> Any:
    try:
        return importlib.import_module(f"cuda.{module}")
    except ImportError as error:
        raise ImportError(
            f"an operator from CUDA source needs cuda.{module}: install torchbridge's `cuda` extra"
            f" ({error})"
        ) from error


def result(returned: tuple[Any, ...], doing: str) -> Any:
    """Of a function of cuda.bindings, which returns its status first."""
    status, *values = returned
    if status:
        raise RuntimeError(f"{doing} failed with {status.name}")
    return values[0] if len(values) == 1 else values
