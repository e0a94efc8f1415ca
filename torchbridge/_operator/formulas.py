"""The gradient that `@operator.backward` declares."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native
from .._warn import warn
from . import caches
from .definition import Definition
from .dispatch import is_in_graph, tensors_in
from .overloads import Overload, packed
from .refusals import Refusal, has_gradients
from .steps import Step, flatten, named_after, unflatten

_AUTOGRAD_KEYS = (
    torch.DispatchKeySet(torch.DispatchKey.AutogradFunctionality)
    | torch.DispatchKeySet(torch.DispatchKey.AutogradOther)
    | torch.DispatchKeySet(torch.DispatchKey.AutogradNestedTensor)
)
_PLAIN_KEYS = torch.DispatchKey.CPU, torch.DispatchKey.CUDA


def _check(name: str, main: Overload, parameters: Sequence[inspect.Parameter]) -> None:
    if main.mutated:
        raise ValueError(
            f"{name} writes {main.mutated[0]}, and torch differentiates no operator that writes;"
            " make that an output, or call it in an autograd.Function that uses mark_dirty"
        )
    if undeclared := [one for one in main.tensors if one not in main.arrays]:
        raise ValueError(f"to have a gradient, {name} needs a Spec for {undeclared[0]}")
    incoming = [f"grad_{output}" for output in main.results]
    known = [*incoming, *main.order, *main.results]
    for p in parameters:
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or known.count(p.name) != 1:
            fault = "has two meanings" if p.name in known else "names nothing"
            raise ValueError(
                f"the parameter '{p}' of the backward function of {name} {fault}; it may take"
                f" {', '.join(known)}"
            )
    if not any(p.name in incoming for p in parameters):
        raise ValueError(f"the backward function of {name} must take {' or '.join(incoming)}")


class Formula:
    """A Rule. Its indices are into the operator's arguments followed by its results."""

    def __init__(
        self, name: str, main: Overload, way: _native.ShortWay, function: Callable[..., Any]
    ) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        _check(name, main, parameters)
        self.name, self.function, self.main = name, function, main
        names = [p.name for p in parameters]
        self.keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.all = [*main.order, *main.results]
        wanted = [i for i, one in enumerate(self.all) if one in names]
        self.saved = [i for i in wanted if self.all[i] in (*main.tensors, *main.results)]
        self.kept = [i for i in wanted if i not in self.saved]
        incoming = [f"grad_{one}" for one in main.results]
        self.constant = [len(main.order) + k for k, one in enumerate(incoming) if one not in names]
        at_hand = [*incoming, *(self.all[i] for i in self.saved + self.kept)]
        self.picks = list(map(at_hand.index, names))
        self.arrays = [one for one in main.all if one in main.arrays]
        self.places = list(map(main.order.index, self.arrays))
        self.has_lists = any(one.scope and not one.spec.scratch for one in main.rules.arguments)
        # With one gradient to wait for, autograd need make no zeros for the constant outputs.
        sources = [k for k, one in enumerate(incoming) if one in names]
        self.only_source = (
            sources[0] if self.constant and len(sources) == 1 and not self.has_lists else None
        )
        self.record = self._recorder(way.forward)

    def _recorder(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """For the short way, with one argument for each of the schema's."""
        if self.has_lists:
            return functools.partial(self.apply, run)
        # As save() does, with no loop: that would cost as much as all the checks.
        count = len(self.main.order)
        names = [f"v{i}" for i in range(len(self.all))]
        values, results = ", ".join(names[:count]), ", ".join(names[count:])
        lines = [f"def forward(ctx, {values}):", f"{results} = run({values})"]
        lines.append(f"ctx.save_for_backward({', '.join(names[i] for i in self.saved)})")
        if self.kept:
            lines.append(f"ctx.kept = [{', '.join(names[i] for i in self.kept)}]")
        if self.constant:
            lines.append(f"mark_constant(ctx, [{', '.join(names[i] for i in self.constant)}])")
        made: dict[str, Any] = {"run": run, "mark_constant": self._mark_constant}
        exec("\n ".join([*lines, f"return {results}"]), made)
        members = {
            "forward": staticmethod(made["forward"]),
            "backward": staticmethod(self._backward),
        }
        node = named_after(self.name, torch.autograd.Function, members)
        # Function.apply adds only what torch.func needs, and the short way has ruled that out.
        return super(torch.autograd.Function, node).apply  # type: ignore[misc, no-any-return]

    def apply(self, run: Callable[..., Any], *values: Any) -> Any:
        has_several = len(self.main.results) > 1
        return packed(Step(self, run if has_several else lambda *all: [run(*all)]).apply(values))

    def _mark_constant(self, ctx: Any, results: list[Any]) -> None:
        ctx.mark_non_differentiable(*tensors_in(results))
        ctx.set_materialize_grads(self.only_source is None)

    def save(self, ctx: Any, values: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        values += results
        saved, ctx.saved_lengths = flatten(values[i] for i in self.saved)
        ctx.save_for_backward(*saved)
        ctx.kept = [values[i] for i in self.kept]
        self._mark_constant(ctx, [values[i] for i in self.constant])

    def gradients(self, ctx: Any, incoming: tuple[Any, ...]) -> Sequence[Any]:
        gradients = [None] * len(self.main.order)
        if self.only_source is not None and incoming[self.only_source] is None:
            return gradients
        saved = ctx.saved_tensors
        if self.has_lists:
            saved = unflatten(saved, ctx.saved_lengths)
        if self.constant and torch.is_grad_enabled():
            saved = self._refusing_second_order(saved)
        at_hand = (*incoming, *saved, *ctx.kept) if self.kept else (*incoming, *saved)
        arguments = [at_hand[k] for k in self.picks]
        named = {name: arguments.pop() for name in reversed(self.keywords)} if self.keywords else {}
        found = self.function(*arguments, **named)
        if self.has_lists or type(found) is not tuple or len(found) != len(self.places):
            found = self._one_for_each(found, ctx.inputs if self.has_lists else gradients)
        for place, gradient in zip(self.places, found, strict=True):
            gradients[place] = gradient
        return gradients

    def _backward(self, ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        """Autograd refuses a gradient for an absent input. A Step sees to that by itself."""
        pairs = zip(self.gradients(ctx, incoming), ctx.needs_input_grad, strict=True)
        return tuple([gradient if is_needed else None for gradient, is_needed in pairs])

    def _refusing_second_order(self, saved: Sequence[Any]) -> list[Any]:
        """The function would take a saved output for a constant, though it is not."""
        sources = [one for one in tensors_in(saved) if one.requires_grad]
        if not sources:
            sources = [torch.empty(0, device="cpu", requires_grad=True)]

        def refusing(name: str, one: Any) -> Any:
            if isinstance(one, list):
                return [refusing(name, item) for item in one]
            if one is None or not has_gradients(one):
                return one
            reason = (
                f"{self.name} has no second derivative, since its backward function takes {name}"
                f" and not grad_{name}; take that too, or compute {name} there from the inputs"
            )
            step = Step(Refusal(self.name, reason), lambda own, *_: [own.detach()])
            return step.apply([one, *sources])[0]

        pairs = zip(self.saved, saved, strict=True)
        return [refusing(self.all[i], one) if i in self.constant else one for i, one in pairs]

    def _one_for_each(self, found: Any, lengths: Sequence[int | None]) -> Sequence[Any]:
        def fits(place: int, gradient: Any) -> bool:
            if lengths[place] is None or gradient is None:
                return isinstance(gradient, torch.Tensor | None)
            return isinstance(gradient, list | tuple) and len(gradient) == lengths[place]

        if found is None and len(self.places) == 1:
            warn(
                f"the backward function of {self.name} returned nothing, so {self.arrays[0]} gets"
                " no gradient; return one, or return (None,) if that is meant"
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


def _below_autograd(keys: Any) -> Any:
    while (keys - _AUTOGRAD_KEYS).raw_repr() != keys.raw_repr():
        keys -= torch.DispatchKeySet(keys.highestPriorityTypeId())
    return keys


def autograd_kernel(definition: Definition) -> Callable[..., Any]:
    """Gives torch.ops the gradient, and so every traced graph."""
    handle, native = definition.handles[""], definition.natives[""]
    below: dict[int, tuple[Any, bool]] = {}

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if native.needs_gradient(args):
            main = definition.formula.main
            named = main.named(args, kwargs)
            again = functools.partial(kernel, keys)  # With grad mode off, this time.
            values = [named[name] for name in main.order]
            traces = definition.traces
            results = definition.formula.apply(lambda *all: main.call(again, all), *values)
            is_traced = definition.traces != traces and not torch.compiler.is_exporting()
            if is_traced and not is_in_graph.get():
                caches.note_gradient()
            return results
        if (known := below.get(number := keys.raw_repr())) is None:
            rest = _below_autograd(keys)
            known = below[number] = rest, rest.highestPriorityTypeId() in _PLAIN_KEYS
        rest, is_plain = known
        if definition.decided_in is None:
            definition.decide_on_short_way()
        if is_plain and definition.short_way:
            return native.run(*args, **kwargs)
        return handle.redispatch(rest, *args, **kwargs)

    return kernel
