"""Finds the tensors in nested arguments and results, and copies the arguments."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from types import MethodType
from typing import Any

import numpy as np
import torch

# The function may change these, or reach a module through them, so each call gets its own.
_COPIED = (
    *(torch.Tensor, np.ndarray, torch.Generator, np.random.Generator),
    *(MethodType, functools.partial),
)


def members(value: Any) -> dict[Any, Any] | None:
    """By key, field or position. None unless it is a container."""
    if isinstance(value, torch.nn.Module):
        own = *value.named_parameters(recurse=False), *value.named_buffers(recurse=False)
        return dict([*own, *value.named_children()]) | vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    return dict(enumerate(value)) if isinstance(value, list | tuple) else None


def label_in(label: str, container: Any, key: Any) -> str:
    is_indexed = isinstance(container, Mapping | list | tuple)
    return f"{label}[{key!r}]" if is_indexed else f"{label}.{key}"


def nodes(label: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The value and all that it contains, with their labels. Each object comes once."""
    if id(value) not in seen:
        seen.add(id(value))
        yield label, value
        for key, item in (members(value) or {}).items():
            yield from nodes(label_in(label, value, key), item, seen)


class Copier:
    """Copies containers and modules, with other tensors in the place of theirs."""

    def __init__(self, original: Any) -> None:
        self._original = original
        leaves = [one for _, one in nodes("", original, set()) if members(one) is None]
        self._shared = {id(one): one for one in leaves if not isinstance(one, _COPIED)}
        self._tensors = [one for one in leaves if isinstance(one, torch.Tensor)]

    def copy(self, by_id: Mapping[int, Any]) -> Any:
        clones = {id(one): one.detach().clone() for one in self._tensors if id(one) not in by_id}
        return copy.deepcopy(self._original, {**self._shared, **clones, **by_id})
