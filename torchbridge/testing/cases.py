"""One example: its values, and a run of the kernel on them in any layout."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .._signature.signature import Signature
from .._view import StridedView
from .buffers import LARGE, Buffer
from .kernels import Named, Subject, bind
from .layouts import Array, Layout, c_order
from .randomness import Randomness
from .tolerances import Tolerance

Tensors = dict[str, torch.Tensor]  # By label.
Buffers = dict[str, Buffer]
Layouts = dict[str, Layout]
Patterns = str | Mapping[str, str]  # One for all arrays, or for some of them by label.


class Form(NamedTuple):
    """How an example was written, which is how the reference is called."""

    positional: int
    keywords: tuple[str, ...]


class Options(NamedTuple):
    reference: Callable[..., Any] | None
    rtol: float | None
    atol: float | None
    randomness: Randomness


class Outcome(NamedTuple):
    results: Tensors  # The outputs, what was written in place, and anything else that it returned.
    changed_input: tuple[str, tuple[int, ...]] | None
    stray_write: tuple[str, str] | None  # The array's label, and the place in words.


def on_host(array: Any) -> torch.Tensor:
    """A contiguous copy of any array or number."""
    if isinstance(array, torch.Tensor):
        array = array.detach().resolve_conj().resolve_neg()
    elif isinstance(array, int | float | complex | np.generic):
        array = np.array(array)
    return _native.to_torch(array, copy=True).cpu()


def _alias(value: Any) -> Any:
    """A bind marks what it would write, and that must not reach the caller's tensor."""
    if isinstance(value, list):
        return list(map(_alias, value))
    return value.data.resolve_conj().resolve_neg() if isinstance(value, torch.Tensor) else value


def _own_copy(value: Any) -> Any:
    """Of an argument that is not declared, which the function may change."""
    if isinstance(value, torch.Generator):
        return value.clone_state()
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.deepcopy(value) if isinstance(value, np.ndarray | np.random.Generator) else value


def _listed(value: Any) -> Any:
    is_array = hasattr(value, "shape") or not isinstance(value, Iterable)
    return value if is_array else list(value)


def _flattened(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{label}[{key!r}]", item)
    elif isinstance(value, torch.Tensor | np.ndarray | np.number | int | float | complex):
        yield label, value


def own_results(returned: Any) -> dict[str, Any]:
    """The arrays and numbers in what a function has returned of its own."""
    return dict(_flattened("the result", returned))


class Case:
    """Raises ValueError, TypeError or BufferError if the example does not fit the declaration."""

    def __init__(self, subject: Subject, options: Options, named: Named, form: Form) -> None:
        self.subject, self.options, self.named, self.form = subject, options, named, form
        lists = [one.name for one in subject.kernels[0].rules.arguments if one.scope]
        named |= {name: _listed(named[name]) for name in lists if name in named}
        self.kernel = subject.kernel_for(named)
        self.arrays: dict[str, Array] = {}
        self.values: Tensors = {}  # Of the inputs.
        self.as_given: Layouts = {}  # Of the inputs as the kernel gets them, and of passed outputs.
        with bind(self.kernel.as_declared, {n: _alias(one) for n, one in named.items()}) as bound:
            self.dims, self.device = bound.dims, bound.device
            for array, view in self._arrays_of(bound):
                spec, label = array.argument.spec, array.label
                self.arrays[label] = array
                if not spec.allocate:
                    self.values[label] = on_host(view)
                if named.get(array.argument.name) is not None:
                    offset = view.ptr % 64 // view.itemsize  # Torch's own memory is aligned to 64.
                    is_forwards = min(view.strides, default=0) >= 0
                    self.as_given[label] = (
                        Layout(view.strides, offset) if is_forwards else c_order(array)
                    )
        self.tolerance = Tolerance(options.rtol, options.atol, list(self.values.values()))
        self.nbytes = sum(one.nbytes for one in self.arrays.values())
        self.plainest = self._plainest()

    def _arrays_of(self, bound: _native.BoundArguments) -> Iterator[tuple[Array, StridedView]]:
        for argument, found in zip(self.kernel.rules.arguments, bound.views, strict=True):
            items = enumerate(found or ()) if argument.scope else [(None, found)]  # type: ignore[arg-type]
            for item, view in items:
                if view is None:
                    continue
                if (dtype := view.torch_dtype) is None:
                    raise ValueError(f"{argument.name}: check() needs a dtype that torch has")
                yield Array(argument, item, dtype, view.shape, view.device), view

    def _plainest(self) -> Layouts:
        """Of the inputs. A bug is least likely to show there, so the other runs are held to it."""
        packed = {label: c_order(self.arrays[label]) for label in self.values}
        self.plainest = {label: Layout(self.as_given[label].strides) for label in self.values}
        if self.admits(packed):
            return packed
        for argument in self.kernel.rules.arguments:
            own = {k: v for k, v in packed.items() if self.arrays[k].argument is argument}
            self.plainest |= own if self.admits(own) else {}
        return self.plainest

    def buffer(self, array: Array, layout: Layout, salt: int) -> Buffer:
        return Buffer(array, layout, max(1024, min(2**16, 2**23 // len(self.arrays))), salt)

    def buffers_for(self, layouts: Layouts) -> Buffers:
        """For the inputs, and for any output that is among the layouts."""
        layouts = self.plainest | layouts
        return {
            label: self.buffer(array, layouts[label], salt)
            for salt, (label, array) in enumerate(self.arrays.items())
            if label in layouts
        }

    def arguments(self, arrays: Mapping[str, Any]) -> Named:
        """With these arrays in the place of the example's, and None for the other declared ones."""
        named = dict(self.named)
        for name, spec, scope, *_ in self.kernel.rules.arguments:
            is_list = scope and named.get(name) is not None and not spec.allocate
            named[name] = [None] * len(named[name]) if is_list else None
        named = {name: _own_copy(value) for name, value in named.items()}
        for label, value in arrays.items():
            (name, spec, *_), item, *_ = self.arrays[label]
            if item is None:
                named[name] = value
            elif spec.allocate:
                named[name] = named[name] if item else []
                named[name].append(value)
            else:
                named[name][item] = value
        return named

    def _bind(self, signature: Signature, buffers: Buffers) -> _native.BoundArguments | None:
        try:
            return bind(signature, self.arguments({k: one.tensor for k, one in buffers.items()}))
        except ValueError:
            return None

    def admits(self, layouts: Layouts, with_copies: bool = False) -> bool:
        signature = self.kernel.as_declared if with_copies else self.kernel.without_copies
        return self._bind(signature, self.buffers_for(layouts)) is not None

    def place(self, layouts: Layouts) -> Buffers | None:
        """Memory for all the arrays. None if the kernel could not be given those layouts."""
        buffers = self.buffers_for(layouts)
        if (bound := self._bind(self.kernel.without_copies, buffers)) is None:
            return None
        planned = [(array, Layout(view.strides)) for array, view in self._arrays_of(bound)]
        bound.release()
        return {
            array.label: buffers.get(array.label) or self.buffer(array, layout, salt)
            for salt, (array, layout) in enumerate(planned)
        }

    def fill(self, buffers: Buffers, guards: Patterns = LARGE, start: Patterns = LARGE) -> None:
        """`start` is what the outputs hold."""
        for label, buffer in buffers.items():
            around, inside = (
                p if isinstance(p, str) else p.get(label, LARGE) for p in (guards, start)
            )
            buffer.fill(self.values.get(label, inside), around)
        self.wait()

    def wait(self) -> None:
        """For every stream, so that only one check depends on the stream that the kernel takes."""
        for device in {one.device for one in self.arrays.values() if one.device.type != "cpu"}:
            torch.get_device_module(device).synchronize(device)

    def launch(self, buffers: Buffers) -> Any:
        def run() -> Any:
            with torch.no_grad():
                return self.kernel.run(self.arguments({k: one.given for k, one in buffers.items()}))

        empty = [one for one in buffers.values() if not one.array.nbytes]
        if empty and self.device.type == "cpu" and not self.kernel.rules.gives_tensors:
            for one in empty:
                one.given = one.as_ndarray()
            try:
                return run()
            except (AttributeError, TypeError):  # It takes a view's exporting_obj for a tensor.
                for one in empty:
                    one.given = one.tensor
        return run()

    def outcome(self, buffers: Buffers, returned: Any) -> Outcome:
        self.wait()
        outputs = [one for one in self.kernel.rules.arguments if one.spec.allocate]
        results: Tensors = {}
        changed = stray = None
        if self.subject.definition is None and all(one.counted_by is None for one in outputs):
            ours = {id(one.given) for one in buffers.values()}
            results = {k: on_host(v) for k, v in own_results(returned).items() if id(v) not in ours}
        for label, buffer in buffers.items():
            buffer.fetch()
            argument = buffer.array.argument
            if argument.spec.writes and not argument.spec.scratch:
                results[label] = buffer.values()
                if argument.counted_by is not None:
                    cut = returned[outputs.index(argument)] if len(outputs) > 1 else returned
                    results[label] = results[label][: len(cut)]
            elif not argument.spec.writes and not changed:
                index = buffer.first_change(self.values[label])
                changed = None if index is None else (label, index)
            if not stray and (place := buffer.stray_write()):
                stray = label, place
        return Outcome(results, changed, stray)

    def run(self, buffers: Buffers, guards: Patterns = LARGE, start: Patterns = LARGE) -> Outcome:
        self.fill(buffers, guards, start)
        self.options.randomness.reset()
        return self.outcome(buffers, self.launch(buffers))

    def results_in(self, named: Named, outputs: Sequence[Any]) -> dict[str, Any]:
        """By label, of a call that got these arguments and returned these outputs."""
        declared = [
            one for one in self.kernel.rules.arguments if one.spec.allocate and not one.spec.scratch
        ]
        by_name = named | {one.name: value for one, value in zip(declared, outputs, strict=True)}
        found = {}
        for label, (argument, item, *_) in self.arrays.items():
            if argument.spec.writes and (value := by_name.get(argument.name)) is not None:
                found[label] = value if item is None else value[item]
        return found

    def call(self, named: Named, function: Any = None) -> dict[str, Any]:
        """Calls an operator as a user would, and gives its results by label."""
        self.options.randomness.reset()
        returned = self.subject.call(named, function)
        count = sum(
            bool(one.spec.allocate) and not one.spec.scratch for one in self.kernel.rules.arguments
        )
        return self.results_in(named, returned if count > 1 else [returned] * count)

    def with_values(self, values: Tensors) -> "Case":
        """The same call on other values, which may have other dtypes."""
        moved = {label: one.to(self.arrays[label].device) for label, one in values.items()}
        return Case(self.subject, self.options, self.arguments(moved), self.form)

    def sizes(self) -> str:
        """In words. Strides are left to the description of each array."""
        in_shapes = {n for one in self.kernel.rules.arguments if one.shape for n in one.shape.names}
        scalars = {p.item for p in self.kernel.rules.parameters if p.kind == "scalar"}
        names = [
            d.name for i, d in enumerate(self.kernel.rules.dimensions) if i in in_shapes | scalars
        ]
        known = [f"{name}={self.dims[name]}" for name in names if name in self.dims]
        return ", ".join(known)
