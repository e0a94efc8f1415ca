"""The values that a call's tensors give to its dimensions, for sizes that may be symbolic."""

from collections.abc import Sequence
from typing import Any

from .fake import planned_value
from .rules import Rules


def _axes_with(rules: Rules, name: int) -> list[tuple[str, int | slice]]:
    """Where it stands alone in the shape of a single input, or counts an output's rows."""
    found: list[tuple[str, int | slice]] = []
    for one in rules.arguments:
        if one.counted_by == name and not one.spec.scratch:
            found.append((one.name, 0))
        if one.shape is None or one.spec.allocate or one.scope:
            continue
        rest, count = one.shape.rest_at, len(one.shape.items)
        if rest is not None and one.shape.rest_name == name:
            found.append((one.name, slice(rest, rest - count or None)))
        for k, item in enumerate(one.shape.items):
            if (item.kind, item.value) == ("name", name):
                found.append((one.name, k if rest is None or k < rest else k - count))
    return found


class Reader:
    """Reads a size straight from its tensor. A stride or a list needs the call's whole plan."""

    def __init__(self, rules: Rules, names: Sequence[str], dimensions: Sequence[str]) -> None:
        """`names` are those of the values that `read` is given."""
        known = [one.name for one in rules.dimensions]
        if missing := [one for one in dimensions if one not in known]:
            raise ValueError(
                f"the backward function takes {missing[0]}, which the signature for this device"
                " lacks; give each device's signature that dimension"
            )
        self._rules, self._names = rules, names
        self._axes: dict[int, list[tuple[int, int | slice]]] = {}
        for dimension in dimensions:
            name = known.index(dimension)
            self._axes[name] = [(names.index(one), axis) for one, axis in _axes_with(rules, name)]

    def _value(self, name: int, values: Sequence[Any]) -> Any:
        for place, axis in self._axes[name]:
            if values[place] is not None:
                size = values[place].shape[axis]
                return tuple(size) if isinstance(axis, slice) else size
        inputs = [p.name for p in self._rules.parameters if p.kind in ("array", "scalar")]
        return planned_value(self._rules, {n: values[self._names.index(n)] for n in inputs}, name)

    def read(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([self._value(name, values) for name in self._axes])
