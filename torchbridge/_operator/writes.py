"""The formula of an operator that writes in place.

Torch's mark_dirty gives a written tensor its history where it can. In case that is a view, it must
be the node's first tensor and its only result. Otherwise the node's results are aliases of the
written tensors, and `tensor.copy_(alias)` passes the history on, without moving any data.

Torch refuses some writes, such as one to a leaf. So it is asked before the kernel runs.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native
from .definition import Definition
from .formulas import Formula
from .nodes import Node, Run, autograd_function, each_tensor, requires_grad
from .overloads import packed, tensors_in


class WritingFormula(Formula):
    def __init__(self, definition: Definition, function: Any, replaces: bool) -> None:
        super().__init__(definition, function, replaces)
        main = definition.main
        self.places = {name: main.order.index(name) for name in self.written}
        self._mutated = [main.order.index(name) for name in main.mutated]
        read = [name for name in main.tensors if name in self.takes and name not in main.mutated]
        self._saved_inputs = [main.order.index(name) for name in read]
        self._dirtying = None
        is_only_effect = main.mutated == self.written and not (main.results or self.has_lists)
        if is_only_effect and self.written == main.tensors[:1]:
            forward = self._generate("forward", self._forward(marks_dirty=True))
            self._dirtying = autograd_function(self.name, forward=forward, backward=self.backward)

    def apply(self, run: Run, *values: Any) -> Any:
        if self._dirtying:
            target = values[self.places[self.written[0]]]
            if _is_plain(target) and target.requires_grad and not target.is_complex():
                self._ask_torch(self.written[0], target, None)
                self._dirtying(run, *values)
                if self._saved_inputs:
                    self._invalidate_overwritten(values)
                return None
        return self.apply_anywhere(run, *values)

    def _invalidate_overwritten(self, values: Sequence[Any]) -> None:
        """An input that is saved after the kernel has run may have been written too.

        Autograd must then refuse to use it, as it does after one of torch's own writes.
        """
        saved = [_storage(one) for one in tensors_in([values[i] for i in self._saved_inputs])]
        for tensor in tensors_in([values[i] for i in self._mutated]):
            if any(one is _storage(tensor) for one in saved):
                torch.autograd.graph.increment_version(tensor)

    def apply_anywhere(self, run: Run, *values: Any, is_transformed: bool = False) -> Any:
        main = self.definition.main
        for name, place in zip(main.mutated, self._mutated, strict=True):
            if name not in self.written and requires_grad(tensors_in([values[place]])):
                raise RuntimeError(
                    f"{self.name} has no gradient for what it writes to {name}, which requires"
                    f" grad; have its backward function take grad_{name}"
                )
        if not self.written:
            results = super().apply_anywhere(run, *values, is_transformed=is_transformed)
            self._invalidate_overwritten(values)
            return results
        if main.results or any(name in self.takes for name in main.mutated):
            return self._after_kernel(run, values, is_transformed)
        # The node needs nothing from the kernel, so making it is how torch is asked.
        write = _Write(self, values)
        self._announce(write, values, values, is_transformed)
        with torch.no_grad():
            run(*values)
        write.is_made = True
        return None

    def _after_kernel(self, run: Run, values: Sequence[Any], is_transformed: bool) -> Any:
        count, write = len(self.definition.main.results), _Write(self, values)

        def with_new_values(*values: Any) -> Any:
            outputs = run(*values)
            results = [outputs] if count == 1 else list(outputs or ())
            for name, place in self.places.items():
                # One that is saved must be a clone, since copy_ counts as a change to an alias.
                new_value = torch.Tensor.clone if name in self.takes else _alias
                results.append(each_tensor(new_value, values[place]))
            return packed(results)

        # Compiled autograd fails at an edge that gets no gradient, so this has as few as it can.
        sources = [one if i in self.places.values() else None for i, one in enumerate(values)]
        if not all(requires_grad([one]) for one in tensors_in(sources)):
            sources = list(values)
        self._announce(_Unchanged(self), sources, values, is_transformed)
        write.is_made = True
        results = write.apply_anywhere(with_new_values, *values, is_transformed=is_transformed)
        results = results if isinstance(results, tuple) else (results,)
        self._pass_on(values, results[count:])
        self._invalidate_overwritten(values)
        return packed(results[:count])

    def _announce(
        self, node: Node, sources: Any, values: Sequence[Any], is_transformed: bool
    ) -> None:
        """Makes the node the history of the written tensors, which are yet to be written."""

        def aliases(*values: Any) -> Any:
            return packed([each_tensor(_alias, values[i]) for i in self.places.values()])

        found = node.apply_anywhere(aliases, *sources, is_transformed=is_transformed)
        self._pass_on(values, found if isinstance(found, tuple) else (found,))

    def _pass_on(self, values: Sequence[Any], aliases: Sequence[Any]) -> None:
        for (name, place), alias in zip(self.places.items(), aliases, strict=True):
            for pair in zip(tensors_in([values[place]]), tensors_in([alias]), strict=True):
                if requires_grad(pair[1:]):
                    self._ask_torch(name, *pair)

    def _ask_torch(self, name: str, target: torch.Tensor, alias: torch.Tensor | None) -> None:
        """Has autograd record a write that changes nothing, with the history of any alias."""
        try:
            _ = target.is_leaf  # Until then, a view does not know that its base has a history.
            if alias is None:
                target.conj_physical_()  # For real numbers, it does nothing.
            else:
                target.copy_(alias)
        except RuntimeError as error:
            raise RuntimeError(
                f"{self.name} cannot write {name} while autograd records; call it under"
                f" torch.no_grad(), or write to a clone(). Torch says: {error}"
            ) from None


class _Unchanged(Node):
    """Its results are the written tensors as they were, so it passes each gradient through."""

    def __init__(self, formula: WritingFormula) -> None:
        super().__init__(formula.name, formula.has_lists)
        self.formula = formula

    def forward(self, ctx: Any, run: Run, *values: Any) -> Any:
        return run(*values)

    def backward(self, ctx: Any, *incoming: Any) -> Sequence[Any]:
        by_place = dict(zip(self.formula.places.values(), incoming, strict=True))
        return [by_place.get(place) for place in range(-1, len(ctx.needs_input_grad) - 1)]


class _Write(_Unchanged):
    """One call of the formula, which holds only once the kernel has run."""

    def __init__(self, formula: WritingFormula, values: Sequence[Any]) -> None:
        super().__init__(formula)
        self.is_made = False
        # To ask torch makes each of them require grad.
        self._needs = {place: _requires_grad(values[place]) for place in formula.places.values()}

    def forward(self, ctx: Any, run: Run, *values: Any) -> Any:
        return self.formula.forward(ctx, run, *values)

    def backward(self, ctx: Any, *incoming: Any) -> Sequence[Any]:
        if not self.is_made:
            return super().backward(ctx, *incoming)
        needs = enumerate(ctx.needs_input_grad, -1)
        ctx.needs_input_grad = [self._needs.get(place, one) for place, one in needs]
        return self.formula.backward(ctx, *incoming)


def _storage(tensor: torch.Tensor) -> object:
    return torch.func.debug_unwrap(tensor).untyped_storage()


def _is_plain(tensor: torch.Tensor | None) -> bool:
    """Or a fake of one. The tensors on which the compiler traces both passes are neither."""
    return type(tensor) is torch.Tensor or hasattr(tensor, "fake_mode")


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    """In a graph from make_fx, detach() would cut the history, so that gets a copy."""
    if _native.may_be_transformed() and _is_plain(tensor):
        from torch.fx.experimental.proxy_tensor import get_proxy_mode  # It takes a second to load.

        if get_proxy_mode() is not None:
            return tensor.clone()
    return tensor.detach()


def _requires_grad(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_requires_grad(item) for item in value]
    return value is not None and requires_grad([value])
