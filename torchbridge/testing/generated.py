"""A function of sizes for a kernel that was given no example. It makes random real inputs."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .. import Signature, Spec
from .._signature.parameters import TYPES
from .._signature.spec import is_name, is_rest
from .declarations import Kernel, Named
from .report import Progress
from .subjects import Subject
from .tolerances import is_inexact

_Generator = tuple[Callable[..., Named], Named]  # With the kind of each of its parameters.
_RANKS: dict[object, int] = {"channels_last": 4, "channels_last_3d": 5}


def _needs_example(subject: Subject, reason: str) -> NoReturn:
    raise ValueError(
        f"check() needs an example for {subject.name}, since {reason}; pass a tuple of arguments,"
        " or a function of sizes that makes one"
    )


def _named_shape(argument: Any) -> tuple[Any, ...] | None:
    """Gives each free axis a name, so that it gets sizes too."""
    spec, name = argument.spec, argument.name
    if spec.shape is None and argument.shape_like:
        return None
    shape = spec.shape
    if shape is None:
        fixed = [one for one in spec.strides or () if not is_rest(one)]
        is_open = spec.strides is None or len(fixed) < len(spec.strides)
        rank = max(len(fixed), 2) if is_open else len(fixed)
        shape = (None,) * _RANKS.get(spec.contiguous, rank)
    return tuple(
        f"{name}_{k}" if one is None else f"*{name}_axes" if one is ... else one
        for k, one in enumerate(shape)
    )


def _dtypes(argument: Any) -> list[torch.dtype]:
    return [one.torch for one in argument.dtypes if one.torch and is_inexact(one.torch)]


def generators(subject: Subject, progress: Progress) -> list[tuple[Kernel, _Generator]]:
    """One for each of the function's kernels, on each of its devices that is here."""
    if subject.declaration is None:
        _needs_example(subject, "it has no Signature")
    found = []
    for kernel in subject.declaration.kernels:
        named = [one.device_type for one in kernel.rules.arguments if one.device_type]
        for device in kernel.devices or [next((one for one in named if one != "cpu"), "cpu")]:
            if device == "cpu" or torch.get_device_module(device).is_available():
                found.append((kernel, _generator(subject, kernel, device)))
            else:
                progress.note(f"its kernel for {device} did not run, since there is no such device")
    if not found:
        raise ValueError(f"{subject.name} has no kernel for any device that is here")
    return found


def _generator(subject: Subject, kernel: Kernel, device: str) -> _Generator:
    rules, kinds = kernel.rules, dict[str, Any](dtype="dtype")
    inputs = [one for one in rules.arguments if not one.spec.allocate]
    for one in inputs:
        if one.dtypes and not _dtypes(one):
            _needs_example(subject, f"{one.name} holds integers, whose values it cannot guess")
    scalars: Named = {}
    for name, p in subject.heading.parameters.items():
        kind = next((d.type for d in rules.dimensions if d.name == name), None)
        is_array = any(one.name == name for one in rules.arguments)
        is_needed = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if choices := subject.choices_of(name):
            kinds[name] = scalars[name] = choices
        elif kind == "bool" or (kind in ("int", "tuple") and is_needed):
            kinds[name] = scalars[name] = kind
        elif (
            is_needed
            and not is_array
            and not (subject.bound_to and name == next(iter(subject.heading.parameters)))
        ):
            _needs_example(subject, f"it cannot guess a value for {name}")
    shapes = {one.name: _named_shape(one) for one in inputs}
    for axis in (axis for shape in shapes.values() for axis in shape or ()):
        if isinstance(axis, str) and is_name(axis):
            kinds[axis.removeprefix("*")] = "tuple" if is_rest(axis) else "int"
    absent = {f"without_{one.name}": one.name for one in inputs if one.spec.optional}
    kinds |= dict.fromkeys(absent, "bool")
    defaults = {
        p.name: subject.heading.parameters[p.name].default
        for p in rules.parameters
        if p.kind == "scalar" and p.name not in scalars
    }
    kinds = {name: kind for name, kind in kinds.items() if name not in defaults or name == "dtype"}

    def make(dtype: torch.dtype, **sizes: Any) -> Named:
        """Has the real planner lay the inputs out, as if they were outputs."""
        left_out = [name for flag, name in absent.items() if sizes.pop(flag)]
        types = kinds | {d.name: d.type for d in rules.dimensions if d.name}
        known = {
            name: value
            for name, value in (defaults | sizes).items()
            if value is not None and isinstance(types[name], str)
        }
        specs = {}
        for one in inputs:
            allowed = _dtypes(one)
            own = (
                None if one.dtype_like else dtype if dtype in allowed or not allowed else allowed[0]
            )
            spec = one.spec
            specs[one.name] = Spec(
                own,
                shapes[one.name],
                **{
                    field: getattr(spec, field)
                    for field in ("strides", "like", "contiguous", "align")
                },
                device=spec.device or device,
                allocate=True,
            )
        planner = Signature(**{name: TYPES[types[name]] for name in known}, **specs)
        made: Named = {name: sizes[name] for name in scalars}
        # The second item of a list has twice the sizes of the first.
        per_item = {d.name for d in rules.dimensions if d.scope}
        doubled = {name: 2 * n for name, n in known.items() if name in per_item and type(n) is int}
        for values in known, known | doubled:
            for one, tensor in zip(inputs, planner.bind(**values).outputs, strict=True):
                wide = torch.cfloat if tensor.is_complex() else torch.float32
                tensor.copy_(torch.randn(tensor.shape, dtype=wide, device="cpu").to(tensor.dtype))
                made[one.name] = [*made.get(one.name, ()), tensor] if one.scope else tensor
        return made | dict.fromkeys(left_out)

    return make, kinds
