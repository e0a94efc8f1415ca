"""A signature's names: who gives each, which lists they tie, and the expressions on them."""

import re
import sys
from collections.abc import Iterable

from .expressions import ZERO, Expression, Node, parse_axis
from .likes import Likes
from .parameters import Parameters
from .rules import Dimension, Pattern
from .spec import Axis, is_name, is_rest, parse_size

Axes = tuple[Axis, ...] | None


def _alone(axes: Axes) -> list[str]:
    return [
        axis.removeprefix("*") for axis in axes or () if isinstance(axis, str) and is_name(axis)
    ]


def _used(axes: Axes) -> list[str]:
    texts = (axis for axis in axes or () if isinstance(axis, str) and not is_name(axis))
    return [*_alone(axes), *(name for text in texts for name in parse_axis(text).names)]


def _as_count(axis: Axis) -> tuple[str, Axis] | None:
    """The two sides of "kept<=N"."""
    sides = re.fullmatch(r"(?s)([^\W\d]\w*)\s*<=(.*)", axis) if isinstance(axis, str) else None
    if not sides or parse_axis(sides[0]).root.kind != "<=":
        return None
    return sides[1], parse_size(sides[2], "shape")


class Dimensions:
    def __init__(self, declared: Parameters, likes: Likes, conditions: list[Expression]) -> None:
        self.declared, self.specs, self.likes = declared, declared.specs, likes
        self.positions = {name: i for i, name in enumerate(self.specs)}
        self.shapes = {name: spec.shape for name, spec in self.specs.items()}
        self.counted_by: dict[str, str] = {}
        self._take_counts()
        self._share_unnamed_axes()
        self._repeat_shapes_on_request()
        self.indices: dict[str, int] = {}
        self.all: list[Dimension] = []
        for name, scalar in declared.scalars.items():
            self._declare(name, scalar.type, scalar.optional)
        for name, spec in self.specs.items():
            for axis in (*(self.shapes[name] or ()), *(spec.strides or ())):
                if isinstance(axis, str) and is_name(axis):
                    self._declare(axis.removeprefix("*"), "tuple" if is_rest(axis) else "int")
        for name in dict.fromkeys(self.counted_by.values()):
            if name in self.indices:
                raise ValueError(
                    f"the kernel reports {name}, so it may only be the first axis of outputs;"
                    " give it a name of its own"
                )
            self._declare(name, "int")
        self.scopes = self._tie_lists(conditions)
        self._check_shared_strides()

    def _take_counts(self) -> None:
        """Puts the room for the rows in the place of each size that depends on data."""
        rooms: dict[str, Axis] = {}
        for name, spec in self.specs.items():
            for at, axis in [*enumerate(spec.shape or ()), *((1, a) for a in spec.strides or ())]:
                if not (count := _as_count(axis)):
                    continue
                if at or not self._can_be_counted(name):
                    raise ValueError(
                        f"{name}: {axis!r} is a size that depends on data, which only the first"
                        " axis of an output can be, and not in a list; a limit is a condition"
                    )
                if rooms.setdefault(*count) != count[1]:
                    raise ValueError(f"{name}: {count[0]} has two limits; use one, or two names")
        for name in filter(self._can_be_counted, self.specs):
            first, *rest = self.shapes[name] or (None,)
            counted = (_as_count(first) or (first,))[0]
            if isinstance(counted, str) and counted in rooms:
                self.counted_by[name], self.shapes[name] = counted, (rooms[counted], *rest)
        for name, models in self.likes.shape.items():
            if self.specs[name].allocate and self.counted_by.keys() & set(models):
                if len(models) > 1 or name in self.declared.lists:
                    raise ValueError(f"{name} cannot be like a size that depends on data")
                if self._can_be_counted(name):
                    self.counted_by[name] = self.counted_by[models[0]]

    def _can_be_counted(self, name: str) -> bool:
        spec = self.specs[name]
        return bool(spec.allocate) and not spec.scratch and name not in self.declared.lists

    def _share_unnamed_axes(self) -> None:
        """An output's `...` stands for the same axes as in the argument that it is like."""
        for name, spec in self.specs.items():
            arrays = [one for one in self.likes.named[name] if one in self.specs]
            if not (spec.allocate and len(arrays) == 1 and ... in (spec.shape or ())):
                continue
            model, *others = self.likes.shape[arrays[0]] or arrays
            rest = None if others else next(filter(is_rest, self.shapes[model] or ()), None)
            shared = f"*... of {model}" if rest is ... else rest
            for owner in (model, name) if shared else ():
                self.shapes[owner] = tuple(
                    shared if a is ... else a for a in self.shapes[owner] or ()
                )

    def _repeat_shapes_on_request(self) -> None:
        """What is like an output on request has that shape even where the output is absent."""
        for name, models in self.likes.shape.items():
            if not models or not isinstance(self.specs[models[-1]].allocate, str):
                continue
            if len(models) > 1:
                raise ValueError(f"{name}: an output on request cannot be one of several in like=")
            self.shapes[name] = self.shapes[models[0]]

    def _declare(self, name: str, kind: str, optional: bool = False) -> None:
        index = self.indices.setdefault(name, len(self.all))
        if index == len(self.all):
            public = None if name.startswith("... of ") else sys.intern(name)
            self.all.append(Dimension(public, public or "...", kind, 0, optional))
        if (known := self.all[index].type) == kind or (known, kind) == ("bool", "int"):
            return
        if name in self.declared.scalars:
            axes = {"tuple": f"write '*{name}'", "int": "drop the *"}.get(known, "rename one")
            raise ValueError(f"the {known} parameter {name} cannot be such an axis; {axes}")
        raise ValueError(f"{name} names both one axis and any number of them; rename one")

    def _tie_lists(self, conditions: list[Expression]) -> dict[str, int]:
        """Numbers each set of tied lists, and gives that scope to the names that only they use."""
        lists, users = self.declared.lists, dict[str, list[str]]()
        for name, spec in self.specs.items() if lists else ():
            for used in _used(self.shapes[name]) + _used(spec.strides):
                users.setdefault(used, []).append(name)
        per_item = {
            name: owners
            for name, owners in users.items()
            if name in self.indices and name not in self.declared.scalars and lists >= set(owners)
        }
        ties = [*per_item.values(), *([name, *self.likes.named[name]] for name in lists)]
        ties += [[per_item[n][0] for n in one.names if n in per_item] for one in conditions]
        groups = {name: {name} for name in lists}
        for tie in ties:
            joined = set[str]().union(*(groups.get(name, ()) for name in tie))
            groups |= dict.fromkeys(joined, joined)
        scopes, count = dict.fromkeys(self.specs, 0), 0
        for name in self.specs:
            if name in lists and not scopes[name]:
                count += 1
                scopes |= dict.fromkeys(groups[name], count)
        for name, owners in per_item.items():
            index = self.indices[name]
            self.all[index] = self.all[index]._replace(scope=scopes[owners[0]])
        return scopes

    def _check_shared_strides(self) -> None:
        """The lists' strides are read last, so they cannot define a name for other arguments."""
        lists = self.declared.lists
        if not lists:
            return
        given = self.given(spec_name for spec_name in self.specs if spec_name not in lists)
        in_lists = {
            n for one in lists for n in _used(self.shapes[one]) + _used(self.specs[one].strides)
        }
        for owner, spec in self.specs.items():
            for name in in_lists.intersection(_alone(spec.strides)):
                dimension = self.all[self.indices[name]]
                if dimension.scope:
                    continue
                is_known = owner not in lists or self.indices[name] in given
                if not is_known or (
                    dimension.type == "tuple" and name not in self.declared.scalars
                ):
                    raise ValueError(
                        f"{owner}: a list can share the stride {name} with other arguments only if"
                        " it is one number, which a required one of those gives; rename it"
                    )

    def given(self, arrays: Iterable[str], optional_too: bool = False) -> set[int]:
        """The dimensions that the scalars give, and the required inputs among these arrays."""
        names = [
            name for name, one in self.declared.scalars.items() if optional_too or not one.optional
        ]
        for name in arrays:
            spec = self.specs[name]
            if not spec.allocate and (optional_too or not spec.optional):
                names += _alone(self.shapes[name]) + _alone(spec.strides)
        return {self.indices[name] for name in names}

    def _presence(self, name: str, text: str) -> Node:
        if name in self.specs and self.specs[name].optional:
            return Node("has array", self.positions[name])
        if name in self.declared.scalars and self.declared.scalars[name].optional:
            return Node("has scalar", self.indices[name])
        raise ValueError(
            f"{text!r} asks whether {name} is None, so that must be an input with optional=True, or"
            " a scalar whose type has | None"
        )

    def _resolve(self, node: Node, text: str) -> Node:
        kind, name = node.kind, node.value
        if not isinstance(name, str):
            return node._replace(operands=tuple(self._resolve(one, text) for one in node.operands))
        if kind == "present":
            return self._presence(name, text)
        dimension = self.all[self.indices[name]] if name in self.indices else None
        if name in self.counted_by.values():
            raise ValueError(f"{text!r} uses {name}, which is unknown until the kernel reports it")
        if kind == "prod" and not (dimension and dimension.type == "tuple"):
            raise ValueError(f"{text!r} uses prod({name}), but no argument has the axes '*{name}'")
        if dimension and dimension.type in ("float", "dtype"):
            raise ValueError(f"{text!r} uses {name}, but a {dimension.type} can only be 'is None'")
        if not dimension or (kind != "prod" and dimension.type == "tuple"):
            is_optional = name in self.specs and self.specs[name].optional
            raise ValueError(
                f"{text!r} uses {name}, but no argument has a single axis or stride that is just"
                f" {name!r}, and no int or bool has that name"
                + (f"; write '{name} is not None'" if is_optional else "")
            )
        value = Node("prod" if kind == "prod" else "name", self.indices[name])
        if kind == "truth" and dimension.optional:  # None is false, as in Python.
            return Node("if", 0, (self._presence(name, text), value, ZERO))
        return value

    def resolve(self, expression: Expression) -> Expression:
        resolved = Expression(expression.text, self._resolve(expression.root, expression.text))
        return resolved._replace(scope=max((self.all[i].scope for i in resolved.names), default=0))

    def resolve_condition(self, condition: Expression) -> Expression:
        resolved, (kind, name, _) = self.resolve(condition), condition.root
        if kind == "truth" and self.all[self.indices[name]].type != "bool":
            raise ValueError(f"the condition {name!r} must be a comparison, as in '{name} > 0'")
        return resolved

    def pattern(self, axes: Axes, typed: Axes) -> Pattern | None:
        if axes is None or typed is None:
            return None
        items: list[Node] = []
        expressions: list[Expression] = []
        rest_at = rest_name = None
        for axis in axes:
            if is_rest(axis):
                rest_at = len(items)
                rest_name = self.indices[axis[1:]] if isinstance(axis, str) else None
            elif not isinstance(axis, str):
                items.append(Node("free") if axis is None else Node("number", axis))
            elif axis.isidentifier():
                items.append(Node("name", self.indices[axis]))
            else:
                items.append(Node("expression", len(expressions)))
                expressions.append(self.resolve(parse_axis(axis)))
        text = str(typed).replace("'", "").replace("Ellipsis", "...")
        return Pattern(text, tuple(items), rest_at, rest_name, tuple(expressions))
