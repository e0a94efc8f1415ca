"""The gradient that `@operator.backward` declares."""

import inspect
import marshal
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native
from .definition import Definition
from .dispatch import tensors_in
from .overloads import Overload, packed
from .refusals import Refusal, has_gradients
from .steps import Step, flatten, named_after, needed, unflatten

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
        self.code = marshal.dumps(getattr(function, "__code__", None), 2)
        self.parameters = [p.name for p in parameters]
        self.positional = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)
        self.all = [*main.order, *main.results]
        wanted = [i for i, one in enumerate(self.all) if one in self.parameters]
        self.saved = [i for i in wanted if self.all[i] in (*main.tensors, *main.results)]
        self.kept = [i for i in wanted if i not in self.saved]
        self.constant = [
            self.all.index(one) for one in main.results if f"grad_{one}" not in self.parameters
        ]
        self.arrays = [one for one in main.all if one in main.arrays]
        self.has_lists = any(one.scope and not one.spec.scratch for one in main.rules.arguments)
        # Autograd would otherwise make zeros for each constant output.
        self.has_one_source = len(main.results) - len(self.constant) == 1 and not self.has_lists
        self.record = self._recorder(way.forward)

    def _recorder(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """For the short way, with one argument for each of the schema's."""
        save, gradients, has_several = self.save, self.gradients, len(self.main.results) > 1
        if self.has_lists:
            return lambda *values: self.apply(run, values)

        class Node(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *values: Any) -> Any:
                results = run(*values)
                save(ctx, values, results if has_several else (results,))
                return results

            @staticmethod
            def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
                return tuple(needed(gradients(ctx, incoming), ctx.needs_input_grad))

        return named_after(self.name, Node).apply  # type: ignore[no-any-return]

    def apply(self, run: Callable[..., Any], values: Sequence[Any]) -> Any:
        has_several = len(self.main.results) > 1
        return packed(Step(self, run if has_several else lambda *all: [run(*all)]).apply(values))

    def save(self, ctx: Any, values: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        values += results
        saved = [values[i] for i in self.saved]
        if self.has_lists:
            saved, ctx.saved_lengths = flatten(saved)
            ctx.shapes = flatten(values)[1]
        ctx.save_for_backward(*saved)
        if self.kept:
            ctx.kept = [values[i] for i in self.kept]
        if self.has_one_source:
            ctx.set_materialize_grads(False)
        if self.constant:
            ctx.mark_non_differentiable(*tensors_in(values[i] for i in self.constant))

    def gradients(self, ctx: Any, incoming: tuple[Any, ...]) -> Sequence[Any]:
        named = {f"grad_{one}": g for one, g in zip(self.main.results, incoming, strict=True)}
        if all(named[one] is None for one in self.parameters if one in named):
            return [None] * len(self.main.order)
        saved = ctx.saved_tensors
        saved = unflatten(saved, ctx.saved_lengths) if self.has_lists else saved
        named |= {self.all[i]: one for i, one in zip(self.saved, saved, strict=True)}
        named |= {self.all[i]: ctx.kept[k] for k, i in enumerate(self.kept)}
        if torch.is_grad_enabled():
            self._refuse_second_order(named, tensors_in(saved))
        first, rest = self.parameters[: self.positional], self.parameters[self.positional :]
        found = self.function(*(named[one] for one in first), **{one: named[one] for one in rest})
        by_name = self._by_name(found, ctx.shapes if self.has_lists else [None] * len(self.all))
        return [by_name.get(one) for one in self.main.order]

    def _refuse_second_order(self, named: dict[str, Any], saved: list[torch.Tensor]) -> None:
        """The function would take a saved output for a constant, though it is not."""
        sources = [one for one in saved if one.requires_grad]
        if not sources and not _native.is_transformed():
            sources = [torch.empty(0, device="cpu", requires_grad=True)]
        for name in (self.all[i] for i in self.constant if i in self.saved):
            reason = (
                f"{self.name} has no second derivative, since its backward function takes {name}"
                f" and not grad_{name}; take that too, or compute {name} there from the inputs"
            )

            def refusing(one: Any, reason: str = reason) -> Any:
                if one is None or not has_gradients(one):
                    return one
                step = Step(Refusal(self.name, reason), lambda own, *_: [own.detach()])
                return step.apply([one, *sources])[0]

            value = named[name]
            named[name] = list(map(refusing, value)) if isinstance(value, list) else refusing(value)

    def _by_name(self, found: Any, lengths: Sequence[int | None]) -> dict[str, Any]:
        def fits(name: str, gradient: Any) -> bool:
            if (length := lengths[self.all.index(name)]) is None or gradient is None:
                return isinstance(gradient, torch.Tensor | None)
            return isinstance(gradient, list | tuple) and len(gradient) == length

        is_alone = len(self.arrays) == 1 and fits(self.arrays[0], found)
        all_found = found if isinstance(found, list | tuple) and not is_alone else [found]
        if len(all_found) != len(self.arrays) or not all(map(fits, self.arrays, all_found)):
            raise ValueError(
                f"the backward function of {self.name} must return one gradient or None for each"
                f" of {', '.join(self.arrays)}, and a list of those for a list, but it returned"
                f" {', '.join(type(one).__name__ for one in all_found) or 'nothing'}"
            )
        return dict(zip(self.arrays, all_found, strict=True))


def autograd_kernel(definition: Definition) -> Callable[..., Any]:
    """Gives torch.ops the gradient, and so every traced graph."""
    handle, run = definition.handles[""], definition.natives[""].run
    below: dict[int, tuple[Any, bool]] = {}

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (known := below.get(number := keys.raw_repr())) is None:
            rest = keys - _AUTOGRAD_KEYS
            known = below[number] = rest, rest.highestPriorityTypeId() in _PLAIN_KEYS
        rest, is_plain = known
        if definition.decided_in is None:
            definition.decide_on_short_way()
        if torch.is_grad_enabled() and any(one.requires_grad for one in tensors_in(args)):
            main = definition.formula.main
            named = main.named(args, kwargs)
            return definition.formula.apply(
                lambda *values: main.call(lambda *a, **k: kernel(keys, *a, **k), values),
                [named[name] for name in main.order],
            )
        if is_plain and definition.short_way:
            return run(*args, **kwargs)
        return handle.redispatch(rest, *args, **kwargs)

    return kernel
