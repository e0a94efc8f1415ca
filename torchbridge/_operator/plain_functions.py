"""A decorated function that is no operator has no gradient, and must not drop one in silence."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native
from .._signature.decorator import Declared
from . import nodes, writes
from .refusals import Refusal, has_gradients


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    return [one for one in nodes.flatten(values)[0] if isinstance(one, torch.Tensor)]


def _map_result(function: Callable[[torch.Tensor], Any], result: Any) -> Any:
    """A container is rebuilt only if one of its tensors is replaced."""
    if not isinstance(result, tuple | list | dict):
        return function(result) if isinstance(result, torch.Tensor) else result
    old = list(result.values() if isinstance(result, dict) else result)
    new = [_map_result(function, one) for one in old]
    if list(map(id, new)) == list(map(id, old)):
        return result
    if isinstance(result, dict):
        (rebuilt := copy.copy(result)).update(zip(result, new, strict=True))
        return rebuilt
    return getattr(result, "_make", type(result))(new)  # The first is a named tuple's.


def _has_tangent(tensors: Sequence[torch.Tensor]) -> bool:
    unpack = torch.autograd.forward_ad.unpack_dual
    return any(unpack(one).tangent is not None for one in tensors)


class GuardedCall:
    """csrc/api/decorated.cpp makes one where some argument may have a derivative.

    What the function gets as a view or a number is hidden from autograd. With what it gets as a
    tensor it may build a graph of its own, and it keeps that.
    """

    def __init__(
        self,
        declared: Declared,
        function: Callable[..., Any],
        values: Sequence[Any],
        others: Sequence[Any] | None,
    ) -> None:
        rules = declared.rules
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._reason = (
            f"{self._name} has no gradient, since it is not an operator; register it with"
            " Signature.op and declare @backward, or detach its inputs"
        )
        self._gives_views = not rules.gives_tensors
        self._all = _tensors([*values, *(others or ())])
        self._hidden: list[torch.Tensor] = []
        self._written: dict[str, list[torch.Tensor]] = {}
        for p, value in zip(rules.parameters, values, strict=True):
            tensors, is_array = _tensors([value]), p.kind in ("array", "output")
            if p.kind == "scalar" or (is_array and self._gives_views):
                self._hidden += tensors
            if is_array and tensors and rules.arguments[p.item or 0].spec.writes:
                self._written[p.name] = tensors
        self._targets = _tensors(list(self._written.values()))
        self._had_tangents = _native.forward_mode_active() and _has_tangent(self._all)
        self._records = torch.is_grad_enabled() and nodes.requires_grad(self._all)
        self._is_lost = self._records and nodes.requires_grad(self._hidden)

    def _refuse_writes(self) -> None:
        written = set(map(id, self._targets))
        read = [one for one in self._all if id(one) not in written]
        writes.refuse(self._name, self._reason, self._written, read).is_made = True
        self._written = {}

    def checked(self) -> None:
        """Torch may yet refuse a write. A function that gets tensors must find them unchanged."""
        if self._is_lost and self._gives_views:
            self._refuse_writes()
        if self._had_tangents and _has_tangent(self._targets):
            nodes.refuse_forward_mode(self._name)

    def start(self) -> None:
        """After the writes were marked, since that gives a view a new grad_fn."""
        self._histories = [one.grad_fn for one in self._targets]

    def finish(self, result: Any) -> Any:
        found: list[torch.Tensor] = []
        _map_result(lambda one: found.append(one) or one, result)  # type: ignore[func-returns-value]
        given = set(map(id, self._all))
        new = [one for one in found if id(one) not in given and has_gradients(one)]
        if self._had_tangents:
            self._check_tangents(new)
        if not self._records or (not self._is_lost and self._has_own_graph(new)):
            return result
        self._refuse_writes()
        if not new:
            return result
        rule = Refusal(self._name, self._reason)
        aliases = nodes.record(rule, lambda _: [one.detach() for one in new], self._all)
        by_id = dict(zip(map(id, new), aliases, strict=True))
        return _map_result(lambda one: by_id.get(id(one), one), result)

    def _has_own_graph(self, new: list[torch.Tensor]) -> bool:
        pairs = zip(self._targets, self._histories, strict=True)
        return nodes.requires_grad(new) or any(one.grad_fn is not old for one, old in pairs)

    def _check_tangents(self, new: list[torch.Tensor]) -> None:
        changed = [*new, *filter(has_gradients, self._targets)]
        if changed and (_has_tangent(self._hidden) or not _has_tangent(changed)):
            nodes.refuse_forward_mode(self._name)
