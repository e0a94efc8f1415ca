"""An operator from the C table's declaration. csrc/api/kernels.cpp launches its kernels."""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from .._signature.from_c import declare_from_c, items_in
from .._signature.parameters import clean_default
from .._signature.rules import Rules
from .._signature.signature import arguments_as_text
from .registration import check_name, parse_tags, register


def _parameters(rules: Rules, defaults: dict[str, Any]) -> list[Parameter]:
    """What may be absent can be left out, unless something that is required follows it."""
    found: list[Parameter] = []
    required = None
    for name, kind, item, *_ in reversed(rules.parameters):
        if kind == "scalar":
            scalar = rules.dimensions[item or 0]
            may_be_absent = scalar.optional
        else:
            may_be_absent = kind != "array" or rules.arguments[item or 0].spec.optional
        default: Any = None if may_be_absent and not required else Parameter.empty
        if name in defaults:
            if required:
                raise ValueError(f"{name} has a default, so declare it after {required}")
            if scalar.type == "int" and defaults[name] >= 2**63:
                raise ValueError(f"the default of {name} must fit in int64, as torch's integers do")
            default = clean_default(scalar.type, f"the default of {name}", defaults[name])
            default = tuple(default) if scalar.type == "tuple" else default
        if default is Parameter.empty and not may_be_absent:
            required = required or name
        found.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return found[::-1]


def _define(
    texts: tuple[str, str | None, str | None],
    parameters: tuple[dict[str, Any], ...],
    conditions: tuple[str, ...],
    devices: tuple[str | None, ...],
    code: int,
    kernels: object,
) -> Callable[..., Any]:
    name, module, tags = texts
    scalars = [one for one in parameters if one["kind"] > 1 and one["default"] is not None]
    defaults = {one["name"]: one["default"] for one in scalars}
    for one in scalars:
        one["default"] = None
    signature = declare_from_c(parameters, conditions)

    def prototype() -> None: ...

    prototype.__name__ = prototype.__qualname__ = name.partition("::")[2]
    prototype.__module__ = module  # type: ignore[assignment]
    declaration = "".join(f"\n    {one}" for one in arguments_as_text(signature))
    prototype.__doc__ = f"The torch operator {name}. It is declared as:\n{declaration}"
    vars(prototype)["__signature__"] = inspect.Signature(_parameters(signature._rules, defaults))
    named = tuple(filter(None, devices)) if all(devices) else None
    for argument in signature._rules.arguments:
        if named and argument.device_type not in ("", "cpu", *named):
            raise ValueError(
                f"{argument.name} must be on {argument.device_type}; add a kernel for that"
            )
    tagged = parse_tags(items_in(tags))
    # torch's load_inline gives each edit of a module a new name, such as kernels_v1.
    owner = re.sub(r"_v\d+$", "", module) if module else f"the extension with code at {code:#x}"
    function = register(
        signature, name, False, tagged, prototype, kernels=kernels, devices=named, owner=owner
    )
    del vars(function)["__wrapped__"]
    return function


def define_from_c(texts: tuple[str, str | None, str | None], *rest: Any) -> Callable[..., Any]:
    """`texts` has the name, the module and the tags."""
    check_name(texts[0])
    try:
        return _define(texts, *rest)
    except ValueError as error:  # C has no traceback to show which operator it was.
        raise ValueError(f"the extension's declaration of {texts[0]} is wrong: {error}") from None
