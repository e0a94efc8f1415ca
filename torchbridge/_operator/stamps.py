"""Torch's compile caches know an operator only by its name. A stamp in the graph tells the rest.

A stamp is a number for the declarations that a call depends on, a dash, and a hash of the backward
function. It is the same in every process. Where the gradient depends on something that cannot be
hashed, the second part is random, so that the cache of traced gradients is never used.
"""

import contextlib
import dis
import functools
import hashlib
import secrets
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from .._release import VERSION
from . import helpers
from .definition import Definition, definition_of

_MOST_OBJECTS = 20_000
# By these, code reaches what it does not name.
_INDIRECT = {"eval", "exec", "globals", "vars", "open", "environ", "getenv", "import_module"}
_WRAPPERS = MethodType, staticmethod, classmethod, type(functools.cache(len))


def _is_library(module: object) -> bool:
    """Torch's caches go by its own release and by Python's, and the stamp has ours."""
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("torch", "numpy", "torchbridge")
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(sys.base_prefix)


class _Reach:
    """Describes a function by its code, and by all that it reaches by name."""

    def __init__(self) -> None:
        self.definitions: set[Definition] = set()
        self.is_complete = True
        self._seen: dict[int, tuple[int, object]] = {}  # It holds each, so that no id comes twice.
        self._names: set[str] = set()
        self._modules: list[ModuleType] = []

    def describe_all(self, function: object) -> object:
        found, done = [self._describe(function)], set()
        # A module can be handed to any of the functions, so each of their names counts for it.
        while new := [pair for pair in self._attributes() if pair not in done]:
            done.update(new)
            found += [(name, self._describe(vars(module)[name])) for module, name in new]
        for namespace in self._names & vars(torch.ops).keys():
            for name in self._names:
                self._note_operator(f"{namespace}::{name}")
        if self._names & (_INDIRECT | {"getattr"} if self._modules else _INDIRECT):
            self.is_complete = False
        return found

    def _attributes(self) -> Iterator[tuple[ModuleType, str]]:
        for module in self._modules:
            names = (self._names | {"__getattr__"}) & vars(module).keys()
            yield from ((module, name) for name in sorted(names))

    def _note_operator(self, name: str) -> str:
        if definition := definition_of(name):
            self.definitions.add(definition)
        return name

    def _describe(self, value: Any) -> object:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return value
        if type(value) is tuple:
            return [self._describe(item) for item in value]
        if id(value) in self._seen:
            return {"seen": self._seen[id(value)][0]}
        self._seen[id(value)] = len(self._seen), value
        if not isinstance(value, torch.Tensor | np.ndarray) and len(self._seen) < _MOST_OBJECTS:
            with contextlib.suppress(Exception):  # What cannot be taken apart may raise anything.
                return type(value).__name__, self._parts_of(value)
        self.is_complete = False
        return None

    def _parts_of(self, value: Any) -> object:
        if type(value) in (set, frozenset):
            return sorted(repr(self._describe(item)) for item in value)
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            self._modules += [value] * (not _is_library(value.__name__))
            return value.__name__
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, type(helpers.stamp) | type(helpers.stamp.overloadpacket)):
            return self._note_operator("::".join(str(value).split(".")[:2])), str(value)
        if isinstance(value, torch.library.CustomOpDef):  # type: ignore[attr-defined]
            return str(value)
        if isinstance(value, property):
            return self._describe(value.fget)
        if isinstance(value, _WRAPPERS):
            inner = getattr(value, "__func__", None) or value.__wrapped__  # type: ignore[union-attr]
            return self._describe((inner, getattr(value, "__self__", None)))
        parts = value.__reduce_ex__(4)  # As pickle would take it apart, which may leave some out.
        parts = [tuple(one) if isinstance(one, Iterator) else one for one in parts]
        return self._describe((*parts, type(value), getattr(value, "__dict__", None)))

    def _code(self, code: CodeType) -> object:
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME" and not _is_library(step.argval):
                self.is_complete = False
        self._names.update(code.co_names)
        counts = code.co_argcount, code.co_kwonlyargcount
        return code.co_code, code.co_names, code.co_varnames, counts, self._describe(code.co_consts)

    def _function(self, function: FunctionType) -> object:
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        defaults = function.__defaults__, function.__kwdefaults__
        if operators := [one.name for one in cells if isinstance(one, Definition)]:
            return list(map(self._note_operator, operators)), self._describe(defaults)
        if _is_library(function.__globals__.get("__name__")):
            return function.__module__, function.__code__.co_qualname, self._describe(cells)
        code, scope = self._describe(function.__code__), function.__globals__
        used = tuple(scope[name] for name in sorted(_names_in(function.__code__) & scope.keys()))
        return code, self._describe((defaults, cells, used, vars(function)))

    def _class(self, kind: type) -> object:
        if _is_library(kind.__module__):
            return kind.__module__, kind.__qualname__
        # Of its special members, only the methods say anything.
        members = [
            (name, member)
            for name, member in vars(kind).items()
            if not name.startswith(("__", "_abc"))
            or callable(member)
            or type(member) is classmethod
        ]
        return self._describe((kind.__bases__, tuple(members)))


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*inner)


def _declaration(definition: Definition) -> object:
    bodies = [(one.body.devices, one.body.declared.signature) for one in definition.versions]
    return definition.name, definition.main.schema, definition.tags, bodies


def _hash(described: object) -> str:
    return hashlib.sha256(repr((VERSION, described)).encode()).hexdigest()


def stamp_of(definition: Definition, with_gradient: bool) -> str:
    reach, gradient = _Reach(), ""
    if with_gradient:
        # Without a formula, any gradient is torch.library's, which we cannot see.
        described = definition.formula and reach.describe_all(definition.formula.function)
        gradient = (
            _hash(described)[:32] if described and reach.is_complete else secrets.token_hex(16)
        )
    for one in reach.definitions:
        one.dependents.add(definition)
    declarations = map(
        _declaration, [definition, *sorted(reach.definitions, key=lambda one: one.name)]
    )
    return f"{int(_hash(list(declarations))[:15], 16)}-{gradient}"
