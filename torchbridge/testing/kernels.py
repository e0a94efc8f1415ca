"""A function's declaration, and its kernel in a form that takes all of its memory from us."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType, SimpleNamespace
from typing import Any

import torch

from .. import _native
from .._operator import calls
from .._operator.definition import Definition, definitions
from .._operator.overloads import ArgumentType
from .._operator.records import Body
from .._signature import wrappers
from .._signature.decorator import Declared, decorate
from .._signature.signature import Signature, with_changed_specs
from .._signature.spec import Spec

Named = dict[str, Any]  # A call's arguments, by the names of the function's parameters.


def _without_fill(_: str, spec: Spec) -> Named:
    return {"fill": None, "restrict": spec.restrict or spec.fill is not None}


def _all_passed(*_: object) -> Named:
    """The kernel then gets just the memory that is passed: no copy, and no new scratch memory."""
    return {"copy": False, "scratch": False}


def bind(signature: Signature, named: Named) -> _native.BoundArguments:
    passed = [p.name for p in signature._rules.parameters if p.kind != "scratch"]
    return signature.bind(**{name: named.get(name) for name in passed})


def call_with(function: Callable[..., Any], heading: inspect.Signature, named: Named) -> Any:
    bound = heading.bind_partial()
    bound.arguments.update({name: named[name] for name in heading.parameters if name in named})
    return function(*bound.args, **bound.kwargs)


class Kernel:
    """A declaration with its body. An operator may have one for each type of device."""

    def __init__(
        self,
        declared: Declared,
        body: Any,
        operator: str = "",
        devices: Sequence[str] | None = None,
    ) -> None:
        self.declared, self.rules, self.devices = declared, declared.rules, devices
        # Neither of these two writes anything, so that they only say what fits.
        self.as_declared = with_changed_specs(declared.signature, _without_fill)
        self.without_copies = with_changed_specs(self.as_declared, _all_passed)
        parameters = tuple(
            p._replace(kind="output", is_hidden=False) if p.kind == "scratch" else p
            for p in self.rules.parameters
        )
        signature = with_changed_specs(declared.signature, _all_passed)
        exposed = Declared(signature, parameters, self.rules.gives_tensors)
        self.run: Callable[[Named], Any]
        if operator:
            self.run = functools.partial(self._run_operator, _unregistered(operator, exposed, body))
        else:
            function = decorate(exposed, body)
            self.run = functools.partial(call_with, function, inspect.signature(function))

    def _run_operator(self, operator: _native.OperatorBase, named: Named) -> Any:
        return operator.run(*[named.get(p.name) for p in self.rules.parameters])


def _unregistered(name: str, declared: Declared, body: Any) -> _native.OperatorBase:
    count = len(declared.rules.parameters)
    types = (ArgumentType("", False, False, False),) * count
    made = _native.OperatorBase(SimpleNamespace(name=name, types=types, inputs=count, writes=False))
    made.set_bodies((Body(declared, body, None, tuple(range(count))),))
    return made


class Subject:
    """The function that check() was given."""

    def __init__(self, function: Any) -> None:
        self.bound_to = (function.__self__,) if isinstance(function, MethodType) else ()
        self.function = function = function.__func__ if self.bound_to else function
        found = wrappers.closure_of(function)
        by_torch_ops = definitions.get(str(function).removesuffix(".default").replace(".", "::"))
        self.definition: Definition | None = found.get("definition") or by_torch_ops
        if self.definition:
            self._read_operator(self.definition, by_torch_ops is not None)
        elif found:
            self.name = function.__qualname__
            self.kernels, self.tags = [Kernel(found["declared"], found["function"])], set[str]()
        else:
            raise ValueError(
                f"check() needs a function that a Signature has decorated, got {function!r:.100};"
                " if that is a wrapper, pass the function inside it"
            )
        self._own_heading = self.heading = inspect.signature(self.function)
        if by_torch_ops:  # Its examples are in the order of the schema.
            self.heading = inspect.Signature(by_torch_ops.main.parameters)
        self.is_random = torch.Tag.nondeterministic_seeded.name in self.tags

    def _read_operator(self, definition: Definition, lacks_function: bool) -> None:
        definition.require_handles()
        main, bodies = definition.main, [one.body for one in definition.versions]
        self.name, self.tags = definition.name, {tag.name for tag in definition.tags}
        self.kernels = [Kernel(b.declared, b.function, self.name, b.devices) for b in bodies]
        if lacks_function:
            self.function = calls.function_for(definition, main, definition.versions[0].function)

    def read(self, args: Sequence[Any], kwargs: Named) -> Named:
        """With the defaults. Raises TypeError as a call would."""
        bound = self.heading.bind_partial(*self.bound_to, *args, **kwargs)
        bound.apply_defaults()
        outputs = {p.name for p in self.kernels[0].rules.parameters if p.kind == "output"}
        if missing := [n for n in self.heading.parameters if n not in {*bound.arguments, *outputs}]:
            raise TypeError(f"it lacks the argument {missing[0]}")
        return dict.fromkeys(outputs) | bound.arguments

    def call(self, named: Named, function: Any = None) -> Any:
        """As a user would. `function` stands in for the subject's own."""
        return call_with(function or self.function, self._own_heading, named)

    def kernel_for(self, named: Named) -> Kernel:
        if self.definition is None:
            return self.kernels[0]
        main = self.definition.main
        declared = self.definition.declared_for(*map(named.get, main.order + main.results))
        return next(one for one in self.kernels if one.declared is declared)
