"""A Signature from the C table's parameters, whose fields are text."""

from typing import Any

from .parameters import TYPES
from .signature import Signature
from .spec import Spec

_KINDS = ("array", "list", *TYPES)  # In the order of torchbridge.h.


def items_in(text: str | None) -> list[Any] | None:
    """A comma in brackets, as in "min(M, N)", separates nothing."""
    if text is None:
        return None
    items: list[str] = []
    depth = 0
    for part in text.split(",") if text.strip() else ():
        items.append(f"{items.pop()},{part}" if depth > 0 else part)
        depth += sum(map(part.count, "([{")) - sum(map(part.count, ")]}"))
    return [None if item.strip() == "_" else item.strip() for item in items]


def _parameter(kind: int, fields: dict[str, Any]) -> object:
    if not 0 <= kind < len(_KINDS):
        raise ValueError(f"{kind} is not a kind of parameter")
    fields |= {key: items_in(fields[key]) for key in ("dtype", "shape", "strides")}
    spec = Spec(**fields)
    if (scalar := TYPES.get(_KINDS[kind])) is None:
        return [spec] if _KINDS[kind] == "list" else spec
    if spec != Spec(optional=spec.optional):
        raise ValueError("a scalar has only a name, and perhaps a default and optional()")
    return scalar | None if spec.optional else scalar


def declare_from_c(
    parameters: tuple[dict[str, Any], ...], conditions: tuple[str, ...]
) -> Signature:
    """Each dict has a name, a kind, a default and the keywords of Spec."""
    named = {}
    for fields in parameters:
        name = fields.pop("name")
        if name in named:
            raise ValueError(f"two specs have the name {name!r}")
        try:
            if fields.pop("default") is not None:
                raise ValueError("only an operator's scalar has a default; pass the value instead")
            named[name] = _parameter(fields.pop("kind"), fields)
        except ValueError as error:  # C has no traceback to show which spec it was.
            raise ValueError(f"{name}: {error}") from None
    return Signature(*conditions, **named)
