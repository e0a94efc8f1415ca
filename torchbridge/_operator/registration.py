"""Registers a declared function. A registration is whole or absent."""

import functools
import gc
import inspect
import keyword
import reprlib
import sys
import threading
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

import torch

from .. import _native
from .._names import require
from .._signature import decorator
from .._signature.rules import Rules
from .._signature.signature import Signature
from .._warn import warn
from . import calls
from .definition import Definition, Version, definitions, owner_of
from .overloads import Overload, outputs_of, overloads_of

_LAYOUT_TAGS = "flexible_layout", "needs_contiguous_strides", "needs_fixed_stride_order"
_lock = threading.RLock()


class Route(NamedTuple):
    """For csrc/operator/short_way.cpp."""

    operator: _native.Operator
    handle: Callable[..., Any]  # What torch.ops calls, which spares a frame of Python.
    is_boxed: bool
    positions: tuple[str, ...]
    omitted: tuple[str, ...]
    returned: tuple[str, ...]


def check_name(name: object) -> None:
    parts = name.split("::") if isinstance(name, str) else []
    if len(parts) != 2 or not all(part.isidentifier() and part.isascii() for part in parts):
        raise ValueError(f"an operator's name has the form 'mylib::rmsnorm', got {name!r}")
    operators = getattr(torch.ops, parts[0])
    if not isinstance(operators, ModuleType) or not callable(vars(operators).get(parts[1], len)):
        raise ValueError(f"torch.ops has a use of its own for {name!r}; choose another name")
    if any(map(keyword.iskeyword, parts)) or parts[1] == "self":
        warn(f"{name!r} cannot be written in the code that torch generates; choose another name")


def parse_tags(tags: Any) -> frozenset[Any]:
    is_several = isinstance(tags, Iterable) and not isinstance(tags, str)
    given = list(tags) if is_several else [] if tags is None else [tags]
    found = [getattr(torch.Tag, tag, tag) if isinstance(tag, str) else tag for tag in given]
    for tag in found:
        if not isinstance(tag, torch.Tag):
            raise ValueError(
                f"{reprlib.repr(tag)} is not a tag; pass a torch.Tag, such as"
                " torch.Tag.nondeterministic_seeded, or its name"
            )
    return frozenset(found)


def _with_our_tags(tags: frozenset[Any]) -> tuple[Any, ...]:
    tags |= {torch.Tag.pt2_compliant_tag}
    if not any(tag.name in _LAYOUT_TAGS for tag in tags):
        tags |= {torch.Tag.needs_exact_strides}
    return tuple(sorted(tags, key=lambda tag: tag.name))


def _devices_of(rules: Rules) -> tuple[str, ...] | None:
    """The types that its calls can have, which is that of the first tensor not on the CPU."""
    inputs = [one for one in rules.arguments if not one.spec.allocate]
    named = [one for one in rules.arguments if one.device_type not in ("", "cpu")]
    if all(one.device_type == "cpu" for one in inputs) and (inputs or named):
        return "cpu", *(one.device_type for one in named)  # An output may be passed, or not.
    # An output on a numbered device says nothing of the inputs.
    named = [one for one in named if one in inputs or one.device_index is None]
    found = next(one.device_type for one in named or inputs or rules.arguments)
    return (found,) if found else None


def _check(name: str, main: Overload) -> None:
    outputs = outputs_of(main.rules)
    returns = inspect.signature(main.function).return_annotation
    if all(one.counted_by is None for one in outputs) and returns not in (
        inspect.Parameter.empty,
        None,
        "None",
    ):
        raise ValueError("an operator returns its outputs, so its function must return None")
    if not outputs and not main.mutated:
        raise ValueError(
            f"{name} has no effect that torch can see, so torch.compile would drop it; give an"
            " argument writes=True or allocate=True"
        )
    for tensor in main.tensors:
        if tensor not in main.arrays:
            form = "[Spec(...)]" if main.types[tensor].is_list else "Spec(...)"
            warn(
                f"{name} takes {tensor} unchecked, and compiled code would miss a write to it;"
                f" declare it in the signature, as {tensor}={form}"
            )


def _check_against_others(name: str, version: Version, tags: frozenset[Any]) -> None:
    for suffix in version.overloads:
        other, _ = owner_of(name + suffix) or (None, "")
        if other and other.name != name:
            raise ValueError(
                f"{name} and {other.name} would both define {name}{suffix}; choose another name"
            )
    if (old := definitions.get(name)) is None:
        return
    for suffix in sorted(old.schemas.keys() | version.overloads.keys()):
        schema = version.overloads[suffix].schema if suffix in version.overloads else None
        if old.schemas.get(suffix) != schema:
            raise ValueError(
                f"{name}{suffix} is already an operator with the schema {old.schemas.get(suffix)},"
                f" which cannot change to {schema}; choose another name, or restart Python"
            )
    if tags and _with_our_tags(tags) != old.tags:
        raise ValueError(
            f"{name} is already an operator with other tags, which cannot change; choose another"
            " name, or restart Python"
        )


def _define(name: str, version: Version, tags: frozenset[Any]) -> None:
    definition = Definition(name, version.overloads, _with_our_tags(tags))
    definition.add(version)
    definitions[name] = definition


def _install(name: str, version: Version, tags: frozenset[Any]) -> Definition:
    _check_against_others(name, version, tags)
    if name in definitions:
        definitions[name].add(version)
        return definitions[name]
    try:
        _define(name, version, tags)
    except BaseException as error:
        # The traceback would keep what was defined so far, and with it the name.
        cause: BaseException | None = error
        while cause:
            cause = cause.with_traceback(None).__context__
        gc.collect()
        raise
    return definitions[name]


def _short_way(definition: Definition, overloads: dict[str, Overload]) -> _native.ShortWay:
    main = overloads[""]
    return _native.ShortWay(
        *(
            Route(
                definition.natives[suffix],
                getattr(definition.handles[suffix], "op", definition.handles[suffix]),
                # torch_call_dispatcher reads several results with their types in reverse order.
                is_boxed=suffix in definition.boxed and len(set(overloads[suffix].returns)) < 2,
                positions=tuple(main.positional),
                omitted=overloads[suffix].omitted,
                returned=tuple(map(sys.intern, main.results)) if suffix else (),
            )
            for suffix in ("", "_into")
            if suffix in overloads
        )
    )


def register(
    signature: Signature,
    name: str,
    tensors: bool,
    tags: frozenset[Any],
    function: Callable[..., Any],
    *,
    kernels: object = None,
    devices: tuple[str, ...] | None = None,
) -> Callable[..., Any]:
    """Where there are an extension's `kernels`, `function` only shows how it is called."""
    declared = decorator.declare(signature, function, tensors, by_hand=True)
    overloads = overloads_of(declared, function)
    main = overloads[""]
    _check(name, main)
    version = Version(
        devices or _devices_of(declared.rules), overloads, function if kernels is None else kernels
    )
    with _lock:
        definition = _install(name, version, tags)
    way = _short_way(definition, overloads)

    def backward(formula: Callable[..., Any]) -> Callable[..., Any]:
        """Declares the gradient: a function whose parameters name what it needs."""
        require("an operator's gradient")
        from .formulas import Formula, autograd_kernel

        with _lock:
            definition.set_formula(Formula(name, main, way, formula), autograd_kernel(definition))
        return formula

    call = functools.update_wrapper(calls.function_for(definition, way), function)
    written = inspect.signature(function).replace(parameters=list(main.all.values()))
    vars(call).update(__signature__=written, backward=backward)
    return call
