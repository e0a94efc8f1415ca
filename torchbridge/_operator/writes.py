"""A write in place, in autograd's graph: with a formula, or with a refusal.

The node's outputs are aliases of the written tensors, and `tensor.copy_(alias)` gives each tensor
that history. The copy moves no data. It leaves to torch both the bookkeeping for views and the
decision of which writes autograd can record.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import nodes
from .formulas import Formula
from .nodes import Plan, Rule, each_tensor, requires_grad
from .refusals import Refusal, RefusalUnlessZero
from .schemas import packed, tensors_in

Places = dict[str, int]  # Of the written arguments, among a node's values.


def _take_history(name: str, places: Places, values: Sequence[Any], aliases: Sequence[Any]) -> None:
    for (argument, place), alias in zip(places.items(), aliases, strict=True):
        for tensor, source in zip(tensors_in([values[place]]), tensors_in([alias]), strict=True):
            try:
                if requires_grad([source]):
                    tensor.copy_(source)
            except RuntimeError as error:
                raise RuntimeError(
                    f"{name} cannot write {argument} while autograd records; call it under"
                    f" torch.no_grad(), or write to a clone(). Torch says: {error}"
                ) from None


class Pending:
    """A Rule for a write that is yet to be made. It passes each gradient through until then."""

    def __init__(self, rule: Rule, plan: Plan, places: Places, count: int) -> None:
        self.name, self.plan, self.is_made = rule.name, plan, False
        self._rule, self._places, self._count = rule, list(places.values()), count

    def aliases(self, *values: Any) -> tuple[Any, ...]:
        return tuple([each_tensor(torch.Tensor.detach, values[i]) for i in self._places])

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        if self.is_made:
            return self._rule.gradients(ctx, incoming)
        return list(map(dict(zip(self._places, incoming, strict=True)).get, range(self._count)))


def _announce(rule: Rule, plan: Plan, places: Places, values: Sequence[Any]) -> Pending:
    """Comes before the write, so that a refusal by torch leaves the data as it was."""
    pending = Pending(rule, plan, places, len(values))
    if places:
        _take_history(rule.name, places, values, nodes.record(pending, pending.aliases, *values))
    return pending


def refuse(name: str, reason: str, written: dict[str, Any], read: Sequence[Any]) -> Pending:
    """A backward pass will raise at the new values."""
    sources = [*read, *(one for one in tensors_in(written.values()) if not one.is_leaf)]
    # A leaf's gradient is that of its present values, unless those come from something else.
    places = {one: i for i, one in enumerate(written)} if requires_grad(sources) else {}
    rule = RefusalUnlessZero(name, reason)
    return _announce(rule, rule.plan, places, [*written.values(), *read])


def _is_ordinary(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and torch.func.debug_unwrap(tensor) is tensor


class _AfterKernel:
    """A Rule for a formula that needs what the kernel made: outputs, or the new values.

    Each copy_ counts as a change to what the node has saved. So a new value is saved as `data`,
    whose changes torch does not count, and `watch` then takes over that check. A tracer's or a
    transform's tensor has no such alias, so its new value is cloned.
    """

    def __init__(self, formula: Formula, run: Callable[..., Any], values: Sequence[Any]) -> None:
        self.name, self.plan, self._formula, self._run = formula.name, formula.plan, formula, run
        self._can_alias = all(map(_is_ordinary, tensors_in(values)))
        self._watcher: Any = None

    def run(self, *values: Any) -> tuple[Any, ...]:
        def to_save(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.data if self._can_alias else tensor.clone()

        results, formula = self._run(*values), self._formula
        count = len(formula.main.results)
        aliases = [
            each_tensor(to_save if name in formula.names else torch.Tensor.detach, values[place])
            for name, place in formula.written.items()
        ]
        return (*(results if count > 1 else [results] * count), *aliases)

    def watch(self, values: Sequence[Any]) -> None:
        """Saves an empty alias of each, so that no memory is held after the backward pass."""
        written, names = self._formula.written, self._formula.names
        saved = tensors_in([values[place] for name, place in written.items() if name in names])
        if saved and self._can_alias:
            empty = [one.detach().set_() for one in saved]  # type: ignore[call-overload]
            rule, anchor = Refusal(self.name, ""), torch.empty(0, device="cpu", requires_grad=True)
            rule.plan = Plan(saved=(1,))
            self._watcher = nodes.record(rule, lambda anchor, _: anchor.clone(), anchor, empty)

    def gradients(self, ctx: Any, incoming: Sequence[Any]) -> Sequence[Any]:
        if self._watcher is not None:
            _ = self._watcher.grad_fn.saved_tensors  # Raises if one has been written again.
        return self._formula.gradients(ctx, incoming)


def record(formula: Formula, run: Callable[..., Any], values: Sequence[Any]) -> Any:
    """Returns run(*values), for an operator that writes an input."""
    main, places = formula.main, {}
    for name in main.mutated:
        place = main.order.index(name)
        if f"grad_{name}" in formula.names:
            places[name] = place
        elif requires_grad(tensors_in([values[place]])):
            raise RuntimeError(
                f"{formula.name} has no gradient for what it writes to {name}, which requires grad;"
                f" have its backward function take grad_{name}"
            )
    if not main.results and not formula.written.keys() & formula.names:
        pending = _announce(formula, formula.plan, formula.written, values)
        with torch.no_grad():
            run(*values)
        pending.is_made = True
        return None
    inputs = list(values)
    for i in places.values():  # The next step would make each of them require grad.
        inputs[i] = each_tensor(lambda t: t if requires_grad([t]) else t.detach(), values[i])
    # Only to hear torch's refusal before the write. Compiled autograd fails at an edge that gets no
    # gradient, so the node has none to the other inputs where it needs none.
    probed = [one if i in places.values() else None for i, one in enumerate(values)]
    _announce(
        formula,
        Plan(),
        places,
        probed if all(requires_grad([one]) for one in tensors_in(probed)) else values,
    )
    rule, count = _AfterKernel(formula, run, values), len(main.results)
    results = nodes.record(rule, rule.run, *inputs)
    _take_history(formula.name, formula.written, values, results[count:])
    rule.watch(values)
    return packed(results[:count])
