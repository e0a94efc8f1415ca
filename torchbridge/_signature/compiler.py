"""Compiles a declaration into rules, and refuses one that can never work."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator

from .. import _dtypes
from .._runtime import devices
from .dimensions import Axes, Dimensions
from .expressions import Expression, Node, parse_condition
from .likes import Likes
from .parameters import Parameters, read_parameters
from .rules import Argument, Parameter, Rules
from .spec import is_rest

_ORDER_RANKS: dict[object, int] = {"channels_last": 4, "channels_last_3d": 5}
_ORDERS: dict[object, str] = {"F": "F", **dict.fromkeys(_ORDER_RANKS, "channels_last")}


def _ranks(axes: Axes) -> range:
    if axes is None or any(map(is_rest, axes)):
        return range(len(axes) - 1 if axes else 0, sys.maxsize)
    return range(len(axes), len(axes) + 1)


def _always_read(node: Node) -> Iterator[int]:
    """The dimensions that no test can spare."""
    if node.kind in ("name", "prod"):
        yield node.value
    for operand in node.operands[: 1 if node.kind in ("if", "and", "or") else None]:
        yield from _always_read(operand)


class _Compiler:
    def __init__(self, declared: Parameters, conditions: list[Expression]) -> None:
        self.declared, self.specs = declared, declared.specs
        self.likes = Likes(declared)
        self.names = Dimensions(declared, self.likes, conditions)
        self.certain = self.names.given(self.specs)
        self.possible = self.names.given(self.specs, optional_too=True)
        self.orders = {model for models in self.likes.order.values() for model in models}
        self.choices = Counter[int]()  # By scope.

    def _check_ranks(self, name: str) -> None:
        spec, shapes = self.specs[name], self.names.shapes
        ranks = [_ranks(spec.strides), _ranks(shapes[name])]
        for models in self.likes.shape[name], self.likes.order[name]:
            ranks += [_ranks(shapes[model]) for model in models if len(models) == 1]
        if rank := _ORDER_RANKS.get(spec.contiguous):
            ranks.append(range(rank, rank + 1))
        if max(allowed.start for allowed in ranks) >= min(allowed.stop for allowed in ranks):
            raise ValueError(f"{name}: no rank fits its shape, its strides and its order at once")

    def _check_output(self, output: Argument) -> None:
        """What is optional will do only where a test or another choice can make up for it."""
        name, shape, wanted = output.name, output.shape, output.wanted

        def are_given(models: list[str]) -> bool:
            if wanted or len(models) != 1:
                return bool(models)
            spec = self.specs.get(models[0])
            if spec is None:
                return not self.declared.scalars[models[0]].optional
            return not spec.optional and not isinstance(spec.allocate, str)

        if len(output.dtypes) != 1 and not are_given(self.likes.dtype[name]):
            raise ValueError(
                f"{name}: an output needs one dtype; give it, or make it like a required argument"
            )
        if output.dtypes and all(dtype.torch is None for dtype in output.dtypes):
            raise ValueError(
                f"{name}: torch cannot allocate {output.dtypes[0].name}; pass the output in"
            )
        if shape is None:
            is_known = are_given(self.likes.shape[name])
        else:
            needed = shape.given_names.union(*(_always_read(one.root) for one in shape.expressions))
            is_known = (
                all(item.kind != "free" for item in shape.items)
                and (shape.rest_at is None or shape.rest_name is not None)
                and self.possible >= shape.names
                and (bool(wanted) or self.certain >= needed)
            )
        if not is_known:
            raise ValueError(
                f"{name}: the output's size is unknown; use numbers and names that a required"
                " argument gives, or make it like one"
            )
        if wanted and (wanted.scope or not self.possible.issuperset(wanted.names)):
            raise ValueError(
                f"{name}: allocate={wanted.text!r} may use only names that the inputs give, and"
                " none that has a value for each item of a list"
            )
        tied = (self.specs[n] for n, scope in self.names.scopes.items() if scope == output.scope)
        if output.scope and not any(not s.allocate and (wanted or not s.optional) for s in tied):
            raise ValueError(
                f"{name}: the list's length is unknown; make it like a required list, or give it a"
                " name that only those two use"
            )

    def _dtypes(self, name: str) -> tuple[tuple[_dtypes.DType, ...], str]:
        dtypes = tuple(map(_dtypes.parse_dtype, self.likes.choices[name] or ()))
        text, fill = " or ".join(dtype.name for dtype in dtypes), self.specs[name].fill
        if fill is None:
            return dtypes, text
        models = [self.specs.get(model) for model in self.likes.dtype[name]]
        offered = dtypes or [
            _dtypes.parse_dtype(one) for model in models if model for one in model.dtype or ()
        ]
        if not dtypes and not all(model and model.dtype for model in models):
            offered = []
        fitting = tuple(one for one in dtypes or _dtypes.DTYPES if _dtypes.can_hold(one, fill))
        if offered and not set(offered) & set(fitting):
            raise ValueError(f"{name}: {offered[0].name} cannot hold fill={fill}")
        listed = (
            " or ".join(dtype.name for dtype in fitting) + ", so as" if dtypes else "wide enough"
        )
        return fitting, text if fitting == dtypes else f"{listed} to hold fill={fill}"

    def argument(self, name: str) -> Argument:
        spec, names, likes = self.specs[name], self.names, self.likes
        self._check_ranks(name)

        def indices(models: list[str]) -> tuple[int, ...]:
            return tuple(
                names.positions[m] if m in self.specs else ~names.indices[m] for m in models
            )

        place = None if spec.device is None else devices.parse_device(spec.device)
        strides = names.pattern(spec.strides, spec.strides)
        scope, choice, wanted = names.scopes[name], None, None
        if spec.copy and strides and (strides.given_names or strides.expressions):
            choice = self.choices[scope]
            self.choices[scope] += 1
        if isinstance(spec.allocate, str):
            wanted = names.resolve_condition(parse_condition(spec.allocate))
        argument = Argument(
            name,
            spec,
            scope,
            *self._dtypes(name),
            dtype_like=indices(likes.dtype[name]),
            shape_like=indices(likes.shape[name]),
            order_like=indices(likes.order[name]),
            depth=likes.depth[name],
            shape=names.pattern(names.shapes[name], spec.shape or names.shapes[name]),
            strides=strides,
            order=_ORDERS.get(spec.contiguous, "C"),
            order_rank=_ORDER_RANKS.get(spec.contiguous),
            device_type=place.type if place else "",
            device_index=place.index if place else None,
            exclusive=spec.restrict or spec.fill is not None,  # Or a fill could wipe an input.
            strides_matter=name in self.orders or bool(strides and strides.given_names),
            choice=choice,
            wanted=wanted,
            counted_by=names.indices[names.counted_by[name]] if name in names.counted_by else None,
        )
        if spec.allocate:
            self._check_output(argument)
        return argument

    def parameter(self, name: str) -> Parameter:
        if spec := self.specs.get(name):
            kind = "scratch" if spec.scratch else "output" if spec.allocate else "array"
            return Parameter(sys.intern(name), kind, self.names.positions[name])
        return Parameter(sys.intern(name), "scalar", self.names.indices[name])


def compile_rules(texts: Iterable[str], declared: Parameters) -> Rules:
    whole = list(map(parse_condition, texts))
    # Each part of an `and` stands alone, so that a message has only its own names.
    conditions = [
        Expression(text, part)
        for text, root, _ in whole
        for part in (root.operands if root.kind == "and" else [root])
        if part.kind != "number"
    ]
    compiler = _Compiler(declared, conditions)
    for condition in whole:
        compiler.names.resolve_condition(condition)  # For what it refuses.
    return Rules(
        tuple(map(compiler.parameter, declared.order)),
        tuple(map(compiler.argument, declared.specs)),
        tuple(compiler.names.all),
        tuple(map(compiler.names.resolve, conditions)),
    )


def names_of(conditions: Iterable[str], parameters: dict[str, object]) -> Dimensions:
    """Of a signature, to resolve further expressions against."""
    declared = read_parameters(parameters)
    return Dimensions(declared, Likes(declared), list(map(parse_condition, conditions)))
