"""One call of the function, in memory with guards, and its backward pass if the case has one."""

import contextlib
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .._native import swap_guarded_address
from .allocations import Allocations, storage_of
from .buffers import LARGE, Buffer, Patterns, bits_of, first_index, is_plain, on_host, pattern
from .cases import GRADIENT, INCOMING, Case, Tensors
from .layouts import Array, Layout, Layouts, c_order
from .report import BrokenDevice, error_text
from .tolerances import element
from .trees import label_in, members

_RESULT = "the result"


class BackwardError(Exception):
    """Its cause is what the backward pass raised."""


def cause_of(error: Exception) -> BaseException:
    return error.__cause__ or error if isinstance(error, BackwardError) else error


@dataclass
class Outcome:
    # What it returned, what it wrote in place, and the gradients.
    results: Tensors = field(default_factory=dict)
    tree: Any = None  # What it returned, as nested dicts of labels, with None for anything else.
    stray_write: tuple[tuple[Array, Layout], str] | None = None  # With the place in words.
    changed_input: tuple[str, str] | None = None  # Its label, and the element.
    changed_by_backward: str | None = None
    differentiated: list[str] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)  # The results that the backward pass reads.
    missing: list[str] = field(default_factory=list)  # The inputs whose gradient is None.
    unguarded: list[str] = field(default_factory=list)  # Results in memory that torch did not give.
    allocated: dict[str, Array] = field(default_factory=dict)
    has_new_memory: bool = False
    computed: int = 0


def wait(case: Case) -> None:
    """For every stream, so that only one check depends on the stream that the kernel takes."""
    for device in {one.device for one in case.arrays.values() if one.device.type != "cpu"}:
        try:
            torch.get_device_module(device).synchronize(device)
        except RuntimeError as error:
            advice = (
                "Look for an access far outside an array, or a misaligned one. The device cannot be"
                " used again in this process, so restart Python."
            )
            fault = f"breaks the device: {error_text(error)}"
            raise BrokenDevice("bounds", fault, advice, case.described()) from error


class _Activation(torch.autograd.Function):
    """Makes a tensor require grad, as no leaf, so that it may be written."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, box: list[torch.Tensor]) -> torch.Tensor:
        return box[0]


class _Versions(torch.autograd.Function):
    """Torch has no public version counter, but autograd says when that of a saved tensor moves."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, box: list[torch.Tensor]) -> torch.Tensor:
        ctx.save_for_backward(box[0].detach())
        return anchor.view(())

    @staticmethod
    def has_moved(probe: Any) -> bool:
        try:
            return not probe.grad_fn.saved_tensors
        except RuntimeError:
            return True


def _saved_by_functions(results: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    """What each autograd.Function in their history has saved."""
    pending, seen = [one.grad_fn for one in results], set[object]()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            yield from filter(is_plain, getattr(node, "saved_tensors", ()))


def _first_change(label: str, tensor: torch.Tensor, values: torch.Tensor) -> str | None:
    if (tensor.shape, tensor.dtype) != (values.shape, values.dtype):
        return f"the shape of {label}"
    now = tensor.detach() if tensor.is_cpu and not tensor.is_conj() else on_host(tensor)
    index = first_index(bits_of(now.resolve_neg()) != bits_of(values))
    return None if index is None else element(label, index)


class Run:
    """`layouts` has those that differ from the plainest, and those of the outputs to pass."""

    def __init__(self, case: Case, layouts: Layouts, patterns: Patterns) -> None:
        self._case, self._patterns = case, patterns
        self._outcome = Outcome()
        self._buffers = case.buffers(layouts)
        self.fill()
        self.tensors = {label: one.tensor() for label, one in self._buffers.items()}
        planned = [one for k, one in case.arrays.items() if k not in self._buffers and one.nbytes]
        has_huge = any(one.reach for one in layouts.values())
        self._allocations = Allocations(patterns, planned, has_huge)
        self._results: dict[str, Any] = {}

    @property
    def _blank_outputs(self) -> set[str]:
        return self._case.blank.intersection(self._case.written)

    def fill(self) -> None:
        blank = self._blank_outputs
        for label, buffer in self._buffers.items():
            patterns, values = self._patterns.of(label), self._case.values.get(label)
            if values is None or label in blank:
                contents = pattern(buffer.array.dtype, patterns.start)
            else:
                contents = bits_of(values)
            buffer.fill(contents, patterns.guards)
        wait(self._case)

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """All empty arrays of a declared call point at one guard. See csrc/torch/checking.hpp."""
        cpu = torch.device("cpu")
        empty = [one for one in self._case.arrays.values() if not one.nbytes and one.device == cpu]
        array = empty[0] if empty else Array("an empty array", "", torch.float32, (0,), cpu)
        guard = Buffer(array, c_order(array), 0)
        guard.fill(pattern(array.dtype, LARGE), self._patterns.of(array.label).guards)
        self._allocations.buffers[guard.address] = guard
        before = swap_guarded_address(guard.address)
        mode = self._allocations if self._case.traits.can_be_watched else contextlib.nullcontext()
        try:
            with mode:
                yield
        finally:
            swap_guarded_address(before)
            wait(self._case)

    def _collect(self, label: str, value: Any) -> Any:
        """Notes each result in it, and gives their labels in its shape."""
        if (items := members(value)) is not None:
            return {key: self._collect(label_in(label, value, key), items[key]) for key in items}
        is_array = isinstance(value, torch.Tensor | np.ndarray | numbers.Number | np.bool_)
        if not is_array or getattr(value, "is_meta", False):
            return None
        label = self._written.get(id(value), label)
        self._results[label] = value
        return label

    def collect(self, returned: Any) -> dict[str, Any]:
        """The results by label. A declaration names those that are its outputs."""
        case, outcome = self._case, self._outcome
        self._written = {id(self.tensors[label]): label for label in case.written}
        names = case.kernel.outputs if case.kernel else []
        if len(names) == 1 and isinstance(returned, torch.Tensor | list):
            outcome.tree = self._collect(names[0], returned)
        elif isinstance(returned, tuple) and len(returned) == len(names) > 1:
            outcome.tree = dict(enumerate(map(self._collect, names, returned)))
        else:
            outcome.tree = self._collect(_RESULT, returned)
        self._results |= {label: self.tensors[label] for label in case.written}
        return self._results

    def _forward(self, function: Any, is_first: bool) -> None:
        case, outcome, tensors = self._case, self._outcome, self.tensors
        # With a declaration, only that can allow a write.
        readers = {k: tensors[k] for k in case.labels("input", "parameter")}
        anchor = torch.zeros((), requires_grad=True, device="cpu")
        probes = {} if case.kernel else {k: _Versions.apply(anchor, [readers[k]]) for k in readers}
        for label in case.trained:
            tensors[label] = _Activation.apply(anchor, [tensors[label]])
        self._edges = {k: torch.autograd.graph.get_gradient_edge(tensors[k]) for k in case.trained}
        named = case.arguments(tensors)
        case.options.randomness.reset()
        with self._watching(), torch.set_grad_enabled(bool(case.trained)):
            returned = case.subject.call(named, case.positional, function)
        by_schema = self._allocations.written
        self._announced = {
            label
            for label, probe in probes.items()
            if _Versions.has_moved(probe) or storage_of(readers[label]) in by_schema
        }
        for label in readers:
            if label in self._announced and is_first:
                case.arrays[label] = case.arrays[label]._replace(role="written")
            elif label not in self._announced and not outcome.changed_input:
                change = _first_change(label, tensors[label], case.values[label])
                outcome.changed_input = (label, change) if change else None
        guarded = {one.address for one in self._buffers.values()} | self._allocations.buffers.keys()
        for label, result in self.collect(returned).items():
            outcome.results[label] = on_host(result)
            if is_plain(result) and result.numel() and storage_of(result) not in guarded:
                outcome.unguarded.append(label)

    def _incoming(self, label: str, result: torch.Tensor) -> torch.Tensor:
        case = self._case
        if label not in self.tensors or self.tensors[label].shape != result.shape:
            case.add_incoming(label, result, self._outcome.results[label.removeprefix(INCOMING)])
            buffer = self._buffers[label] = Buffer(case.arrays[label], case.plainest[label], 5)
            buffer.fill(bits_of(case.values[label]), self._patterns.of(label).guards)
            self.tensors[label] = buffer.tensor()
        return self.tensors[label]

    def _backward(self) -> None:
        case, outcome = self._case, self._outcome
        outputs = {
            label: one
            for label, one in self._results.items()
            if is_plain(one) and one.requires_grad and label not in case.traits.uncompared
        }
        # An input that comes back as it went in requires grad only because of us.
        ours = [edge.node for edge in self._edges.values()]
        untouched = {label for label, one in outputs.items() if one.grad_fn in ours}
        for label in untouched.intersection(case.written):
            del outputs[label]
        if all(k in untouched and INCOMING + k not in case.values for k in outputs):
            return
        outcome.differentiated = list(outputs)
        incoming = [self._incoming(INCOMING + label, one) for label, one in outputs.items()]
        kept = {k: (one, outcome.results[k]) for k, one in self._results.items() if is_plain(one)}
        for label, values in case.values.items():
            if not (label in kept or label in self._announced or outcome.changed_input):
                kept[label] = self.tensors[label], values
        known = {storage_of(one): label for label, (one, _) in kept.items()}
        try:
            for i, saved in enumerate(_saved_by_functions(list(outputs.values()))):
                if (source := known.get(storage_of(saved))) is None:
                    kept[f"saved tensor {i}"] = saved, on_host(saved)
                elif source in outputs:
                    outcome.saved.append(source)
            with self._watching():
                edges = list(self._edges.values())
                found = torch.autograd.grad([*outputs.values()], edges, incoming, allow_unused=True)
        except Exception as error:
            raise BackwardError from error
        changes = (_first_change(label, *pair) for label, pair in kept.items())
        outcome.changed_by_backward = next(filter(None, changes), None)
        for label, gradient in zip(case.trained, found, strict=True):
            if gradient is None:
                outcome.missing.append(label)
                gradient = torch.zeros_like(case.values[label])
            outcome.results[GRADIENT + label] = on_host(gradient)

    def finish(self, function: Any = None, is_first: bool = False) -> Outcome:
        """The first run of a case shows which inputs the function writes, and whether it draws."""
        self._forward(function, is_first)
        if self._case.trained:
            self._backward()
        outcome, allocations = self._outcome, self._allocations
        allocations.buffers |= {one.address: one for one in self._buffers.values()}
        allocations.finish()
        outcome.stray_write, outcome.allocated = allocations.stray_write, allocations.arrays
        outcome.has_new_memory = allocations.has_new_memory or bool(self._blank_outputs)
        outcome.computed = allocations.computed
        if is_first and not self._case.kernel and not self._case.trained:
            self._case.traits.draws = allocations.draws or self._case.options.randomness.has_moved()
        return outcome


def run(case: Case, layouts: Layouts | None = None, patterns: Patterns | None = None) -> Outcome:
    return Run(case, layouts or {}, patterns or Patterns()).finish()


def attempt(case: Case, patterns: Patterns | None = None) -> Outcome | None:
    """None if the function raises."""
    try:
        return run(case, {}, patterns)
    except Exception:
        return None
