"""Torch's compile caches know an operator only by its name. A stamp in the graph tells the rest.

A stamp is a number for the declarations that a call depends on, a dash, and a hash of the backward
function. If that reaches anything whose meaning could differ in another process, the second part is
random, so that the cache of traced gradients is never used.
"""

import builtins
import dis
import functools
import hashlib
import inspect
import itertools
import math
import secrets
from collections.abc import Sequence
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import torch

from .._release import VERSION
from .._signature.wrappers import closure_of
from . import helpers
from .definition import Definition, definition_of

# An object, and the steps from there to a value: an attribute's name, or an item's key in a tuple.
Path = tuple[Any, ...]

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.memory_format)
_HANDLES = type(helpers.stamp), type(helpers.stamp.overloadpacket)
_BUILTINS = "abs all any bool enumerate float int isinstance len list max min range reversed round"
_BUILTINS += (
    " slice sorted sum tuple zip AssertionError NotImplementedError RuntimeError ValueError"
)
_FACTORIES = "Tensor arange empty empty_strided eye finfo full ones tensor zeros"


@functools.cache
def _known_functions() -> dict[int, str]:
    """Torch's caches go by its own release and by Python's, so these need only their names."""
    found = [getattr(builtins, name) for name in _BUILTINS.split()]
    found += [getattr(torch, name) for name in _FACTORIES.split()]
    found += filter(inspect.isbuiltin, vars(math).values())
    for owner, functions in torch.overrides.get_overridable_functions().items():
        found += functions if isinstance(owner, ModuleType) else ()
    return {id(one): f"{one.__module__}.{one.__name__}" for one in found}


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in _CONSTANTS


def _is_torchs(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).partition(".")[0] == "torch"


def _chains_in(code: CodeType) -> list[list[Any]]:
    """Each instruction that loads an outer name, and the steps that are then taken from that."""
    chains: list[list[Any]] = []
    chain: list[Any] = []
    for one, following in itertools.pairwise(dis.get_instructions(code)):
        if one.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            chains.append(chain := [one])
        elif one.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(one.argval)
        elif one.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and _takes_item(following):
            chain.append((one.argval,))
        elif not _takes_item(one):
            chain = []
    return chains


def _takes_item(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"


def follow(path: Path) -> Any:
    """Dynamo can trace it, and then guards on each step."""
    value = path[0]
    for step in path[1:]:
        value = value[step[0]] if isinstance(step, tuple) else getattr(value, step)
    return value


def _is_plain_step(value: object, step: Any) -> bool:
    """Whether it can be taken without running the user's code."""
    if isinstance(step, tuple):
        return type(value) in (dict, list, tuple)
    if isinstance(value, ModuleType):
        return True
    found = inspect.getattr_static(value, step, property())
    return isinstance(found, FunctionType | MemberDescriptorType) or not hasattr(found, "__get__")


class _Reach:
    """Describes a function by its code, and by all that it reaches by name."""

    def __init__(self) -> None:
        self.is_complete = True  # Until something is not on the short list.
        self.definitions: set[Definition] = set()
        self.paths: list[Path] = []  # To each constant and function, which may yet be replaced.
        self._seen: list[FunctionType] = []

    def describe(self, path: Path, steps: Sequence[Any] = ()) -> object:
        """What is at the end of the path, or as many steps further as can be told."""
        try:
            value = follow(path)
        except (AttributeError, LookupError, ValueError):  # The function may never come to it.
            return self._give_up()
        if isinstance(value, _HANDLES):
            return self._operator("::".join(str(value).split(".")[:2])), str(value)
        if isinstance(value, torch.library.CustomOpDef):  # type: ignore[attr-defined]
            return str(value)
        if id(value) in _known_functions():
            return _known_functions()[id(value)]
        if steps and not _is_constant(value):
            self.is_complete &= isinstance(value, ModuleType)
            if not _is_plain_step(value, steps[0]):
                return self._give_up()
            return self.describe((*path, steps[0]), steps[1:])
        if _is_constant(value):
            self.paths.append(path)
            return value
        if not isinstance(value, FunctionType) or _is_torchs(value):
            for inner in "__wrapped__", "__func__", "func":  # Only for its constants' guards.
                if _is_plain_step(value, inner):
                    self.describe((*path, inner))
            return self._give_up()
        self.paths.append(path)
        if definition := closure_of(value).get("definition"):
            return self._operator(definition.name), value.__defaults__, value.__kwdefaults__
        return self._function(value, path)

    def _give_up(self) -> object:
        self.is_complete = False
        return None

    def _operator(self, name: str) -> str:
        if definition := definition_of(name):
            self.definitions.add(definition)
        return name

    def _function(self, function: FunctionType, path: Path) -> object:
        if function in self._seen:
            return self._seen.index(function)
        self._seen.append(function)
        self.is_complete &= not vars(function)
        count = len(function.__defaults__ or ())
        defaults: list[Path] = [("__defaults__", (k,)) for k in range(count)]
        defaults += [("__kwdefaults__", (name,)) for name in function.__kwdefaults__ or ()]
        described = [self.describe((*path, *steps)) for steps in defaults]
        return described, self._code(function.__code__, function, path)

    def _code(self, code: CodeType, function: FunctionType, path: Path) -> object:
        steps, cells = list(dis.get_instructions(code)), function.__code__.co_freevars
        self.is_complete &= all(one.opname not in ("IMPORT_NAME", "LOAD_NAME") for one in steps)
        stored = [one.argval for one in steps if one.opname in ("STORE_GLOBAL", "STORE_DEREF")]
        found: list[object] = []
        for load, *rest in _chains_in(code):
            name = load.argval
            if load.opname == "LOAD_GLOBAL":
                scope = function.__globals__ if name in function.__globals__ else vars(builtins)
                start: Path = scope, (name,)
            elif name in cells:
                start = *path, "__closure__", (cells.index(name),), "cell_contents"
            else:
                continue  # One of the function's own variables.
            # A counter is no constant, and must not make each step compile again.
            found.append(self._give_up() if name in stored else self.describe(start, rest))
        for one in code.co_consts:
            if isinstance(one, CodeType):
                found.append(self._code(one, function, path))
            else:
                found.append(sorted(map(repr, one)) if isinstance(one, frozenset) else one)
        heading = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_varnames
        return code.co_code, code.co_exceptiontable, code.co_names, heading, found


def _declaration(definition: Definition) -> object:
    bodies = [(one.body.devices, one.body.declared.signature) for one in definition.versions]
    return definition.name, definition.main.schema, definition.tags, bodies


def _hash(described: object) -> str:
    return hashlib.sha256(repr((VERSION, described)).encode()).hexdigest()


def stamp_of(definition: Definition, with_gradient: bool) -> str:
    """Also leaves on the formula the paths that Dynamo must guard on."""
    reach, gradient, formula = _Reach(), "", definition.formula
    if with_gradient and formula is not None:
        described = reach.describe((formula.function,)), torch.get_default_dtype()
        formula.paths = [path for path in reach.paths if len(path) > 1]
        gradient = _hash(described)[:32] if reach.is_complete else secrets.token_hex(16)
    elif with_gradient:  # It is from torch.library, so we cannot see it.
        gradient = secrets.token_hex(16)
    for one in reach.definitions:
        one.dependents.add(definition)
    used = sorted(reach.definitions, key=lambda one: one.name)
    declarations = [_declaration(one) for one in (definition, *used)]
    return f"{int(_hash(declarations)[:15], 16)}-{gradient}"
