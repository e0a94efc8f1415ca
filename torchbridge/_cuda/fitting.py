"""Checks a launch against its compiled kernel, and works out where each argument's bytes go."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from .. import _dtypes
from .._signature.rules import Rules
from .c_types import Path, Type
from .compiler import Kernel
from .launches import Launch
from .operands import Operand
from .ptx import Needs

DTypes = Sequence[_dtypes.DType | None]
_MAP_SIZE, _MAP_ALIGNMENT = 128, 64
_ORDER = "look at the order of the arguments"


class Field(NamedTuple):
    """Where one operand goes, among the bytes of all parameters. The extension reads it."""

    kind: str
    offset: int
    size: int
    alignment: int
    type: str  # For messages.


class Fit(NamedTuple):
    fields: tuple[Field, ...]  # One for each operand.
    offsets: tuple[int, ...]  # Of the parameters.
    size: int
    writable: set[int]  # The arrays that the kernel could write.


def _fault_of_attributes(launch: Launch, needs: Needs, arch: int) -> str | None:
    if needs.shared_memory and not launch.gives_shared:
        return "uses extern __shared__ memory; give its size, as in <<<grid, block, bytes>>>"
    if needs.cooperative and not launch.cooperative:
        return "synchronises its grid; launch it as in <<<grid, block, cooperative=True>>>"
    if needs.cluster and not launch.cluster:
        return "works on a cluster of blocks; give its size, as in <<<grid, block, cluster=2>>>"
    if arch < 90:
        if launch.cluster or any(one.kind == "tensor map" for one in launch.operands):
            feature = "a cluster" if launch.cluster else "a tensor map"
            return f"is launched with {feature}, which needs sm_90 or later, and not sm_{arch}"
    elif launch.programmatic and not needs.waits:
        return (
            "has programmatic=True, so it may start before its inputs are written; call"
            " cudaGridDependencySynchronize() in it before it uses an array"
        )
    return None


def _how_to_pass(type: Type) -> str:
    if type.extent:
        return "pass its items in brackets, as in [1, 2]"
    if type.is_struct and type.size == _MAP_SIZE and type.alignment >= _MAP_ALIGNMENT:
        return "pass tensor_map(x, box=[...]) for it"
    return "pass struct(member=value, ...) for it" if type.is_struct else _ORDER


def _fault_of_array(operand: Operand, type: Type, rules: Rules, dtypes: DTypes) -> str | None:
    name, dtype = operand.text, dtypes[operand.array]
    if not type.is_pointer:
        return f"but {name} is an array; {_how_to_pass(type)}"
    if operand.kind == "cast" or dtype is None:
        return None
    if not type.holds(dtype):
        return (
            f"but {name} is {dtype.name}; {_ORDER}, give {name} another dtype, or pass cast({name})"
        )
    spec = rules.arguments[operand.array].spec
    if type.alignment > max(spec.align, 16 * spec.scratch, dtype.itemsize):
        return f"so declare {name} with align={type.alignment}, or pass cast({name})"
    return None


def _fault(operand: Operand, type: Type, kernel: Kernel) -> str | None:
    """Of all but an array."""
    text = operand.text
    match operand.kind:
        case "null" if not type.is_pointer:
            return f"but nullptr is a pointer; {_how_to_pass(type)}"
        case "struct" if not type.is_struct:
            return f"but the launch passes a struct; {_how_to_pass(type)}"
        case "list" if not type.extent:
            return f"but {text} is a list; {_how_to_pass(type)}"
        case "list" if operand.length > type.extent:
            return f"but {text} has {operand.length} items"
        case "tensor map" if not type.is_struct or type.size != _MAP_SIZE:
            return f"but {text} is a descriptor; take `const __grid_constant__ CUtensorMap`"
        case "tensor map" if type.alignment < _MAP_ALIGNMENT:
            return f"but {text} is a descriptor, whose type needs alignas({_MAP_ALIGNMENT})"
        case "tensor map" if operand.path[0] in kernel.needs.copied:
            return "which the kernel copies; declare it `const __grid_constant__`, and use it there"
        case "number" | "real" if type.is_pointer or type.lanes or not type.element.kind:
            if type.element.dtypes and not type.is_pointer and not type.lanes:
                return "to which a number cannot be converted; take a float"
            if type.is_pointer and text == "0":
                return "but 0 is a number; write nullptr"
            return f"but {text} is a number; {_how_to_pass(type)}"
        case "real" if "float" not in type.element.kind:
            return (
                f"but {text} is a float; change that type, or pass an integer, for which // rounds"
                " down and cdiv(a, b) rounds up"
            )
    return None


def _check_count(name: str, launch: Launch, parameters: list[Type]) -> None:
    passed = [one.text for one in launch.operands if len(one.path) == 1]
    if len(parameters) != len(passed):
        raise ValueError(
            f"{name} takes {len(parameters)} arguments ({', '.join(map(str, parameters))}), but its"
            f" launch passes {len(passed)} ({', '.join(passed)})"
        )


def _check_no_overlap(name: str, launch: Launch, fields: list[Field]) -> None:
    pairs = zip(launch.operands, fields, strict=True)
    values = [(field, one.place) for one, field in pairs if one.kind not in ("struct", "list")]
    values.sort(key=lambda pair: pair[0].offset)
    for (first, place), (second, other) in pairwise(values):
        if first.offset + first.size > second.offset:
            raise ValueError(f"{name} has {place} and {other} in a union; give only one of them")


def fit(name: str, launch: Launch, kernel: Kernel, rules: Rules, dtypes: DTypes, arch: int) -> Fit:
    """`name` is the instantiation's. Raises ValueError."""
    if fault := _fault_of_attributes(launch, kernel.needs, arch):
        raise ValueError(f"{name} {fault}")
    count = len(kernel.types) - sum(len(one.path) > 1 for one in launch.operands)
    parameters, parts = kernel.types[:count], iter(kernel.types[count:])
    _check_count(name, launch, parameters)
    offsets: dict[Path, int] = {}
    fields, writable, size = [], set(), 0
    for operand in launch.operands:
        path, step = operand.path, operand.path[-1]
        type = parameters[int(step)] if len(path) == 1 else next(parts)
        if not type.size:
            raise ValueError(
                f"{name} does not have {operand.place}; check its name. It must be public, and no"
                " bit-field, reference or static member"
            )
        if operand.kind in ("array", "cast"):
            fault = _fault_of_array(operand, type, rules, dtypes)
        else:
            fault = _fault(operand, type, kernel)
        if fault:
            raise ValueError(f"{operand.place} of {name} is {type}, {fault}")
        if len(path) == 1:  # The driver copies each parameter, so any alignment serves.
            offsets[path], size = size, size + -(-type.size // 8) * 8
        else:
            inner = type.offset if isinstance(step, str) else step * type.size
            offsets[path] = offsets[path[:-1]] + inner
        kind = "none" if type.is_pointer else type.element.kind or "none"
        fields.append(Field(kind, offsets[path], type.size, type.alignment, str(type)))
        if operand.array >= 0 and not type.points_to_const:
            writable.add(operand.array)
    _check_no_overlap(name, launch, fields)
    return Fit(tuple(fields), tuple(offsets[(i,)] for i in range(count)), size, writable)
