"""Registers a declared function. A registration is whole or absent."""

import gc
import inspect
import keyword
import os
import reprlib
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch

from .._names import release_number
from .._signature import decorator
from .._signature.rules import Rules
from .._signature.signature import Signature
from .._warn import user_frame, warn
from . import autograd_kernel, calls, other_kernels, randomness
from .definition import Definition, Version, definition_of, definitions, lock
from .formulas import Formula
from .overloads import Overload, is_unsafe_in_cuda_graph, outputs_of
from .records import body_record
from .schemas import overloads_of
from .writes import WritingFormula

_LAYOUT_TAGS = "flexible_layout", "needs_contiguous_strides", "needs_fixed_stride_order"
# Until then, torch.ops keeps a freed operator, and fails wherever it goes through all of them.
_TORCH_FREES_NAMES = release_number() >= (2, 14)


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


def _with_our_tags(tags: frozenset[Any], main: Overload) -> tuple[Any, ...]:
    tags |= {torch.Tag.pt2_compliant_tag}
    if is_unsafe_in_cuda_graph(main.rules):
        tags |= {torch.Tag.cudagraph_unsafe}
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


def _check(name: str, main: Overload, function: Callable[..., Any]) -> None:
    outputs, heading = outputs_of(main.rules), inspect.signature(function)
    if "stream" in heading.parameters and heading.parameters["stream"].default is not None:
        raise ValueError("an operator runs on torch's current stream; write stream=None")
    returns_nothing = heading.return_annotation in (heading.empty, None, "None")
    if not returns_nothing and all(one.counted_by is None for one in outputs):
        raise ValueError("an operator returns its outputs, so its function must return None")
    if not outputs and not main.mutated:
        raise ValueError(
            f"{name} has no effect that torch can see, so torch.compile would drop it; give an"
            " argument writes=True or allocate=True"
        )
    for tensor in main.tensors:
        if not any(one.name == tensor for one in main.rules.arguments):
            form = "[Spec(...)]" if main.types[tensor].is_list else "Spec(...)"
            raise ValueError(
                f"{name} would take {tensor} unchecked, and compiled code would miss a write to it;"
                f" declare it in the signature, as {tensor}={form}"
            )


def _python_owner() -> str:
    """A script is its file, whatever name it runs under. A notebook's cells have only a name."""
    frame, _ = user_frame()
    scope = frame.f_globals if frame else {}
    return os.path.realpath(path) if (path := scope.get("__file__")) else str(scope.get("__name__"))


def _check_name_is_free(name: str, version: Version, overloads: dict[str, Overload]) -> None:
    for suffix in overloads:
        if (other := definition_of(name + suffix)) and other.name != name:
            raise ValueError(
                f"{name} and {other.name} would both define {name}{suffix}; choose another name"
            )
    for old in definitions[name].versions if name in definitions else ():
        if old.owner != version.owner and old.overlaps(version):
            raise ValueError(
                f"{name} is already an operator of {old.owner}, so {version.owner} cannot register"
                " it for the same device; choose another name"
            )


def _difference(
    old: Definition, overloads: dict[str, Overload], tags: frozenset[Any]
) -> str | None:
    for suffix in sorted(old.overloads.keys() | overloads.keys()):
        before, after = (
            one[suffix].schema if suffix in one else None for one in (old.overloads, overloads)
        )
        if before != after:
            return (
                f"{old.name}{suffix} is already an operator with the schema {before}, which cannot"
                f" change to {after}"
            )
    if old.main.results != overloads[""].results:
        return (
            f"{old.name} is already an operator whose outputs have other names, which cannot change"
        )
    if tags and _with_our_tags(tags, old.first) != old.tags:
        return f"{old.name} is already an operator with other tags, which cannot change"
    return None


def _define(
    name: str, version: Version, overloads: dict[str, Overload], tags: frozenset[Any]
) -> None:
    definition = Definition(name, overloads, _with_our_tags(tags, overloads[""]))
    handled = sys.exception()
    try:
        definition.add(version, overloads)
        for suffix in overloads:
            kernel = definition.define(suffix)
            autograd_kernel.install(definition, suffix, kernel)
            if kernel and randomness.is_random(definition):
                randomness.guard_vmap(definition, suffix)
        definitions[name] = definition
    except BaseException as error:
        definitions.pop(name, None)
        definition.withdraw()
        # The traceback would keep torch's libraries alive, and with them the name.
        cause: BaseException | None = error
        while cause is not None and cause is not handled:
            cause = cause.with_traceback(None).__context__
        gc.collect()
        raise


def _install(
    name: str, version: Version, overloads: dict[str, Overload], tags: frozenset[Any]
) -> Definition:
    _check_name_is_free(name, version, overloads)
    is_redefinition = False
    if old := definitions.get(name):
        is_redefinition = any(one.left_by(version) != one for one in old.versions)
        is_whole = not any(one.left_by(version) for one in old.versions)
        can_change = is_whole and _TORCH_FREES_NAMES
        difference = _difference(old, overloads, tags)
        if difference and not can_change:
            remedy = "restart Python" if is_whole else "give each device the same"
            raise ValueError(f"{difference}; choose another name, or {remedy}")
        if difference or (can_change and _with_our_tags(tags, overloads[""]) != old.tags):
            old.withdraw()
        else:
            old.add(version, overloads)
    if name not in definitions:
        _define(name, version, overloads, tags)
    definition, main = definitions[name], overloads[""]
    if is_redefinition:
        autograd_kernel.drop_other_gradient(definition)
    handle = definition.handles[""]
    definition.plain_handle = handle if main.takes_all_by_position and not main.mutated else None
    return definition


def _declare_gradient(definition: Definition, function: Callable[..., Any]) -> Callable[..., Any]:
    with lock:
        definition.require_handles()
        replaces = other_kernels.ask_dispatcher(definition, "", "Autograd")
        kind = WritingFormula if definition.main.mutated else Formula
        formula = kind(definition, function, replaces)
        definition.revise()
        definition.formula = formula
    return function


def register(
    signature: Signature,
    name: str,
    tensors: bool,
    tags: frozenset[Any],
    function: Callable[..., Any],
    *,
    kernels: object = None,
    devices: tuple[str, ...] | None = None,
    owner: str | None = None,
) -> Callable[..., Any]:
    """Where there are an extension's `kernels`, `function` only shows how it is called."""
    declared = decorator.declare(signature, function, tensors, by_hand=True)
    overloads = overloads_of(declared.rules, function)
    main = overloads[""]
    _check(name, main, function)
    body = body_record(main, declared, kernels or function, devices or _devices_of(declared.rules))
    version = Version(body, function, owner or _python_owner())
    with lock:
        definition = _install(name, version, overloads, tags)

    def backward(formula: Callable[..., Any]) -> Callable[..., Any]:
        """Declares the gradient: a function whose parameters name what it needs."""
        return _declare_gradient(definition, formula)

    call = calls.function_for(definition, main, function)
    vars(call)["backward"] = backward
    return call
