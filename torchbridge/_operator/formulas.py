"""The gradient that `@operator.backward` declares."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._signature.values import Reader
from .definition import Definition
from .nodes import Plan, flatten, needs_of, requires_grad, unflatten
from .refusals import Refusal, has_gradients, refusing
from .schemas import Overload, tensors_in


def _check(
    name: str, main: Overload, parameters: Sequence[inspect.Parameter], others: list[str]
) -> None:
    incoming = [f"grad_{one}" for one in main.results + main.mutated]
    known = [*incoming, *main.order, *main.results, *others]
    for p in parameters:
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or known.count(p.name) != 1:
            fault = "has two meanings" if p.name in known else "names nothing"
            raise ValueError(
                f"the parameter '{p}' of the backward function of {name} {fault}; it may take"
                f" {', '.join(known)}"
            )
    if not any(p.name in incoming for p in parameters):
        raise ValueError(f"the backward function of {name} must take {' or '.join(incoming)}")


def _anchors(inputs: Sequence[Any]) -> list[torch.Tensor]:
    """An empty tensor with the history of each input, which holds none of its memory."""
    with torch.enable_grad():
        return [one.unsqueeze(0)[:0].clone() for one in tensors_in(inputs) if requires_grad([one])]


class Formula:
    """A Rule. Its node's results are the outputs, and then the new values of what is `written`."""

    def __init__(
        self, definition: Definition, function: Callable[..., Any], replaces: bool
    ) -> None:
        """It `replaces` a gradient from torch.library, or not."""
        main, parameters = definition.main, list(inspect.signature(function).parameters.values())
        self.name, self.function, self.main = definition.name, function, main
        self.arrays = [one for one in main.all if one in main.arrays]
        self.places = list(map(main.order.index, self.arrays))
        needs = dict(zip([f"needs_{one}" for one in self.arrays], self.places, strict=True))
        dimensions = [d.name for d in main.rules.dimensions if d.name and d.name not in main.order]
        dimensions = [one for one in dimensions if one not in main.results]
        _check(self.name, main, parameters, [*needs, *dimensions])
        # Whether a trace of torch.ops could miss our kernel. A tracer remembers an earlier one.
        self.replaces, self.can_be_missed = replaces, replaces or main.hides_tensors
        self.names = names = [p.name for p in parameters]
        self.keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.written = {
            one: main.order.index(one) for one in main.mutated if {one, f"grad_{one}"} & {*names}
        }
        self.all = [*main.order, *main.results, *self.written]
        wanted = [
            i for one, i in {one: i for i, one in enumerate(self.all)}.items() if one in names
        ]
        self.saved = [i for i in wanted if self.all[i] in (*main.tensors, *main.results)]
        self.kept = [i for i in wanted if i not in self.saved]
        self.needs = {one: place for one, place in needs.items() if one in names}
        self.dimensions = [one for one in dimensions if one in names]
        self._declared_for, self._readers = definition.declared_for, dict[object, Reader]()
        incoming = [f"grad_{one}" for one in self.all[len(main.order) :]]
        self.constant = [len(main.order) + k for k, one in enumerate(incoming) if one not in names]
        at_hand = [*incoming, *(self.all[i] for i in self.saved + self.kept)]
        self.picks = list(map([*at_hand, *self.dimensions, *self.needs].index, names))
        self.has_lists = bool(main.lists)
        # With one gradient to wait for, autograd need make no zeros for the constant outputs.
        sources = [k for k, one in enumerate(incoming) if one in names]
        self.only_source = (
            sources[0] if self.constant and len(sources) == 1 and not self.has_lists else None
        )
        # The refusal of a second derivative must lead to each input, or autograd would prune it.
        guards_second = any(i in self.constant for i in self.saved)
        self.unsaved = [i for i in self.places if guards_second and i not in self.saved]
        finish = self._finish if self.constant or self.dimensions else None
        self.plan = Plan(tuple(self.saved), tuple(self.kept), finish)

    def _finish(self, ctx: Any, values: Sequence[Any], results: Any) -> None:
        everything = (*values, *results) if isinstance(results, tuple) else (*values, results)
        if self.constant:
            ctx.mark_non_differentiable(*tensors_in([everything[i] for i in self.constant]))
            ctx.set_materialize_grads(self.only_source is None)
        if self.unsaved:
            saved, _ = flatten(everything[i] for i in self.saved)
            ctx.count_saved = len(saved)
            ctx.save_for_backward(*saved, *_anchors([values[i] for i in self.unsaved]))
        if self.dimensions:
            declared = self._declared_for(*values)  # Each device may have its own.
            if declared not in self._readers:
                self._readers[declared] = Reader(declared.rules, self.all, self.dimensions)
            ctx.dimensions = self._readers[declared].read(everything)

    def gradients(
        self, ctx: Any, incoming: Sequence[Any], cast: Callable[[int, Any], Any] | None = None
    ) -> Sequence[Any]:
        """cast(index, saved) gives a saved input as the kernel got it."""
        gradients = [None] * len(self.main.order)
        if self.only_source is not None and incoming[self.only_source] is None:
            return gradients
        saved, anchors = ctx.saved_tensors, ()
        if self.unsaved:
            saved, anchors = saved[: ctx.count_saved], saved[ctx.count_saved :]
        if self.has_lists:
            lengths = ctx.input_lengths + ctx.output_lengths
            saved = unflatten(saved, [lengths[i] for i in self.saved])
        if cast:
            saved = list(map(cast, self.saved, saved))
        if self.constant and torch.is_grad_enabled():
            saved = self._refusing_second_order(saved, anchors)
        at_hand = (*incoming, *saved, *ctx.kept) if self.kept else (*incoming, *saved)
        if self.dimensions:
            at_hand += ctx.dimensions
        if self.needs:
            at_hand += tuple(map(needs_of(ctx).__getitem__, self.needs.values()))
        arguments = [at_hand[k] for k in self.picks]
        named = {name: arguments.pop() for name in reversed(self.keywords)} if self.keywords else {}
        found = self.function(*arguments, **named)
        if self.has_lists or type(found) is not tuple or len(found) != len(self.places):
            found = self._one_for_each(found, ctx.input_lengths if self.has_lists else gradients)
        for place, gradient in zip(self.places, found, strict=True):
            gradients[place] = gradient
        return gradients

    def _refusing_second_order(self, saved: Sequence[Any], anchors: Sequence[Any]) -> list[Any]:
        """The function would take a saved output for a constant, though it is not."""
        sources = [one for one in tensors_in([saved, anchors]) if one.requires_grad]
        if not sources:
            sources = [torch.empty(0, device="cpu", requires_grad=True)]

        def guarded(name: str, one: Any) -> Any:
            if isinstance(one, list):
                return [guarded(name, item) for item in one]
            if one is None or not has_gradients(one):
                return one
            reason = (
                f"{self.name} has no second derivative, since its backward function takes {name}"
                f" and not grad_{name}; take that too, or compute {name} there from the inputs"
            )
            return refusing(Refusal(self.name, reason), one, sources)

        pairs = zip(self.saved, saved, strict=True)
        return [guarded(self.all[i], one) if i in self.constant else one for i, one in pairs]

    def _one_for_each(self, found: Any, lengths: Sequence[int | None]) -> Sequence[Any]:
        def fits(place: int, gradient: Any) -> bool:
            if lengths[place] is None or gradient is None:
                return isinstance(gradient, torch.Tensor | None)
            return isinstance(gradient, list | tuple) and len(gradient) == lengths[place]

        if found is None and len(self.places) == 1:
            raise ValueError(
                f"the backward function of {self.name} returned nothing; return the gradient of"
                f" {self.arrays[0]}, or (None,) if it has none"
            )
        is_alone = len(self.places) == 1 and fits(self.places[0], found)
        all_found = found if isinstance(found, list | tuple) and not is_alone else [found]
        if len(all_found) != len(self.places) or not all(map(fits, self.places, all_found)):
            raise ValueError(
                f"the backward function of {self.name} must return one gradient or None for each"
                f" of {', '.join(self.arrays)}, and a list of those for a list, but it returned"
                f" {', '.join(type(one).__name__ for one in all_found) or 'nothing'}"
            )
        return all_found
