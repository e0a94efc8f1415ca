"""A declared parameter may be spelled in other ways than torch's schemas take."""

from typing import Any

import torch

from .._signature.parameters import clean, clean_default
from .definition import Definition


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return hasattr(value, "node")  # As a SymInt has, and a Proxy.


def _cleaned(kind: str, name: str, value: Any) -> Any:
    # A tracer's own numbers must stay as they are.
    if kind == "list" or torch.compiler.is_compiling() or _is_symbolic(value):
        return clean(kind, name, value)
    if kind == "float" and isinstance(value, torch.Tensor):
        clean_default(kind, name, value.detach())  # Only to check it. Autograd must still see it.
        return value
    return clean_default(kind, name, value)


def clean_arguments(definition: Definition, *values: Any) -> tuple[Any, ...]:
    """Raises ValueError for a scalar that no call could use. Dynamo can trace it."""
    main, cleaned = definition.main, []
    for name, value in zip(main.order + main.results, values, strict=False):
        kind = main.declared_kinds.get(name)
        if kind == "list" or (kind and not (value is None and main.types[name].optional)):
            value = _cleaned(kind, name, value)
        cleaned.append(value)
    return tuple(cleaned)
