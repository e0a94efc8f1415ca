"""A decorated function that is not an operator has no gradient, and must drop none in silence."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch

from .. import _native
from .._signature.decorator import Declared
from .gradients import choose_node
from .nodes import Node, refuse_forward_mode
from .refusals import has_gradients, has_tangent

_OBSTACLE = (
    ", since it is not an operator; register it with Signature.op and declare @backward, or detach"
    " its inputs"
)


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    """Only one level of lists, as the extension looks no further."""
    lists = [one for one in values if isinstance(one, (list, tuple))]
    return [one for one in chain(values, *lists) if isinstance(one, torch.Tensor)]


def _members(result: Any) -> list[Any]:
    members = list(result) if isinstance(result, (tuple, list)) else []
    if isinstance(result, dict):
        members += dict.values(result)
    if dataclasses.is_dataclass(type(result)):  # It may be a dict as well.
        members += [getattr(result, field.name, None) for field in dataclasses.fields(result)]
    return members


def _tensors_in_result(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    return [one for member in _members(result) for one in _tensors_in_result(member)]


def _replaced(result: Any, by_id: dict[int, torch.Tensor]) -> Any:
    """A container is rebuilt only if one of its tensors is replaced."""
    if isinstance(result, torch.Tensor):
        return by_id.get(id(result), result)
    old = _members(result)
    new = [_replaced(member, by_id) for member in old]
    if list(map(id, new)) == list(map(id, old)):
        return result
    if isinstance(result, (tuple, list)):
        return getattr(result, "_make", type(result))(new)  # The first is a named tuple's.
    # A frozen class refuses its own setters, and may so refuse to be copied.
    with contextlib.suppress(Exception):
        result = copy.copy(result)
    for key in list(dict.keys(result)) if isinstance(result, dict) else ():
        dict.__setitem__(result, key, new.pop(0))
    for field in dataclasses.fields(result) if new else ():
        object.__setattr__(result, field.name, new.pop(0))
    return result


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
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._rules = rules = declared.rules
        self._all, hidden = _tensors(values + (others or ())), []
        self._written: dict[str, list[torch.Tensor]] = {}
        for p, value in zip(rules.parameters, values, strict=True):
            if value is None or p.kind not in ("array", "output", "scalar"):
                continue
            if p.kind == "scalar" or not rules.gives_tensors:
                hidden.append(value)
            if p.kind != "scalar" and rules.arguments[p.item or 0].spec.writes:
                self._written[p.name] = _tensors([value])
        self._hidden = _tensors(hidden)
        self._had_tangents = _native.forward_mode_active() and has_tangent(self._all)
        self._records = torch.is_grad_enabled() and _native.any_requires_grad(self._all)
        self._outputs: list[torch.Tensor] = []
        self._histories: dict[int, object] = {}

    def _node(self, written: dict[str, list[torch.Tensor]]) -> Node:
        return choose_node(self._name, None, _OBSTACLE, written, has_lists=False)

    def checked(self) -> None:
        """Nothing has been written yet. A function that gets tensors may record a write itself."""
        if self._records and self._written and not self._rules.gives_tensors:
            self._node(self._written)
        if self._had_tangents and has_tangent(chain(*self._written.values())):
            refuse_forward_mode(self._name)

    def start(self, outputs: Any) -> None:
        """After the writes were marked, since that gives a view a new grad_fn."""
        self._outputs = _tensors(outputs if isinstance(outputs, tuple) else [outputs])
        self._histories = {id(one): one.grad_fn for one in chain(*self._written.values())}

    def finish(self, result: Any) -> Any:
        found = {id(one): one for one in self._outputs + _tensors_in_result(result)}
        for one in self._all:
            found.pop(id(one), None)
        new = [one for one in found.values() if has_gradients(one)]
        if self._had_tangents:
            self._check_tangents(new)
        if not self._records:
            return result
        written = self._written
        if not _native.any_requires_grad(self._hidden):
            new, written = self._without_own_graph(new)
        node = self._node(written)
        if not new:
            return result
        # An output gains its history in place, so it does not matter what holds it. Any other
        # tensor may outlive the call, so an alias takes its place.
        outputs = [one for one in self._outputs if not one.requires_grad]
        is_output = set(map(id, outputs))
        results = tuple([one if id(one) in is_output else one.detach() for one in new])
        if _native.may_be_transformed():
            results = node.apply_anywhere(lambda *_: results, *self._all, is_transformed=True)
        else:
            results = node.apply(lambda *_: results, *self._all)
        if result is results[0] and len(results) == 1:
            return result
        torch.autograd.graph.increment_version(outputs)  # Their views then gain the history too.
        return _replaced(result, dict(zip(map(id, new), results, strict=True)))

    def _without_own_graph(self, new: list[torch.Tensor]) -> tuple[list[torch.Tensor], Any]:
        """Gives those of the new tensors, and those of the written ones by their arguments."""
        targets = list(chain(*self._written.values()))
        untouched = {id(one) for one in targets if one.grad_fn is self._histories[id(one)]}
        recorded = [one.grad_fn for one in new + targets if id(one) not in untouched]
        if any(isinstance(one, torch.autograd.function.BackwardCFunction) for one in recorded):
            return [], {}  # Whoever wrote that autograd.Function answers for the whole call.
        outputs = [p.name for p in self._rules.parameters if p.kind == "output"]
        written = {}
        for name, tensors in self._written.items():
            written[name] = [one for one in tensors if id(one) in untouched]
            # Beside a graph, a buffer that has no history is state, such as a running mean.
            if any(recorded) and name not in outputs:
                written[name] = [one for one in written[name] if one.requires_grad]
        return [one for one in new if not one.requires_grad], written

    def _check_tangents(self, new: list[torch.Tensor]) -> None:
        changed = [*new, *filter(has_gradients, chain(*self._written.values()))]
        is_whole = all(has_tangent([one]) for one in changed)
        if changed and (has_tangent(self._hidden) or not is_whole):
            refuse_forward_mode(self._name)
