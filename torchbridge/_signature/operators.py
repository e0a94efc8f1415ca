"""Signature.op: a decorated function as a torch operator."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from .._names import require
from . import decorator
from .overloads import ListsAlone, Overload, outputs_of
from .parameters import clean
from .signature import Signature

require("operators")
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
is_compiling = torch.compiler.is_compiling
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)


def check_name(name: object) -> None:
    parts = name.split("::") if isinstance(name, str) else []
    if len(parts) != 2 or not all(part.isidentifier() and part.isascii() for part in parts):
        raise ValueError(f"an operator's name has the form 'mylib::rmsnorm', got {name!r}")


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


class _Operator:
    """A definition, which lasts: torch's handles to one that is withdrawn are left dangling."""

    def __init__(self, name: str, overload: Overload) -> None:
        self.namespace, _, self.name = name.partition("::")
        self.overload = overload
        self.definition = torch.library.Library(self.namespace, "FRAGMENT")
        self.definition.define(self.name + overload.schema, tags=_TAGS)
        torch.library.register_fake(name, self._fake, lib=self.definition)

    def _fake(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.overload.fake(*args, **kwargs)

    def implement(self, overload: Overload) -> Callable[..., Any]:
        self.overload = overload
        # Dropping the former library withdraws its kernel, as when a notebook's cell runs again.
        self.kernels = torch.library.Library(self.namespace, "FRAGMENT")
        kernel = _uncompiled(overload.implementation())
        self.kernels.impl(self.name, kernel, "CompositeExplicitAutograd")
        handle: Callable[..., Any] = getattr(getattr(torch.ops, self.namespace), self.name).default
        return handle


_operators: dict[str, _Operator] = {}


def _define(name: str, overloads: dict[str, Overload]) -> dict[str, Callable[..., Any]]:
    """Both dicts are by what follows the name."""
    for suffix, overload in overloads.items():
        if name + suffix not in _operators:
            _operators[name + suffix] = _Operator(name + suffix, overload)
        elif (schema := _operators[name + suffix].overload.schema) != overload.schema:
            raise ValueError(
                f"{name}{suffix} is already an operator with the schema {schema}, which cannot"
                f" change to {overload.schema}; choose another name, or restart Python"
            )
    return {suffix: _operators[name + suffix].implement(one) for suffix, one in overloads.items()}


def _caller(
    overloads: dict[str, Overload], ops: dict[str, Callable[..., Any]]
) -> Callable[..., Any]:
    """Picks the operator for a call. It is plain enough for torch.compile to inline."""
    main = overloads[""]
    positional, outputs, allocating = main.positional, main.results, ops[""]
    counted = [one.name for one in outputs_of(main.rules) if one.counted_by is not None]
    lists = [one.name for one in outputs_of(main.rules) if one.scope]
    singles = [name for name in outputs if name not in lists]
    needs_lists_first = bool(lists and main.mutated)
    unclean = {name: s.type for name, s in main.scalars.items() if s.type in ("dtype", "tuple")}
    unclean |= {one.name: "list" for one in main.rules.arguments if one.scope}
    same = [ours == theirs for ours, theirs in zip(positional, main.names, strict=False)]
    direct = -1 if unclean else [*same, False].index(False)

    # Dynamo would take a keyword named `out` for that of torch's own functions.
    required = {
        suffix: [
            p.name for p in overload.parameters if p.default is p.empty and p.name in overload.names
        ]
        for suffix, overload in overloads.items()
    }

    def results_of(suffix: str, names: list[str], named: dict[str, Any]) -> dict[str, Any]:
        is_whole = all(name in named for name in required[suffix])
        first = [named.pop(name) for name in required[suffix]] if is_whole else []
        result = ops[suffix](*first, **named)
        pairs = zip(names, result if len(names) > 1 else [result], strict=False)
        return {name: value for name, value in pairs if value is not None}

    @_with_its_own_code
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= direct and not kwargs:
            return allocating(*args)
        named = dict(zip(positional, args, strict=False))
        if len(args) > len(positional) or any(name in kwargs for name in named):
            raise TypeError(f"the call has too many arguments; it takes {', '.join(main.all)}")
        named.update(kwargs)
        if named.pop("stream", None) is not None:
            raise ValueError("an operator runs on torch's current stream; use torch.cuda.stream()")
        for name, kind in unclean.items():
            if name in named:
                named[name] = clean(kind, name, named[name])
        passed = {name: named.pop(name, None) for name in outputs}
        missing = [name for name in outputs if passed[name] is None]
        if len(missing) == len(outputs) and not (needs_lists_first and is_compiling()):
            return allocating(**named)
        for name in counted:
            if passed.pop(name) is not None:
                raise ValueError(
                    f"{name}: an operator allocates an output whose size depends on data;"
                    " leave it out"
                )
        if not missing:
            results_of("_into", [], {**named, **passed})
        else:
            if any(name in lists for name in missing):
                passed.update(results_of("_lists", lists, {**named, **passed}))
            passed.update(results_of("_into_some", singles, {**named, **passed}))
        results = [passed.get(name) for name in outputs]
        return results[0] if len(results) == 1 else tuple(results)

    return call


def register(
    signature: Signature, name: str, tensors: bool, function: Callable[..., Any]
) -> Callable[..., Any]:
    declared = decorator.declare(signature, function, tensors)
    kernel, rules = decorator.decorate(declared, function), declared.rules
    outputs = outputs_of(rules)
    passable = [one for one in outputs if one.counted_by is None]
    returns = inspect.signature(kernel).return_annotation
    if passable == outputs and returns not in (inspect.Parameter.empty, None, "None"):
        raise ValueError("an operator returns its outputs, so its function must return None")
    main = Overload(kernel, rules, results=outputs)
    if not outputs and not main.mutated:
        raise ValueError(
            f"{name} has no effect that torch can see, so torch.compile would drop it; give an"
            " argument writes=True or allocate=True"
        )
    overloads = {"": main}
    if outputs and passable == outputs:
        overloads["_into"] = Overload(kernel, rules, taken=outputs)
    lists = [one for one in outputs if one.scope]
    if passable and (len(outputs) > 1 or (lists and main.mutated)):
        singles = [one for one in outputs if not one.scope]
        overloads["_into_some"] = Overload(kernel, rules, singles, passable, optional=True)
        if lists:
            overloads["_lists"] = ListsAlone(kernel, rules, lists, passable, optional=True)
    call = _caller(overloads, _define(name, overloads))
    functools.update_wrapper(call, function)
    vars(call)["__signature__"] = inspect.signature(kernel)
    return call
