"""One example: its tensors, their values, and the layouts that the function may be given."""

import copy
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .buffers import LARGE, Buffer, bits_of, is_plain, on_host, pattern
from .declarations import Declaration, Kernel, Named, Plan
from .layouts import Array, Layout, Layouts, Role, c_order
from .randomness import Randomness
from .report import Unfit
from .subjects import Subject, is_module
from .tolerances import Tolerance, is_ordinary
from .trees import Copier, nodes

Tensors = dict[str, torch.Tensor]  # By label.
GRADIENT, INCOMING = "the gradient of ", "the incoming gradient of "


class Options(NamedTuple):
    reference: Callable[..., Any] | None
    rtol: float | None
    atol: float | None
    randomness: Randomness


@dataclass
class Traits:
    """What runs have shown of the function. The larger sizes of a sweep go by those of a small."""

    can_be_watched: bool = True  # It runs with guards on its own allocations.
    draws: bool = False  # It draws random numbers, and has no declaration.
    trained: list[str] = field(default_factory=list)  # The inputs that have gradients.
    uncompared: set[str] = field(default_factory=set)  # Results that get no incoming gradient.


def random_like(tensor: torch.Tensor, label: str, seed: int) -> torch.Tensor:
    """The same numbers for every dtype, on the CPU."""
    generator = torch.Generator().manual_seed(seed ^ zlib.crc32(label.encode()))
    shape = 2 if tensor.is_complex() else 1, *tensor.shape
    parts = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").bfloat16()
    return (torch.complex(*parts.float()) if tensor.is_complex() else parts[0]).to(tensor.dtype)


class Case:
    """Where `trained` has inputs, a run has a backward pass too.

    The incoming gradients are then more inputs, and the inputs' gradients more results. So the same
    checks serve both passes.
    """

    def __init__(self, subject: Subject, options: Options, example: Any, traits: Traits) -> None:
        self.subject, self.options, self.traits = subject, options, traits
        self.trained: Sequence[str] = ()
        self.arrays: dict[str, Array] = {}  # The inputs, and what a declaration allocates.
        self.originals: Tensors = {}  # The example's own, with its outputs. No run touches them.
        self.values: Tensors = {}  # Of the inputs.
        self.plainest: Layouts = {}  # A bug is least likely to show there.
        self.blank: set[str] = set()  # Inputs that the example has from empty() or the like.
        self.kernel: Kernel | None = None
        self.dims: Named = {}
        try:
            self.named, self.positional = subject.read(example)
            if subject.declaration:
                self._read_declared(subject.declaration)
            else:
                self._read_tensors(subject.written_in(self.named, self.positional))
        except (TypeError, ValueError, BufferError) as error:
            if not subject.declaration:
                raise
            text = f"the example does not fit the declaration of {subject.name}: {error}"
            raise Unfit(text) from None

    def _read_tensors(self, written: Iterable[str]) -> None:
        self._copier, seen = Copier(self.named), set[int]()
        is_written = {id(one) for name in written for _, one in nodes("", self.named[name], set())}
        modules: tuple[str, ...] = ()
        for name, argument in self.named.items():
            for label, one in nodes(name, argument, seen):
                if is_module(one):
                    modules += (f"{label}.",)
                elif torch.is_tensor(one) and (one.is_meta or torch.nn.parameter.is_lazy(one)):
                    raise ValueError(f"{label} has no values; check() needs real tensors")
                elif is_plain(one):
                    array = Array.like(one, label, name, "input")
                    if label.startswith(modules):
                        is_parameter = isinstance(one, torch.nn.Parameter)
                        array = Array.like(
                            one, label, label, "parameter" if is_parameter else "state"
                        )
                    if id(one) in is_written and array.role != "state":
                        array = array._replace(role="written")
                    self.arrays[label], self.plainest[label] = array, c_order(array)
                    self.originals[label], self.values[label] = one, on_host(one)
                    is_blank = (bits_of(self.values[label]) == pattern(one.dtype, LARGE)).all()
                    if is_blank and one.numel() and one.itemsize > 1 and not self.kernel:
                        self.blank.add(label)

    def _read_declared(self, declaration: Declaration) -> None:
        self.named = named = declaration.with_own_tensors(self.named)
        self.kernel = kernel = declaration.kernel_for(named)
        self.dims, planned = kernel.plan(self.subject.defaults | named)
        self.named = named | dict.fromkeys(named.keys() & kernel.outputs)
        self._read_tensors([])
        # What it does to an argument that is not declared is its own affair.
        self.arrays = {label: one._replace(role="state") for label, one in self.arrays.items()}
        for label, (array, layout) in planned.items():
            self.arrays[label], self.plainest[label] = array, layout
        for name in kernel.outputs:
            self.originals |= {k: v for k, v in nodes(name, named.get(name), set()) if is_plain(v)}
        packed = {label: c_order(self.arrays[label]) for label in self.values}
        for name in "", *kernel.arguments:  # All at once, and else each argument that may be.
            some = {k: one for k, one in packed.items() if name in ("", self.arrays[k].name)}
            if any(self.plainest[k] != one for k, one in some.items()) and self.admits(some):
                self.plainest |= some
        planned = self._plan({}, with_copies=True).arrays
        self.plainest |= {k: one for k, (_, one) in planned.items() if k not in self.values}

    def labels(self, *roles: Role) -> list[str]:
        return [label for label, array in self.arrays.items() if array.role in roles]

    @property
    def inputs(self) -> list[str]:
        return self.labels("input", "written", "parameter", "state")

    @property
    def written(self) -> list[str]:
        """These inputs are results too."""
        return self.labels("written", "state")

    @property
    def with_data(self) -> list[str]:
        """The arguments whose floating-point values mean something."""
        labels = [one for one in self.labels("input", "written") if one not in self.blank]
        return [label for label in labels if is_ordinary(self.values[label].dtype)]

    @property
    def tolerance(self) -> Tolerance:
        inputs = [one for label, one in self.values.items() if label not in self.blank]
        return Tolerance(self.options.rtol, self.options.atol, inputs)

    def arguments(self, tensors: Mapping[str, Any]) -> Named:
        """With these in the place of the example's. Any output among them is passed."""
        for label in self.inputs:
            original, tensor = self.originals[label], tensors[label]
            vars(tensor).update(vars(original))
            if original.is_leaf and original.grad is not None:  # An optimizer's step reads it.
                tensor.grad = original.grad.to(tensor.dtype, copy=True)
        named: Named = self._copier.copy({id(self.originals[k]): tensors[k] for k in self.inputs})
        for label in [one for one in self.labels("output", "hidden") if one in tensors]:
            name, tensor = self.arrays[label].name, tensors[label]
            named[name] = tensor if label == name else [*(named.get(name) or ()), tensor]
        return named

    def buffers(self, layouts: Layouts) -> dict[str, Buffer]:
        """For the inputs, and for any output that is among the layouts."""
        return {
            label: Buffer(array, layouts.get(label) or self.plainest[label], salt)
            for salt, (label, array) in enumerate(self.arrays.items())
            if label in layouts or label in self.values
        }

    def _plan(self, layouts: Layouts, with_copies: bool) -> Plan:
        assert self.kernel is not None
        tensors = {label: one.tensor() for label, one in self.buffers(layouts).items()}
        return self.kernel.plan(self.subject.defaults | self.arguments(tensors), with_copies)

    def admits(self, layouts: Layouts) -> bool:
        """A kernel never sees a layout that is copied for it, but a backward function does."""
        try:
            return self.kernel is None or bool(self._plan(layouts, bool(self.trained)))
        except (ValueError, RuntimeError):  # An output that shares huge strides may not fit.
            return False

    def with_values(self, values: Tensors) -> "Case":
        """The same call with other values for some inputs, which may have other dtypes."""
        new = copy.copy(self)
        new.values, new.plainest = self.values | values, dict(self.plainest)
        new.arrays = dict(self.arrays)
        for label, one in values.items():
            new.arrays[label] = self.arrays[label]._replace(dtype=one.dtype)
        return new

    def training(self, trained: Sequence[str]) -> "Case":
        new = self.with_values({})
        new.trained = trained
        return new

    def add_incoming(self, label: str, result: torch.Tensor, found: torch.Tensor) -> None:
        """It is 0 where the values that were `found` are not finite, as under a mask."""
        self.arrays[label] = array = Array.like(result, label, label.partition("[")[0], "incoming")
        values = random_like(result, label, self.options.randomness.seed)
        self.values[label] = values.where(found.isfinite(), 0)
        self.plainest[label] = c_order(array)

    def described(self, layouts: Mapping[str, Layout] | None = None) -> list[str]:
        shown = layouts or {label: self.plainest[label] for label in self.inputs}
        return [self.arrays[label].describe(one) for label, one in list(shown.items())[:4]]
