"""The gradient that `@operator.backward` declares.

The node's two functions are generated as one would write them by hand, since loops over the names
would cost as much as the whole call. For a backward function of `grad_out, x, eps` they are:

    def forward(ctx, run, v_x, v_eps):
        v_out = results = run(v_x, v_eps)
        ctx.kept = [v_eps]
        ctx.save_for_backward(v_x)
        return results

    def backward(ctx, g_out):
        needs, saved = ctx.needs_input_grad, ctx.saved_tensors
        [v_eps] = ctx.kept
        found = formula.function(g_out, saved[0], v_eps)
        if type(found) is not tuple or len(found) != 1: found = formula.one_for_each(found, needs)
        return None, found[0] if needs[1] else None, None
"""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .._signature.values import Reader
from .definition import Definition
from .nodes import Node, each_tensor, requires_grad
from .overloads import tensors_in
from .refusals import Refusal, has_gradients


class _Roles(NamedTuple):
    """Names, by what the backward function asks of them."""

    saved: list[str]  # Tensors.
    kept: list[str]  # The other values, and then the dimensions.
    dimensions: list[str]
    constants: list[str]  # The outputs whose gradients it does not take.
    # What the kernel wrote and the function takes with no gradient, by its place in `saved`.
    frozen: dict[int, str]


def _variables(names: Iterable[str], prefix: str = "v_") -> str:
    return ", ".join(prefix + name for name in names)


class Formula(Node):
    """The node's results are the outputs, and then the new values of what is `written`."""

    def __init__(self, definition: Definition, function: Any, replaces: bool) -> None:
        """It `replaces` a gradient from torch.library, or not."""
        main = definition.main
        super().__init__(definition.name, main.has_lists)
        self.definition, self.function, self.replaces = definition, function, replaces
        self.takes = inspect.signature(function).parameters
        self.written = [one for one in main.mutated if f"grad_{one}" in self.takes]
        self.paths: list[Any] = []  # To what the function reads by name; see stamps.py.
        self._arrays = [p.name for p in main.rules.parameters if p.kind == "array"]
        self._readers: dict[object, Reader] = {}
        self._roles = self._find_roles()
        self.forward = self._generate("forward", self._forward())
        self.backward = self._generate("backward", self._backward())

    def _generate(self, name: str, lines: list[str]) -> Any:
        scope: dict[str, Any] = {"formula": self, "tensors_in": tensors_in, "anchors": _anchors}
        exec(compile("\n ".join(lines), f"<the gradient of {self.name}>", "exec"), scope)
        return scope[name]

    def _find_roles(self) -> _Roles:
        main, takes = self.definition.main, self.takes
        values, changed = main.order + main.results, main.results + main.mutated
        dimensions = [d.name for d in main.rules.dimensions if d.name and d.name not in values]
        incoming = [f"grad_{one}" for one in changed]
        known = [*incoming, *values, *(f"needs_{one}" for one in self._arrays), *dimensions]
        for p in takes.values():
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or known.count(p.name) != 1:
                fault = "has two meanings" if p.name in known else "names nothing"
                raise ValueError(
                    f"the parameter '{p}' of the backward function of {self.name} {fault}; it may"
                    f" take {', '.join(known)}"
                )
        if not any(one in takes for one in incoming):
            raise ValueError(
                f"the backward function of {self.name} must take {' or '.join(incoming)}"
            )
        saved = [one for one in self._arrays + main.results if one in takes]
        without_gradient = [one for one in changed if f"grad_{one}" not in takes]
        return _Roles(
            saved=saved,
            kept=[one for one in main.order + dimensions if one in takes and one not in saved],
            dimensions=[one for one in dimensions if one in takes],
            constants=[one for one in main.results if one in without_gradient],
            frozen={k: one for k, one in enumerate(saved) if one in without_gradient},
        )

    def _only_source(self) -> str | None:
        """With one gradient to wait for, autograd need make no zeros for the constants."""
        results, roles = self.definition.main.results + self.written, self._roles
        sources = [one for one in results if one not in roles.constants]
        return sources[0] if roles.constants and len(sources) == 1 and not self.has_lists else None

    def _forward(self, marks_dirty: bool = False) -> list[str]:
        main, roles = self.definition.main, self._roles
        inputs, saved = _variables(main.order), [f"v_{one}" for one in roles.saved]
        lines = [f"def forward(ctx, run, {inputs}):"]
        if marks_dirty:
            lines += [f"run({inputs})", f"ctx.mark_dirty(results := {_variables(self.written)})"]
        else:
            lines.append(f"{_variables(main.results + self.written)} = results = run({inputs})")
        for one in roles.kept:
            if main.declared_kinds.get(one) == "tuple":  # Torch passes it as a list.
                lines.append(f"v_{one} = None if v_{one} is None else tuple(v_{one})")
        if roles.dimensions:
            read = f"read_dimensions({roles.dimensions}, {_variables(main.order + main.results)})"
            lines.append(f"[{_variables(roles.dimensions)}] = formula.{read}")
        if roles.kept:
            lines.append(f"ctx.kept = [{_variables(roles.kept)}]")
        if roles.constants:
            lines.append(
                f"ctx.mark_non_differentiable(*tensors_in([{_variables(roles.constants)}]))"
            )
        if self._only_source():
            lines.append("ctx.set_materialize_grads(False)")
        if roles.frozen and (unsaved := [one for one in self._arrays if one not in roles.saved]):
            saved.append(f"*anchors({_variables(unsaved)})")
        if saved:
            lines.append(f"ctx.save_for_backward({', '.join(saved)})")
        return [*lines, "return results"]

    def _backward(self) -> list[str]:
        main, arrays, roles = self.definition.main, self._arrays, self._roles
        needs = {one: f"needs[{1 + main.order.index(one)}]" for one in arrays}
        meanings = {f"grad_{one}": f"g_{one}" for one in main.results + self.written}
        meanings |= {f"needs_{one}": needs[one] for one in arrays}
        meanings |= {one: f"saved[{k}]" for k, one in enumerate(roles.saved)}
        meanings |= {one: f"v_{one}" for one in roles.kept}
        arguments = [
            f"{name}={meanings[name]}" if p.kind is p.KEYWORD_ONLY else meanings[name]
            for name, p in self.takes.items()
        ]
        lines = [f"def backward(ctx, {_variables(main.results + self.written, 'g_')}):"]
        lines.append("needs, saved = ctx.needs_input_grad, ctx.saved_tensors")
        if source := self._only_source():
            lines.append(f"if g_{source} is None: return (None,) * len(needs)")
        if roles.frozen:
            lines.append(f"saved = formula.refusing_second_order(saved, {roles.frozen})")
        if roles.kept:
            lines.append(f"[{_variables(roles.kept)}] = ctx.kept")
        lines.append(f"found = formula.function({', '.join(arguments)})")
        is_unusual = self.has_lists or f"type(found) is not tuple or len(found) != {len(arrays)}"
        lines.append(f"if {is_unusual}: found = formula.one_for_each(found, needs)")
        # Autograd refuses a gradient for an absent input.
        gradients = {one: f"found[{k}] if {needs[one]} else None" for k, one in enumerate(arrays)}
        return [
            *lines,
            f"return None, {', '.join(gradients.get(one, 'None') for one in main.order)}",
        ]

    def read_dimensions(self, dimensions: list[str], *values: Any) -> tuple[Any, ...]:
        declared = self.definition.declared_for(*values)  # Each device may have its own.
        if declared not in self._readers:
            names = self.definition.main.order + self.definition.main.results
            self._readers[declared] = Reader(declared.rules, names, dimensions)
        return self._readers[declared].read(values)

    def refusing_second_order(self, saved: Sequence[Any], frozen: dict[int, str]) -> Sequence[Any]:
        if not torch.is_grad_enabled():
            return saved
        guarded, sources = list(saved), tensors_in(saved)
        for k, name in frozen.items():
            refusal = Refusal(
                self.name,
                f"{self.name} has no second derivative, since its backward function takes {name}"
                f" and not grad_{name}; take that too, or compute {name} there from the inputs",
            )
            if any(map(has_gradients, tensors_in([saved[k]]))):
                guarded[k] = refusal.apply_anywhere(
                    _alias_of_first, saved[k], *sources, is_transformed=True
                )
        return guarded

    def one_for_each(self, found: Any, needs: Sequence[Any]) -> Sequence[Any]:
        names = self._arrays
        if isinstance(found, torch.Tensor) and len(names) == 1 and not self.has_lists:
            return [found]
        if found is None and len(names) == 1:
            raise ValueError(
                f"the backward function of {self.name} returned nothing; return the gradient of"
                f" {names[0]}, or (None,) if it has none"
            )
        wanted = [needs[1 + self.definition.main.order.index(name)] for name in names]
        is_alone = len(names) == 1 and _fits(found, wanted[0])
        all_found = found if isinstance(found, list | tuple) and not is_alone else [found]
        if len(all_found) != len(names) or not all(map(_fits, all_found, wanted)):
            raise ValueError(
                f"the backward function of {self.name} must return one gradient or None for each"
                f" of {', '.join(names)}, and a list of those for a list, but it returned"
                f" {', '.join(type(one).__name__ for one in all_found) or 'nothing'}"
            )
        return all_found


def _anchors(*inputs: Any) -> list[torch.Tensor]:
    """An empty tensor with the history of each input, which holds none of its memory.

    The refusal of a second derivative must lead to each input, or autograd would prune it.
    """
    with torch.enable_grad():
        return [one.unsqueeze(0)[:0].clone() for one in tensors_in(inputs) if requires_grad([one])]


def _alias_of_first(first: Any, *others: Any) -> Any:
    return each_tensor(torch.Tensor.detach, first)


def _fits(gradient: Any, needs: Any) -> bool:
    if isinstance(needs, list) and gradient is not None:
        return isinstance(gradient, list | tuple) and len(gradient) == len(needs)
    return gradient is None or isinstance(gradient, torch.Tensor)
