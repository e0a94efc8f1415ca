"""Registers CUDA source as an operator. Nothing is compiled until a call needs it."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from .. import _native
from .._operator import registration
from .._operator.arguments import clean_arguments
from .._operator.definition import definitions
from .._signature.compiler import names_of
from .._signature.parameters import TYPES
from .._signature.signature import Signature, with_changed_specs
from .._signature.spec import Spec
from .ahead import CompiledLaunch, compile_call
from .coverage import check_coverage
from .launches import parse_launches
from .program import Program
from .sources import Source


def _refuse_what_is_left_for_later(name: str, signature: Signature) -> None:
    for argument in signature._rules.arguments:
        if argument.scope:
            raise ValueError(
                f"{name}: CUDA source cannot take the list {argument.name}; pass single arrays"
            )
        if argument.counted_by is not None:
            raise ValueError(
                f"{name}: CUDA source cannot report a size that depends on data, as"
                f" {argument.name} has; write the count to another output, and slice by that"
            )
        if argument.device_type not in ("", "cpu", "cuda"):
            raise ValueError(
                f"{name}: CUDA source cannot take {argument.name} on {argument.device_type}"
            )


def _completed(signature: Signature, prototype: Callable[..., Any]) -> Signature:
    """With the numbers that only the prototype declares, and a layout for each array."""
    known = {*signature._parameters, *(one.name for one in signature._rules.dimensions)}
    annotated = {}
    for name, p in inspect.signature(prototype).parameters.items():
        kind = getattr(p.annotation, "__name__", p.annotation)
        if name not in known and kind in ("int", "bool", "float"):
            annotated[name] = TYPES[kind]

    def packed(name: str, spec: Spec) -> dict[str, Any]:
        """A launch could not pass the strides, so the kernel must take the array to be packed."""
        return {"contiguous": True} if not spec.contiguous and spec.strides is None else {}

    whole = Signature(*signature._conditions, **signature._parameters, **annotated)
    return with_changed_specs(whole, packed)


def _with_all_parameters(signature: Signature, prototype: Callable[..., Any]) -> Callable[..., Any]:
    """The prototype need not list the outputs or the scratch memory."""
    parameters = list(inspect.signature(prototype).parameters.values())
    listed = {one.name for one in parameters}
    parameters += [
        Parameter(one.name, Parameter.KEYWORD_ONLY, default=None)
        for one in signature._rules.parameters
        if one.kind in ("output", "scratch") and one.name not in listed
    ]
    whole = functools.wraps(prototype)(lambda: None)
    vars(whole)["__signature__"] = inspect.Signature(sorted(parameters, key=lambda one: one.kind))
    return whole


def register(
    signature: Signature,
    name: str,
    source: Source,
    texts: tuple[object, ...],
    tags: frozenset[Any],
    prototype: Callable[..., Any],
) -> Callable[..., Any]:
    _refuse_what_is_left_for_later(name, signature)
    signature = _completed(signature, prototype)
    rules = signature._rules
    try:
        launches = parse_launches(texts, names_of(signature._conditions, signature._parameters))
        check_coverage(rules, launches)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    program = Program(name, source, rules, launches)
    function = registration.register(
        signature,
        name,
        False,
        tags,
        _with_all_parameters(signature, prototype),
        kernels=_native.cuda_kernels(program),
        devices=("cuda",),
    )
    definition, heading = definitions[name], inspect.signature(function)

    def compile(*args: Any, arch: object = None, **kwargs: Any) -> list[CompiledLaunch]:
        """Compiles what this call would need, and checks the types. It needs no GPU."""
        bound = heading.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        names = definition.main.order + definition.main.results
        if missing := [one for one in definition.main.order if one not in bound.arguments]:
            raise TypeError(f"the call is missing the argument {missing[0]!r}")
        values = clean_arguments(definition, *map(bound.arguments.get, names))
        return compile_call(program, dict(zip(names, values, strict=True)), arch)

    vars(function)["compile"] = compile
    return function
