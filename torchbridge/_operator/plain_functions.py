"""A plain decorated function has no gradient, and must not drop one in silence."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch

from .. import _native
from .._signature.decorator import Declared
from .._signature.rules import Rules
from . import nodes, writes
from .refusals import Refusal, has_gradients


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    """Only one level of lists, as the extension looks no further."""
    lists = [one for one in values if isinstance(one, (list, tuple))]
    return [one for one in chain(values, *lists) if isinstance(one, torch.Tensor)]


def _map_result(function: Callable[[torch.Tensor], Any], result: Any) -> Any:
    """A container is rebuilt only if one of its tensors is replaced."""
    if not isinstance(result, (tuple, list, dict)):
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


def _aliases(tensors: list[torch.Tensor], *sources: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple([one.detach() for one in tensors])


class _Function:
    """What is the same in each call. It holds nothing of the function but its name."""

    def __init__(self, rules: Rules, name: str) -> None:
        self.name, self.gives_views = name, not rules.gives_tensors
        self.reason = (
            f"{name} has no gradient, since it is not an operator; register it with Signature.op"
            " and declare @backward, or detach its inputs"
        )
        places = list(enumerate(rules.parameters))
        arrays = [(i, p) for i, p in places if p.kind in ("array", "output")]
        self.hidden = [i for i, p in places if p.kind == "scalar"]
        self.hidden += [i for i, _ in arrays if self.gives_views]
        self.written = {p.name: i for i, p in arrays if rules.arguments[p.item or 0].spec.writes}
        self.outputs = {p.name for p in rules.parameters if p.kind == "output"}
        self.rule = Refusal(name, self.reason)
        self.record = nodes.recorder(self.rule, _aliases, has_lists=False)


class GuardedCall:
    """csrc/api/decorated.cpp makes one where some argument may have a derivative.

    What the function gets as a view or a number is hidden from autograd. With what it gets as a
    tensor it may build a graph of its own, and it keeps that.
    """

    def __init__(
        self,
        declared: Declared,
        function: Callable[..., Any],
        values: tuple[Any, ...],
        others: tuple[Any, ...] | None,
    ) -> None:
        if declared.for_autograd is None:
            name = getattr(function, "__qualname__", type(function).__name__)
            declared.for_autograd = _Function(declared.rules, name)
        self._function = own = declared.for_autograd
        self._all = _tensors(values + (others or ()))
        self._hidden = _tensors([values[i] for i in own.hidden])
        self._written = {
            name: _tensors([values[i]]) for name, i in own.written.items() if values[i] is not None
        }
        self._targets = list(chain(*self._written.values()))
        self._histories: list[object] = []
        self._had_tangents = _native.forward_mode_active() and _has_tangent(self._all)
        self._records = torch.is_grad_enabled() and _native.any_requires_grad(self._all)
        self._is_lost = self._records and _native.any_requires_grad(self._hidden)

    def _refuse_writes(self) -> None:
        if targets := set(map(id, chain(*self._written.values()))):
            own = self._function
            read = [one for one in self._all if id(one) not in targets]
            writes.refuse(own.name, own.reason, self._written, read).is_made = True
            self._written = {}

    def checked(self) -> None:
        """Torch may yet refuse a write. A function that gets tensors must find them unchanged."""
        if self._is_lost and self._function.gives_views:
            self._refuse_writes()
        if self._had_tangents and _has_tangent(self._targets):
            nodes.refuse_forward_mode(self._function.name)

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
        if not self._records:
            return result
        if not self._is_lost:
            new = self._without_own_graph(new)
        self._refuse_writes()
        if not new:
            return result
        if _native.may_be_transformed():
            aliases = nodes.record(self._function.rule, lambda *_: _aliases(new), *self._all)
        else:
            aliases = self._function.record(new, *self._all)
        by_id = dict(zip(map(id, new), aliases, strict=True))
        return _map_result(lambda one: by_id.get(id(one), one), result)

    def _without_own_graph(self, new: list[torch.Tensor]) -> list[torch.Tensor]:
        """Gives those of the results, and keeps only those of the written tensors."""
        pairs = zip(self._targets, self._histories, strict=True)
        untouched = {id(one) for one, old in pairs if one.grad_fn is old}
        recorded = [one.grad_fn for one in new + self._targets if id(one) not in untouched]
        if any(isinstance(one, torch.autograd.function.BackwardCFunction) for one in recorded):
            self._written = {}  # Whoever wrote that autograd.Function answers for the whole call.
            return []
        # Beside a graph, a buffer that has no history is state, such as a running mean.
        keeps_state = any(recorded)
        self._written = {
            name: [
                one
                for one in tensors
                if id(one) in untouched
                and (not keeps_state or one.requires_grad or name in self._function.outputs)
            ]
            for name, tensors in self._written.items()
        }
        return [one for one in new if not one.requires_grad]

    def _check_tangents(self, new: list[torch.Tensor]) -> None:
        changed = [*new, *filter(has_gradients, self._targets)]
        is_whole = all(_has_tangent([one]) for one in changed)
        if changed and (_has_tangent(self._hidden) or not is_whole):
            nodes.refuse_forward_mode(self._function.name)
