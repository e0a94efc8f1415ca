"""What csrc/operator reads of a schema. Its headers say what each field means."""

from types import SimpleNamespace
from typing import NamedTuple

from .._signature.decorator import Declared
from .overloads import ArgumentType, Overload, outputs_of


class Body(NamedTuple):
    declared: Declared
    function: object
    devices: tuple[str, ...] | None
    sources: tuple[int, ...]


def _places(names: list[str], among: list[str]) -> tuple[int, ...]:
    return tuple(among.index(name) if name in among else -1 for name in names)


def key_text(name: str, key: str) -> str:
    """As torch lists a kernel that Python has registered."""
    return f"{name.replace('::', '/')}/{key}"


def body_record(
    main: Overload, declared: Declared, function: object, devices: tuple[str, ...] | None
) -> Body:
    sources = _places([p.name for p in main.rules.parameters], main.order + main.results)
    return Body(declared, function, devices, sources)


def operator_record(name: str, main: Overload) -> object:
    # An output whose size depends on data has no kind, so that no argument fits it.
    outputs = [
        ArgumentType("Tensor" if one.counted_by is None else "", True, bool(one.scope), False)
        for one in outputs_of(main.rules)
    ]
    types = (*(main.types[one] for one in main.order), *outputs)
    return SimpleNamespace(
        name=name, types=types, inputs=len(main.order), writes=bool(main.mutated)
    )


def kernel_record(definition: object, name: str, overload: Overload, main: Overload) -> object:
    return SimpleNamespace(
        definition=definition,
        name=name,
        shadowed_keys=(key_text(name, "CompositeExplicitAutograd"),),
        names=tuple(overload.order),
        defaults=overload.defaults,
        slots=_places(main.order + main.results, overload.order),
        results=_places(overload.results, main.results),
    )
