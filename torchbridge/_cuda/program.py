"""One operator's source and launches. Each instantiation is compiled at its first use."""

import re
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _dtypes
from .._signature import fake
from .._signature.expressions import Expression
from .._signature.rules import Rules
from .._signature.symbolic import guarded
from . import c_types, cache, loader
from .c_types import Element, ParameterType
from .compiler import Compiled, Request
from .launches import Launch, Operand
from .sources import Source

DTypes = Sequence[_dtypes.DType | None]


class Types(NamedTuple):
    """All of a call that decides which code it needs. None is for what is absent."""

    arrays: DTypes
    dimensions: DTypes  # Only a dtype parameter has one.
    values: Sequence[int]  # Of the template arguments that are numbers.


class Scalar(NamedTuple):
    kind: str
    size: int
    name: str


class Variant(NamedTuple):
    """What csrc/api/cuda_kernels.cpp reads."""

    name: str
    loaded: loader.Loaded
    types: tuple[Scalar, ...]  # For each argument.


def _fault_of_kind(launch: Launch, compiled: Compiled) -> str | None:
    if re.search(r"\.explicitcluster|\.reqnctapercluster", compiled.entry):
        return "needs a cluster launch, which is not supported yet"
    if compiled.syncs_grid:
        return "needs a cooperative launch, which is not supported yet; split it into two kernels"
    if compiled.uses_dynamic_shared and not launch.gives_shared:
        return "uses extern __shared__ memory; give its size, as in <<<grid, block, bytes>>>"
    return None


class Program:
    def __init__(self, name: str, source: Source, rules: Rules, launches: Sequence[Launch]) -> None:
        self.name, self.launches, self._source, self._rules = name, tuple(launches), source, rules
        self._lock = threading.RLock()  # So that threads which start together compile only once.
        self._compiled: dict[Request, Compiled] = {}
        self._loaded: dict[tuple[Request, int, bool], loader.Loaded] = {}

    def _dtype_of(self, index: int, types: Types) -> _dtypes.DType | None:
        """An absent array has the dtype that it would have had, if only one is possible."""
        argument = self._rules.arguments[index]
        models = [types.arrays[i] if i >= 0 else types.dimensions[~i] for i in argument.dtype_like]
        only = argument.dtypes if len(argument.dtypes) == 1 else ()
        return next(filter(None, [types.arrays[index], *models, *only]), None)

    def _element(self, launch: Launch, operand: Operand, types: Types) -> Element:
        if operand.kind == "type":
            return c_types.BY_NAME[operand.text]
        is_array = operand.kind == "dtype of array"
        dtype = (
            self._dtype_of(operand.index, types) if is_array else types.dimensions[operand.index]
        )
        if dtype is None or dtype.name not in c_types.BY_DTYPE:
            fault = f"CUDA has no type for {dtype.name}" if dtype else f"{operand.text} is None"
            raise ValueError(
                f"{self.name}: {launch.kernel} takes dtype({operand.text}), but {fault}"
            )
        return c_types.BY_DTYPE[dtype.name]

    def _request(self, launch: Launch, types: Types, arch: str) -> Request:
        if launch.templates is None:
            return Request(self._source, launch.kernel, (), arch)
        values, texts, headers = iter(types.values), [], set()
        for operand in launch.templates:
            element = None if operand.kind == "number" else self._element(launch, operand, types)
            texts.append(element.name if element else str(next(values)))
            headers |= {element.header} if element and element.header else set()
        return Request(
            self._source, f"{launch.kernel}<{', '.join(texts)}>", tuple(sorted(headers)), arch
        )

    def _fault(self, operand: Operand, parameter: ParameterType, types: Types) -> str | None:
        if operand.kind == "array":
            spec = self._rules.arguments[operand.index].spec
            align = max(spec.align, 16 * spec.scratch)
            return parameter.fault_for_array(operand.text, types.arrays[operand.index], align)
        if operand.kind == "null":
            return parameter.fault_for_array(operand.text, None, 1)
        return parameter.fault_for_number(operand.text, operand.kind == "real")

    def _checked(self, launch: Launch, types: Types, request: Request) -> list[ParameterType]:
        if request not in self._compiled:
            try:
                self._compiled[request] = cache.compiled_for(request)
            except RuntimeError as error:
                raise RuntimeError(f"{self.name}: {error}") from None
        compiled, name = self._compiled[request], request.instantiation
        parameters = list(map(ParameterType.from_code, compiled.codes))
        if fault := _fault_of_kind(launch, compiled):
            raise ValueError(f"{self.name}: {name} {fault}")
        if len(parameters) != len(launch.arguments):
            taken, passed = map(str, parameters), [one.text for one in launch.arguments]
            raise ValueError(
                f"{self.name}: {name} takes {len(parameters)} arguments ({', '.join(taken)}), but"
                f" its launch passes {len(passed)} ({', '.join(passed)})"
            )
        for place, pair in enumerate(zip(launch.arguments, parameters, strict=True), 1):
            if fault := self._fault(*pair, types):
                raise ValueError(f"{self.name}: parameter {place} of {name} {fault}")
        arrays = [
            (operand.index, parameter.points_to_const)
            for operand, parameter in zip(launch.arguments, parameters, strict=True)
            if operand.kind == "array"
        ]
        for index, _ in arrays:
            if (index, False) not in arrays and self._must_write(launch, index):
                raise ValueError(
                    f"{self.name}: {name} must write {self._rules.arguments[index].name}, but takes"
                    " it by a pointer to const; look at the order of the arguments"
                )
        return parameters

    def _must_write(self, launch: Launch, index: int) -> bool:
        """If no other launch could, or if this one would be the first to read new memory."""
        spec = self._rules.arguments[index].spec
        takers = [
            one
            for one in self.launches
            if any(operand.kind == "array" and operand.index == index for operand in one.arguments)
        ]
        is_new = bool(spec.allocate) and spec.fill is None
        return spec.writes and takers[0] is launch and (is_new or len(takers) == 1)

    def prepare(self, index: int, key: tuple[int, ...]) -> Variant:
        """For the extension. The key has the device, each dtype's position or -1, and values."""
        launch, arrays = self.launches[index], len(self._rules.arguments)
        device, *numbers = key
        count = arrays + len(self._rules.dimensions)
        dtypes = [_dtypes.DTYPES[one] if one >= 0 else None for one in numbers[:count]]
        types = Types(dtypes[:arrays], dtypes[arrays:], numbers[count:])
        with self._lock:
            request = self._request(launch, types, loader.architecture(device))
            parameters = self._checked(launch, types, request)
            place = request, device, launch.gives_shared
            if place not in self._loaded:
                try:
                    self._loaded[place] = loader.load(self._compiled[request], *place[1:])
                except RuntimeError as error:
                    raise RuntimeError(
                        f"{self.name}: loading {request.instantiation}, {error}"
                    ) from None
        scalars = tuple(Scalar(one.kind, one.size, str(one)) for one in parameters)
        return Variant(request.instantiation, self._loaded[place], scalars)

    def compile(self, named: dict[str, Any], arch: str) -> None:
        """For arguments that need have no data."""
        call = fake.plan_on_meta(self._rules, named)

        def value(launch: Launch, expression: Expression) -> int:
            if (number := call.evaluate(expression, guarded)) is None:
                raise ValueError(
                    f"{self.name}: {launch.kernel} needs {expression.text}, which depends on an"
                    " argument that is None"
                )
            return int(number)

        def row(dtype: object) -> _dtypes.DType | None:
            return _dtypes.parse_dtype(dtype) if isinstance(dtype, torch.dtype) else None

        arrays = [
            row(call.arrays[i].dtype) if i in call.arrays else None
            for i in range(len(self._rules.arguments))
        ]
        dimensions = [row(call.scalars.get(i)) for i in range(len(self._rules.dimensions))]
        for launch in self.launches:
            if 0 not in [value(launch, one) for one in launch.grid]:
                types = Types(
                    arrays, dimensions, [value(launch, one) for one in launch.template_values]
                )
                with self._lock:
                    self._checked(launch, types, self._request(launch, types, arch))
