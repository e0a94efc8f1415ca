"""A decorated function that is not an operator has no gradient, and must drop none in silence."""

import contextlib
import copy
import inspect
import operator
from collections import deque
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
_SEQUENCES = tuple, list, deque, set, frozenset


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    """Only one level of lists, as the extension looks no further."""
    lists = [one for one in values if isinstance(one, (list, tuple))]
    return [one for one in chain(values, *lists) if isinstance(one, torch.Tensor)]


def _attributes(result: Any) -> dict[str, Any]:
    """Nothing for a class, a function or a module, whose tensors are state and not results."""
    if callable(result) or inspect.ismodule(result):
        return {}
    found = dict(getattr(result, "__dict__", ()))
    for owner in type(result).__mro__:
        for name, slot in vars(owner).items() if "__slots__" in vars(owner) else ():
            if inspect.ismemberdescriptor(slot):
                found[name] = getattr(result, name, None)
    return found


def _items(result: Any) -> list[Any]:
    if isinstance(result, dict):
        return list(dict.values(result))
    return list(result) if isinstance(result, _SEQUENCES) else []


def _tensors_in_result(result: Any, seen: set[int]) -> list[torch.Tensor]:
    found, pending = [], [result]
    while pending:
        if id(one := pending.pop()) in seen:
            continue
        seen.add(id(one))
        if isinstance(one, torch.Tensor):
            found.append(one)
        else:
            pending += reversed([*_items(one), *_attributes(one).values()])
    return found


def _replaced(result: Any, by_id: dict[int, Any]) -> Any:
    """A container is rebuilt only if one of its tensors is replaced. `by_id` gains each object."""
    if id(result) in by_id or isinstance(result, torch.Tensor):
        return by_id.get(id(result), result)
    by_id[id(result)] = rebuilt = result
    items, attributes = _items(result), _attributes(result)
    new_items = [_replaced(one, by_id) for one in items]
    changed = {name: _replaced(one, by_id) for name, one in attributes.items()}
    changed = {name: one for name, one in changed.items() if one is not attributes[name]}
    has_new_items = any(map(operator.is_not, new_items, items))
    if has_new_items and isinstance(result, _SEQUENCES):
        rebuilt = getattr(result, "_make", type(result))(new_items)  # The first is a named tuple's.
    elif has_new_items or changed:
        # A frozen class refuses its own setters, and may so refuse to be copied.
        with contextlib.suppress(Exception):
            rebuilt = copy.copy(result)
    if has_new_items and isinstance(result, dict):
        dict.update(rebuilt, zip(list(dict.keys(result)), new_items, strict=True))
    for name, one in changed.items():
        object.__setattr__(rebuilt, name, one)
    by_id[id(result)] = rebuilt
    return rebuilt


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
        self._values = values + (others or ())
        self._all, hidden = _tensors(self._values), []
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

    def _passed_objects(self) -> dict[int, Any]:
        """One such as `self` is the caller's own, even if it comes back."""
        return {id(one): one for one in self._values if not isinstance(one, (dict, *_SEQUENCES))}

    def finish(self, result: Any) -> Any:
        if isinstance(result, torch.Tensor):
            returned = [result]
        else:
            returned = _tensors_in_result(result, set(self._passed_objects()))
        found = {id(one): one for one in self._outputs + returned}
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
        by_id = dict(zip(map(id, new), results, strict=True))
        return _replaced(result, self._passed_objects() | by_id)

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
