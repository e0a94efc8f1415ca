"""Signature.op: a decorated function as a torch operator."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from types import FunctionType, GenericAlias
from typing import Any

import torch

from .._names import require
from . import decorator
from .fake import fake_outputs
from .rules import Rules
from .signature import Signature
from .spec import Spec

require("operators")
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)


def check_name(name: object) -> None:
    parts = name.split("::") if isinstance(name, str) else []
    if len(parts) != 2 or not all(part.isidentifier() and part.isascii() for part in parts):
        raise ValueError(f"an operator's name has the form 'mylib::rmsnorm', got {name!r}")


def _in_schema(written: Parameter, spec: Spec | None) -> Parameter:
    """Torch wants tensors by position, and has no positional-only parameters."""
    if written.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise ValueError(f"an operator cannot take {written}; name each parameter")
    if spec:
        written = written.replace(annotation=torch.Tensor | None if spec.optional else torch.Tensor)
    elif written.annotation is Parameter.empty:
        name = written.name
        raise ValueError(f"an operator needs a type for {name}; annotate it, as in '{name}: float'")
    if spec or written.kind is Parameter.POSITIONAL_ONLY:
        written = written.replace(kind=Parameter.POSITIONAL_OR_KEYWORD)
    return written.replace(default=Parameter.empty) if spec and spec.allocate else written


def _with_its_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo limits the recompilations of each code object, so operators must not share one."""
    function.__code__ = function.__code__.replace()
    return function


def _uncompiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would compile the body when code that it gave up on calls the operator.

    Disabling it up front would import Dynamo, and slow every call.
    """

    @_with_its_own_code
    def run(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return torch.compiler.disable(kernel)(*args, **kwargs)
        return kernel(*args, **kwargs) if kwargs else kernel(*args)

    return run


class _Overload:
    """The kernel as an operator that either allocates its outputs or is given them all."""

    def __init__(self, kernel: Callable[..., Any], rules: Rules, allocates: bool) -> None:
        self.kernel, self.rules = kernel, rules
        specs = {argument.name: argument.spec for argument in rules.arguments}
        outputs = [name for name, spec in specs.items() if spec.allocate]
        self.results = outputs if allocates else []
        self.mutated = [name for name in specs if specs[name].writes and name not in self.results]
        self.positional = [p.name for p in rules.parameters if p.by_position]
        self.all = inspect.signature(kernel).parameters
        if "stream" in self.all and self.all["stream"].default is not None:
            raise ValueError("an operator runs on torch's current stream; write stream=None")
        kept = [p for name, p in self.all.items() if name not in (*self.results, "stream")]
        self.parameters = sorted(
            (_in_schema(p, specs.get(p.name)) for p in kept),
            key=lambda p: (p.kind, p.default is not Parameter.empty),
        )
        self.names = [p.name for p in self.parameters if p.kind is not Parameter.KEYWORD_ONLY]
        self.returns_outputs_too = bool(outputs) and not allocates
        self.schema = self._infer_schema()

    def _infer_schema(self) -> str:
        returned: object = torch.Tensor if self.results else None
        if len(self.results) > 1:
            returned = GenericAlias(tuple, (torch.Tensor,) * len(self.results))
        # Annotations that are strings are looked up in the function's globals.
        prototype = FunctionType((lambda: None).__code__, self.kernel.__globals__)
        vars(prototype)["__signature__"] = inspect.Signature(
            self.parameters, return_annotation=returned
        )
        return torch.library.infer_schema(prototype, mutates_args=self.mutated)

    def implementation(self) -> Callable[..., Any]:
        if self.names == self.positional[: len(self.names)] and not self.returns_outputs_too:
            return self.kernel
        leading = [p for p in self.all.values() if p.kind is p.POSITIONAL_ONLY]

        def rearranged(*args: Any, **kwargs: Any) -> Any:
            kwargs.update(zip(self.names, args, strict=False))
            first = [
                kwargs.pop(p.name, None if p.default is p.empty else p.default) for p in leading
            ]
            result = self.kernel(*first, **kwargs)
            return result if self.results else None

        return rearranged

    def fake(self, *args: Any, **kwargs: Any) -> Any:
        if not self.results:
            return None
        outputs = fake_outputs(self.rules, dict(zip(self.names, args, strict=False)) | kwargs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class _Operator:
    """A definition, which lasts: torch's handles to one that is withdrawn are left dangling."""

    def __init__(self, name: str, overload: _Overload) -> None:
        self.namespace, _, self.name = name.partition("::")
        self.overload = overload
        self.definition = torch.library.Library(self.namespace, "FRAGMENT")
        self.definition.define(self.name + overload.schema, tags=_TAGS)
        torch.library.register_fake(name, self._fake, lib=self.definition)

    def _fake(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.overload.fake(*args, **kwargs)

    def implement(self, overload: _Overload) -> Callable[..., Any]:
        self.overload = overload
        # Dropping the former library withdraws its kernel, as when a notebook's cell runs again.
        self.kernels = torch.library.Library(self.namespace, "FRAGMENT")
        kernel = _uncompiled(overload.implementation())
        self.kernels.impl(self.name, kernel, "CompositeExplicitAutograd")
        handle: Callable[..., Any] = getattr(getattr(torch.ops, self.namespace), self.name).default
        return handle


_operators: dict[str, _Operator] = {}


def _define(overloads: dict[str, _Overload]) -> list[Callable[..., Any]]:
    for name, overload in overloads.items():
        if name not in _operators:
            _operators[name] = _Operator(name, overload)
        elif (schema := _operators[name].overload.schema) != overload.schema:
            raise ValueError(
                f"{name} is already an operator with the schema {schema}, which cannot change to"
                f" {overload.schema}; choose another name, or restart Python"
            )
    return [_operators[name].implement(overload) for name, overload in overloads.items()]


def _caller(
    overload: _Overload, allocating: Callable[..., Any], given: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Picks the operator for a call. It is plain enough for torch.compile to inline."""
    positional, outputs = overload.positional, overload.results
    same = [ours == theirs for ours, theirs in zip(positional, overload.names, strict=False)]
    direct = [*same, False].index(False)

    @_with_its_own_code
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= direct and not kwargs:
            return allocating(*args)
        named = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or any(name in kwargs for name in named):
            raise TypeError(f"the call has too many arguments; it takes {', '.join(overload.all)}")
        named.update(kwargs)
        if named.pop("stream", None) is not None:
            raise ValueError("an operator runs on torch's current stream; use torch.cuda.stream()")
        passed = [named.pop(name, None) for name in outputs]
        if given is None or all(output is None for output in passed):
            return allocating(**named)
        if any(output is None for output in passed):
            raise TypeError(f"pass all of the outputs, {', '.join(outputs)}, or none")
        given(**named, **dict(zip(outputs, passed, strict=True)))
        return passed[0] if len(passed) == 1 else tuple(passed)

    return call


def register(signature: Signature, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    declared = decorator.declare(signature, function)
    kernel, rules = decorator.decorate(declared, function), declared.rules
    if inspect.signature(kernel).return_annotation not in (Parameter.empty, None, "None"):
        raise ValueError("an operator returns its outputs, so its function must return None")
    allocating = _Overload(kernel, rules, allocates=True)
    if not allocating.results and not allocating.mutated:
        raise ValueError(
            f"{name} has no effect that torch can see, so torch.compile would drop it; give an"
            " argument writes=True or allocate=True"
        )
    overloads = {name: allocating}
    if allocating.results:
        overloads[f"{name}_into"] = _Overload(kernel, rules, allocates=False)
    call = _caller(allocating, *_define(overloads))
    functools.update_wrapper(call, function)
    vars(call)["__signature__"] = inspect.signature(kernel)
    return call
