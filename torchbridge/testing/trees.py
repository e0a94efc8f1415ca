"""Finds the tensors in nested arguments and results, and copies the arguments."""

import copy
import dataclasses
import functools
import inspect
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


def _holds_tensor(value: Any, depth: int) -> bool:
    if isinstance(value, torch.Tensor) or not depth:
        return isinstance(value, torch.Tensor)
    items = _items(value)
    if items is None and not (callable(value) or inspect.ismodule(value)):
        items = getattr(value, "__dict__", None)
    return any(_holds_tensor(one, depth - 1) for one in (items or {}).values())


def _items(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, torch.nn.Module):
        own = *value.named_parameters(recurse=False), *value.named_buffers(recurse=False)
        return dict([*own, *value.named_children()]) | vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


def members(value: Any) -> dict[Any, Any] | None:
    """By key, field or position. None unless it is a container, or an object that holds tensors."""
    if (items := _items(value)) is not None or isinstance(value, torch.Tensor):
        return items
    return dict(vars(value)) if _holds_tensor(value, depth=4) else None


def label_in(label: str, container: Any, key: Any) -> str:
    is_field = isinstance(key, str) and not isinstance(container, Mapping)
    return f"{label}.{key}" if is_field else f"{label}[{key!r}]"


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
