"""A Signature from the C table's specs, whose fields are text."""

from typing import Any

from .signature import Signature
from .spec import Spec


def _items(text: str | None) -> list[Any] | None:
    if text is None:
        return None
    items = [item.strip() for item in text.split(",")] if text.strip() else []
    return [None if item == "_" else item for item in items]


def declare_from_c(specs: tuple[dict[str, Any], ...], conditions: tuple[str, ...]) -> Signature:
    """Each dict has the fields of a torchbridge_spec."""
    named = {}
    for fields in specs:
        name = fields.pop("name")
        if name in named:
            raise ValueError(f"two specs have the name {name!r}")
        fields |= {key: _items(fields[key]) for key in ("dtype", "shape", "strides")}
        try:
            named[name] = Spec(**fields)
        except ValueError as error:  # C has no traceback to show which spec it was.
            raise ValueError(f"{name}: {error}") from None
    return Signature(*conditions, **named)
