"""One operator's source and launches. What a call launches is compiled at its first use."""

import enum
import threading
from collections.abc import Sequence
from typing import NamedTuple

from .. import _dtypes
from .._signature.rules import Rules
from . import c_types, cache, diagnostics, loader, substitutes
from .compiler import Compiled, CompileError, Request, Wanted
from .fitting import DTypes, Field, Fit, fit
from .launches import Launch
from .sources import Source
from .templates import Hole, Template

_MOST_IN_A_CLUSTER = 8  # On every device that has clusters.


class State(enum.IntEnum):
    """Of a launch in one call. csrc/api/cuda_kernels.cpp has the same numbers."""

    NOT_CHOSEN = 0
    EMPTY = 1
    RUNS = 2


class Call(NamedTuple):
    """All of a call that decides which code it needs. A dtype of None is for what is absent."""

    arrays: DTypes
    dimensions: DTypes  # Only a dtype parameter has one.
    states: Sequence[State]
    values: Sequence[int]  # Of the template arguments that are numbers, in the launches that run.


class Unwritten(NamedTuple):
    """An array that would be left as it was allocated, which is right only if it is empty."""

    array: int
    message: str


class Checked(NamedTuple):
    request: Request
    compiled: Compiled | None  # None if nothing runs.
    fits: dict[int, Fit]  # By the launch's index.
    unwritten: tuple[Unwritten, ...]


class Kernel(NamedTuple):
    """This and Variant are what csrc/api/cuda_kernels.cpp reads."""

    name: str
    loaded: loader.Loaded
    fields: tuple[Field, ...]
    offsets: tuple[int, ...]
    size: int
    shared: int  # The bytes that the source gives, to be added to the launch's.
    fixed_block: tuple[int, ...]  # Empty, unless the source fixes it.
    fixed_cluster: tuple[int, ...]
    most_in_cluster: int
    programmatic: bool


class Variant(NamedTuple):
    kernels: tuple[Kernel, ...]  # For the launches that run.
    unwritten: tuple[Unwritten, ...]


class Program:
    def __init__(self, name: str, source: Source, rules: Rules, launches: Sequence[Launch]) -> None:
        self.name, self.source, self.rules, self.launches = name, source, rules, tuple(launches)
        self._lock = threading.RLock()  # So that threads which start together compile only once.
        self._compiled: dict[object, Compiled] = {}
        self._loaded: dict[object, list[loader.Loaded]] = {}

    def _dtype_of(self, name: str, call: Call) -> _dtypes.DType | None:
        """An absent array has the dtype that it would have had, if only one is possible."""
        for argument, dtype in zip(self.rules.arguments, call.arrays, strict=True):
            if argument.name == name:
                like = [
                    call.arrays[i] if i >= 0 else call.dimensions[~i] for i in argument.dtype_like
                ]
                only = argument.dtypes if len(argument.dtypes) == 1 else ()
                return next(filter(None, [dtype, *like, *only]), None)
        return call.dimensions[[one.name for one in self.rules.dimensions].index(name)]

    def _type_for(self, launch: Launch, hole: Hole, call: Call) -> tuple[str, list[str]]:
        """Its name in C++, and the headers that it needs."""
        dtype = self._dtype_of(hole.text, call)
        if dtype is None or dtype.name not in c_types.BY_DTYPE:
            fault = f"CUDA has no type for {dtype.name}" if dtype else f"{hole.text} is None"
            raise ValueError(f"{launch.kernel} takes {hole.kind}({hole.text}), but {fault}")
        element = c_types.BY_DTYPE[dtype.name]
        if hole.kind == "scalar_t" and dtype.name in ("float16", "bfloat16"):
            # Without the second, cuda::std::numeric_limits would compile, and give zeros.
            return f"torchbridge::Scalar<{element.name}>", [substitutes.SCALAR, substitutes.STD]
        return element.name, [element.header] if element.header else []

    def _request(self, running: list[Launch], call: Call, arch: str) -> Request:
        values, kernels, headers = iter(call.values), [], set[str]()

        def filled(launch: Launch, template: Template) -> str:
            text = ""
            for part in template:
                if isinstance(part, str):
                    text += part
                elif part.kind == "number":
                    text += str(next(values))
                else:
                    name, needed = self._type_for(launch, part, call)
                    text += name
                    headers.update(needed)
            return text

        for launch in running:
            name = launch.kernel + filled(launch, launch.template)
            parts = tuple(one.path for one in launch.operands if len(one.path) > 1)
            kernels.append(Wanted(name, parts, filled(launch, launch.shared_in_cpp)))
        return Request(self.source.files(), tuple(kernels), tuple(sorted(headers)), arch)

    def _compile(self, request: Request) -> Compiled:
        key = request.kernels, request.arch
        while key not in self._compiled:
            try:
                self._compiled[key] = cache.compiled_for(request)
            except CompileError as error:
                missing = diagnostics.missing_header(error.log)
                if not missing or not self.source.add_header(*missing):
                    raise
                request = request._replace(files=self.source.files())
        compiled = self._compiled[key]
        for variable in compiled.unset_variables:
            raise ValueError(
                f"{', '.join(one.instantiation for one in request.kernels)} reads the variable"
                f" {variable}, which has no initialiser but zeros, and which no launch of this"
                " call writes; pass its value as an argument, or declare it const if it is zero"
            )
        return compiled

    def _unwritten(self, index: int, call: Call, fits: dict[int, Fit]) -> Unwritten | None:
        """Raises where no size could make it right."""
        argument = self.rules.arguments[index]
        if not argument.spec.writes:
            return None
        is_new = argument.spec.allocate and argument.spec.fill is None
        takers = [k for k, one in enumerate(self.launches) if one.takes(index)]
        chosen = [k for k in takers if call.states[k] != State.NOT_CHOSEN]
        if chosen and chosen[0] in fits:
            if index not in fits[chosen[0]].writable and (is_new or len(takers) == 1):
                raise ValueError(
                    f"{self.launches[chosen[0]].kernel} must write {argument.name}, but takes it by"
                    " a pointer to const; look at the order of the arguments"
                )
            return None
        if not is_new or (argument.spec.scratch and fits.keys().isdisjoint(chosen)):
            return None
        first = self.launches[(chosen or takers)[0]]
        if chosen:  # A later launch may read what this one would have written.
            cause = f"the grid of {first.kernel} is empty; give that launch a condition"
        else:
            cause = (
                f"the condition of {first.kernel}, {first.condition.text}, is false; add an else"
            )
        return Unwritten(
            index,
            f"{argument.name} would be left unwritten, since {cause}, or declare a starting value,"
            " as in fill=0",
        )

    def check(self, call: Call, arch: str) -> Checked:
        """Compiles what the call launches, and checks the types."""
        running = {k: one for k, one in enumerate(self.launches) if call.states[k] == State.RUNS}
        try:
            with self._lock:
                request = self._request(list(running.values()), call, arch)
                compiled = self._compile(request) if running else None
            fits = {}
            for place, (k, launch) in enumerate(running.items()):
                assert compiled
                name, kernel = request.kernels[place].instantiation, compiled.kernels[place]
                fits[k] = fit(name, launch, kernel, self.rules, call.arrays, int(arch[3:]))
            unwritten = [self._unwritten(i, call, fits) for i in range(len(call.arrays))]
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
        except RuntimeError as error:
            raise RuntimeError(f"{self.name}: {self.source.with_paths(str(error))}") from None
        return Checked(request, compiled, fits, tuple(filter(None, unwritten)))

    def _load(self, request: Request, compiled: Compiled, device: int) -> list[loader.Loaded]:
        with self._lock:
            if (key := (request.kernels, device)) not in self._loaded:
                has_shared_memory = any(one.gives_shared for one in self.launches)
                try:
                    self._loaded[key] = loader.load(compiled, device, has_shared_memory)
                except RuntimeError as error:
                    names = ", ".join(one.instantiation for one in request.kernels)
                    raise RuntimeError(f"{self.name}: loading {names}, {error}") from None
            return self._loaded[key]

    def prepare(self, key: tuple[int, ...]) -> Variant:
        """For the extension. The key has the device, and then the fields of a Call in turn."""
        device, *numbers = key
        arrays = len(self.rules.arguments)
        count = arrays + len(self.rules.dimensions)
        end = count + len(self.launches)
        dtypes = [_dtypes.DTYPES[one] if one >= 0 else None for one in numbers[:count]]
        states = list(map(State, numbers[count:end]))
        call = Call(dtypes[:arrays], dtypes[arrays:], states, numbers[end:])
        request, compiled, fits, unwritten = self.check(call, loader.architecture(device))
        if compiled is None:
            return Variant((), unwritten)
        loaded, kernels = self._load(request, compiled, device), []
        for place, (k, one) in enumerate(fits.items()):
            needs = compiled.kernels[place].needs
            kernel = Kernel(
                request.kernels[place].instantiation,
                loaded[place],
                one.fields,
                one.offsets,
                one.size,
                compiled.kernels[place].shared,
                tuple(needs.fixed_block),
                tuple(needs.fixed_cluster),
                min(needs.most_in_cluster or _MOST_IN_A_CLUSTER, _MOST_IN_A_CLUSTER),
                # An older device waits for the kernel before, which gives the same result.
                self.launches[k].programmatic and int(request.arch[3:]) >= 90,
            )
            kernels.append(kernel)
        return Variant(tuple(kernels), unwritten)
