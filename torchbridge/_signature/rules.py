"""Compiles specs and conditions into the records that csrc/api/declaration.cpp reads by field name.

A declaration that can never work is refused here.
"""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from .. import _dtypes
from .._runtime import devices
from .expressions import Expression, Step, parse_axis, parse_condition
from .spec import Axis, Spec, is_rest

_ORDER_RANKS: dict[object, int] = {"channels_last": 4, "channels_last_3d": 5}


class Dimension(NamedTuple):
    name: str | None  # None for a `...` that an output shares.
    text: str
    is_tuple: bool


class Pattern(NamedTuple):
    text: str
    items: tuple[Step, ...]  # Of kind "free", "number", "name" or "expression".
    rest_at: int | None
    rest_name: int | None
    expressions: tuple[Expression, ...]


class Argument(NamedTuple):
    name: str
    spec: Spec
    dtypes: tuple[_dtypes.DType, ...]
    dtype_like: int | None
    shape_like: int | None
    shape: Pattern | None
    strides: Pattern | None
    order: str
    order_rank: int | None
    device_type: str
    device_index: int | None


class Parameter(NamedTuple):
    name: str
    kind: str  # "array", "output", "dimension", "stream" or "other".
    item: int | None = None  # An index into the arguments, or into the dimensions.
    by_position: bool = True
    by_keyword: bool = True


class Rules(NamedTuple):
    parameters: tuple[Parameter, ...]  # A Signature has only arrays; a decorated function has all.
    arguments: tuple[Argument, ...]
    dimensions: tuple[Dimension, ...]
    conditions: tuple[Expression, ...]


def _text(axes: tuple[Axis, ...]) -> str:
    return str(axes).replace("'", "").replace("Ellipsis", "...")


def _ranks(axes: tuple[Axis, ...] | None) -> range:
    if axes is None or any(map(is_rest, axes)):
        return range(len(axes) - 1 if axes else 0, sys.maxsize)
    return range(len(axes), len(axes) + 1)


class _Compiler:
    def __init__(self, specs: dict[str, Spec]) -> None:
        self.specs = specs
        self.all_specs = list(specs.values())
        self.positions = {sys.intern(name): i for i, name in enumerate(specs)}
        self.models = {field: self._find_models(field) for field in ("dtype", "shape")}
        self.shapes = {name: spec.shape for name, spec in specs.items()}
        self._share_unnamed_axes()
        self.indices: dict[str, int] = {}
        self.dimensions: list[Dimension] = []
        self.certain: set[int] = set()  # The dimensions that every call gives a value.
        for name, spec in specs.items():
            for axis in (*(self.shapes[name] or ()), *(spec.strides or ())):
                if isinstance(axis, str) and (is_rest(axis) or axis.isidentifier()):
                    self._declare(axis, certain=not (spec.optional or spec.allocate))

    def _find_models(self, field: str) -> dict[str, str]:
        """For each argument, the one that settles this field: the end of its chain of likes."""
        models: dict[str, str] = {}
        for name in self.specs:
            chain: dict[str, None] = {}
            while name not in models:
                like = self.specs[name].like
                if like is not None and (like not in self.specs or like == name):
                    raise ValueError(f"{name}: like={like!r} must name another argument")
                if name in chain:
                    raise ValueError(f"{name}: like={like!r} leads back to {name}")
                chain[name] = None
                if like is None or getattr(self.specs[name], field) is not None:
                    models[name] = name
                else:
                    name = like
            models |= dict.fromkeys(chain, models[name])
        return models

    def _share_unnamed_axes(self) -> None:
        """An output's `...` stands for the same axes as in the argument that it is like."""
        for name, spec in self.specs.items():
            if not (spec.allocate and spec.like and ... in (spec.shape or ())):
                continue
            model = self.models["shape"][spec.like]
            rest = next(filter(is_rest, self.shapes[model] or ()), None)
            shared = f"*... of {model}" if rest is ... else rest
            for owner in (model, name) if shared else ():
                self.shapes[owner] = tuple(
                    shared if a is ... else a for a in self.shapes[owner] or ()
                )

    def _declare(self, axis: str, certain: bool) -> None:
        name, is_tuple = axis.removeprefix("*"), is_rest(axis)
        index = self.indices.setdefault(name, len(self.dimensions))
        if index == len(self.dimensions):
            public = sys.intern(name) if name.isidentifier() else None
            self.dimensions.append(Dimension(public, public or "...", is_tuple))
        if self.dimensions[index].is_tuple != is_tuple:
            raise ValueError(f"{name} names both one axis and any number of them; rename one")
        if certain:
            self.certain.add(index)

    def resolve(self, expression: Expression) -> Expression:
        for name in expression.names:
            if name not in self.indices or self.dimensions[self.indices[name]].is_tuple:
                raise ValueError(
                    f"{expression.text!r} uses {name}, but no argument has a single axis or stride"
                    f" that is just {name!r}"
                )
        steps = (Step(k, self.indices[v] if k == "name" else v) for k, v in expression.steps)
        return Expression(expression.text, tuple(steps))

    def _pattern(
        self, axes: tuple[Axis, ...] | None, typed: tuple[Axis, ...] | None
    ) -> Pattern | None:
        if axes is None or typed is None:
            return None
        items: list[Step] = []
        expressions: list[Expression] = []
        rest_at = rest_name = None
        for axis in axes:
            if is_rest(axis):
                rest_at = len(items)
                rest_name = self.indices[axis[1:]] if isinstance(axis, str) else None
            elif not isinstance(axis, str):
                items.append(Step("free") if axis is None else Step("number", axis))
            elif axis.isidentifier():
                items.append(Step("name", self.indices[axis]))
            else:
                items.append(Step("expression", len(expressions)))
                expressions.append(self.resolve(parse_axis(axis)))
        return Pattern(_text(typed), tuple(items), rest_at, rest_name, tuple(expressions))

    def _check_ranks(self, name: str) -> None:
        spec = self.specs[name]
        ranks = [_ranks(self.shapes[self.models["shape"][name]]), _ranks(spec.strides)]
        if rank := _ORDER_RANKS.get(spec.contiguous):
            ranks.append(range(rank, rank + 1))
        if max(allowed.start for allowed in ranks) >= min(allowed.stop for allowed in ranks):
            raise ValueError(f"{name}: no rank fits its shape, its strides and its order at once")

    def _check_output(self, name: str, argument: Argument) -> None:
        def is_given(model: int | None) -> bool:
            return model is not None and not self.all_specs[model].optional

        dtypes = argument.dtypes
        if len(dtypes) != 1 and (dtypes or not is_given(argument.dtype_like)):
            raise ValueError(
                f"{name}: an output needs one dtype; give it, or make it like a required argument"
            )
        if dtypes and dtypes[0].torch is None:
            raise ValueError(f"{name}: torch cannot allocate {dtypes[0].name}; pass the output in")
        shape = argument.shape
        if shape is None:
            is_known = is_given(argument.shape_like)
        else:
            needed = [item.value for item in shape.items if item.kind == "name"]
            needed += [index for expression in shape.expressions for index in expression.names]
            needed += [None for item in shape.items if item.kind == "free"]
            needed += [] if shape.rest_at is None else [shape.rest_name]
            is_known = self.certain.issuperset(needed)
        if not is_known:
            raise ValueError(
                f"{name}: the output's size is unknown; use numbers and names that a required"
                " argument gives, or make it like one"
            )

    def argument(self, name: str) -> Argument:
        spec = self.specs[name]
        self._check_ranks(name)
        dtype_model, shape_model = self.models["dtype"][name], self.models["shape"][name]
        dtypes = spec.dtype
        if self.specs[dtype_model].allocate:  # It has only one, and may not exist yet.
            dtypes, dtype_model = self.specs[dtype_model].dtype, name
        place = None if spec.device is None else devices.parse_device(spec.device)
        argument = Argument(
            name=name,
            spec=spec,
            dtypes=tuple(map(_dtypes.parse_dtype, dtypes or ())),
            dtype_like=None if dtype_model == name else self.positions[dtype_model],
            shape_like=None if shape_model == name else self.positions[shape_model],
            shape=self._pattern(self.shapes[name], spec.shape),
            strides=self._pattern(spec.strides, spec.strides),
            order=spec.contiguous.removesuffix("_3d") if isinstance(spec.contiguous, str) else "C",
            order_rank=_ORDER_RANKS.get(spec.contiguous),
            device_type=place.type if place else "",
            device_index=place.index if place else None,
        )
        if spec.allocate:
            self._check_output(name, argument)
        return argument


def compile_rules(conditions: Iterable[str], specs: dict[str, Spec]) -> Rules:
    compiler = _Compiler(specs)
    comparisons = (one for text in conditions for one in parse_condition(text))
    return Rules(
        tuple(
            Parameter(name, "output" if specs[name].allocate else "array", position)
            for name, position in compiler.positions.items()
        ),
        tuple(map(compiler.argument, specs)),
        tuple(compiler.dimensions),
        tuple(map(compiler.resolve, comparisons)),
    )
