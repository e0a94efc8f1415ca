"""The rules of csrc/contract/checker.cpp, for tensors that have no data and may be symbolic.

A rule is broken only where that is sure without a guard; the real call checks the rest, and all
that needs an address. Guards serve only the choices that an output's layout depends on.
"""

import math
from typing import Any, NoReturn

import torch

from . import symbolic
from .expressions import Expression, Node
from .rules import Argument, Pattern, Rules
from .symbolic import Array, Judge, guarded, surely

MOST_CHOICES = 6


def _text(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


class Checker:
    """One attempt at the arguments that are no lists, or at one item of some tied lists."""

    def __init__(
        self, rules: Rules, scalars: dict[int, Any], lists: set[int], is_exact: bool
    ) -> None:
        """If it `is_exact`, each choice is made as in the real call, whatever guards that takes."""
        self.rules, self.lists = rules, lists  # The lists that are present.
        self.arrays: dict[int, Array] = {}
        self.scalars, self.values = scalars, dict(scalars)
        self.sources = dict.fromkeys(scalars, "the caller")
        self.provisional: set[object] = set()  # Names, and (name, item) for a tuple.
        self.unsure: set[int] = set()  # Names that an axis may have given.
        self.maybe_copied: set[int] = set()  # Arguments that may have been copied.
        self.leader: tuple[str, Any] | None = None
        self.item = self.own_strides = self.copies = self.unused = 0
        strides = [(one, one.strides.given_names) for one in rules.arguments if one.strides]
        self.stride_names = set[int]().union(*(names for _, names in strides))
        self.is_exact = is_exact or any(
            output.order_like or any(one is not output and names & used for one, names in strides)
            for output in rules.arguments
            if output.spec.allocate
            for part in (output.shape, output.strides, output.wanted)
            for used in [set(part.names if part else ())]
        )
        self.chooser: Judge = guarded if self.is_exact else surely

    def fork(self) -> "Any":
        other = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(other, name, value.copy() if isinstance(value, dict | set) else value)
        return other

    def label(self, i: int) -> str:
        argument = self.rules.arguments[i]
        return f"{argument.name}[{self.item}]" if argument.scope else argument.name

    def fail(self, i: int, message: str) -> NoReturn:
        raise ValueError(f"{self.label(i)}: {message}")

    def fail_rank(self, i: int, expected: object) -> NoReturn:
        shape = self.arrays[i].shape
        self.fail(i, f"expected rank {expected}, got rank {len(shape)}, shape {shape}")

    def fail_layout(self, i: int, expected: str) -> NoReturn:
        array = self.arrays[i]
        self.fail(i, f"expected {expected}, got strides {array.strides} for shape {array.shape}")

    def judge(self, names: list[int] | None = None) -> Judge:
        """For a rule on these names, or on strides. It must be exact where it decides a choice."""
        has_choice = self.unused or any(
            self.rules.arguments[i].choice is not None for i in self.arrays
        )
        reads_strides = names is None or self.stride_names.intersection(names)
        return self.chooser if has_choice and reads_strides else surely

    def leaf(self, node: Node) -> Any:
        if node.kind == "has array":
            return int(node.value in self.lists or node.value in self.arrays)
        if node.kind != "has scalar" and node.value in self.unsure - self.values.keys():
            raise symbolic.Undecided
        return (
            int(node.value in self.scalars)
            if node.kind == "has scalar"
            else self.values.get(node.value)
        )

    def explain(self, root: Node) -> str:
        parts = []
        for node in root.walk():
            if node.kind == "has array":
                name = self.rules.arguments[node.value].name
            elif node.kind in ("name", "prod", "has scalar"):
                name = self.rules.dimensions[node.value].text
            else:
                continue
            if node.kind.startswith("has") or node.value not in self.values:
                is_given = node.kind.startswith("has") and self.leaf(node)
                parts.append(f"{name} is {'given' if is_given else 'None'}")
                continue
            value = self.values[node.value]
            value = bool(value) if self.rules.dimensions[node.value].type == "bool" else value
            parts.append(f"{name} = {value} (from {self.sources[node.value]})")
        return ", ".join(dict.fromkeys(parts))

    def evaluate(self, expression: Expression, judge: Judge) -> Any:
        try:
            return symbolic.evaluate(expression.root, self.leaf, judge)
        except ArithmeticError as error:
            raise ValueError(
                f"{expression.text} {error}: {self.explain(expression.root)}"
            ) from None

    def value_of(self, pattern: Pattern, item: Node, judge: Judge) -> Any:
        """None where it is free, or unknown."""
        if item.kind == "expression":
            return self.evaluate(pattern.expressions[item.value], judge)
        return {"number": item.value, "name": self.values.get(item.value)}.get(item.kind)

    def _give(self, name: int, value: Any, i: int, is_provisional: bool = False) -> None:
        self.values[name], self.sources[name] = value, self.label(i)
        (self.provisional.add if is_provisional else self.provisional.discard)(name)

    def doubt(self, name: int) -> None:
        self.unsure.add(name)
        if name in self.provisional:
            self.provisional.remove(name)
            del self.values[name]

    def _require(self, i: int, axis: int, pattern: Pattern, item: Node, of_strides: bool) -> None:
        node = pattern.expressions[item.value].root if item.kind == "expression" else item
        names = [one.value for one in node.walk() if one.kind in ("name", "prod")]
        judge = self.judge(None if of_strides else names)
        wanted, array = self.value_of(pattern, item, judge), self.arrays[i]
        found = (array.strides if of_strides else array.shape)[axis]
        if wanted is None or not judge(wanted != found):
            return
        expected = self.explain(node) or wanted
        if item.kind == "expression":
            expected = f"{pattern.expressions[item.value].text} = {wanted} with {expected}"
        subject = f"the stride of axis {axis}" if of_strides else f"axis {axis}"
        self.fail(i, f"{subject} is {expected}, got {found}")

    def _is_stride_unused(self, array: Array, axis: int) -> bool | None:
        unused = array.is_stride_unused(axis, self.chooser)
        return bool(unused) if self.is_exact else unused

    def _match(self, i: int, pattern: Pattern, of_strides: bool) -> None:
        array = self.arrays[i]
        ndim, found = len(array.shape), array.strides if of_strides else array.shape
        if not symbolic.admits(pattern, ndim):
            more = "" if pattern.rest_at is None else " or more"
            kind = "strides" if of_strides else "shape"
            self.fail_rank(i, f"{len(pattern.items)}{more}, {kind} {pattern.text}")
        unused = [of_strides and self._is_stride_unused(array, axis) for axis in range(ndim)]
        packed = (
            symbolic.packed(array.shape, symbolic.fastest_first("C", ndim)) if any(unused) else []
        )
        for axis, item in symbolic.spread(pattern, ndim):
            name = item.value
            if item.kind == "name" and unused[axis] is None:
                self.doubt(name)
            elif item.kind == "name" and unused[axis]:
                own = (
                    not array.is_new and self.own_strides >> min(self.unused, MOST_CHOICES - 1) & 1
                )
                self.unused += not array.is_new
                is_open = name not in self.values or (own and name in self.provisional)
                if is_open and name not in self.unsure:
                    self._give(name, found[axis] if own else packed[axis], i, is_provisional=True)
            elif item.kind == "name" and (name not in self.values or name in self.provisional):
                self._give(name, found[axis], i)
            elif item.kind in ("name", "number") and unused[axis] is False:
                self._require(i, axis, pattern, item, of_strides)
        if pattern.rest_name is not None:
            rest = symbolic.rest_of(pattern, ndim)
            items = tuple(packed[axis] if unused[axis] else found[axis] for axis in range(ndim))
            self._match_rest(i, pattern, items[rest], unused[rest], of_strides)

    def _match_rest(
        self, i: int, pattern: Pattern, found: tuple[Any, ...], unused: list[Any], of_strides: bool
    ) -> None:
        name = pattern.rest_name or 0
        if None in unused or (name in self.unsure and name not in self.values):
            return self.doubt(name)
        if name not in self.values:
            self.provisional |= {(name, k) for k in range(len(found)) if unused[k]}
            return self._give(name, found, i)
        known = list(self.values[name])
        may_define = not self.arrays[i].is_new and not self.rules.arguments[i].spec.copy
        judge, is_same = self.judge(None if of_strides else [name]), len(known) == len(found)
        for k in range(len(found)) if is_same else ():
            if not unused[k] and may_define and (name, k) in self.provisional:
                known[k] = found[k]
                self.provisional.remove((name, k))
            is_same &= bool(unused[k]) or not judge(known[k] != found[k])
        if not is_same:
            axes = f"the axes from {pattern.rest_at}"
            if of_strides:
                axes = f"the strides of {axes}"
            self.fail(i, f"{axes} are {self.explain(Node('name', name))}, got {found}")
        self.values[name] = tuple(known)

    def check_dtype_and_shape(self, i: int) -> None:
        argument, array = self.rules.arguments[i], self.arrays[i]
        if argument.dtypes and all(array.dtype != dtype.torch for dtype in argument.dtypes):
            self.fail(i, f"expected dtype {argument.dtypes_text}, got {_text(array.dtype)}")
        if argument.shape:
            self._match(i, argument.shape, of_strides=False)
        if argument.device_type and array.device.type != "meta":
            is_its_type = torch.device(argument.device_type).type == array.device.type
            if not is_its_type or argument.device_index not in (None, array.device.index or 0):
                self.fail(i, f"expected device {argument.spec.device}, got {array.device}")

    def is_packed(self, i: int, judge: Judge) -> bool | None:
        """In the order that its spec names, if any."""
        argument, array = self.rules.arguments[i], self.arrays[i]
        if not argument.spec.contiguous or argument.order_like:
            return True
        order = symbolic.fastest_first(argument.order, len(array.shape))
        return array.has_strides(symbolic.packed(array.shape, order), judge)

    def check_layout(self, i: int) -> None:
        argument, array = self.rules.arguments[i], self.arrays[i]
        if argument.order_rank not in (None, len(array.shape)):
            self.fail_rank(i, f"{argument.order_rank}, for {argument.spec.contiguous}")
        if self.is_packed(i, surely) is False:
            order = {True: "C-contiguous", "F": "Fortran-contiguous"}.get(argument.spec.contiguous)
            self.fail_layout(i, f"{order or argument.spec.contiguous} memory")
        if argument.strides:
            self._match(i, argument.strides, of_strides=True)
        if argument.spec.index and all(surely(size > 0) for size in array.shape):
            last = sum(s * (size - 1) for s, size in zip(array.strides, array.shape, strict=True))
            if surely(last >= 2**31) or surely(math.prod(array.shape) >= 2**31):
                self.fail_layout(i, "a size and element offsets that fit in int32")
        judge = self.judge() if array.is_new and argument.strides else surely
        if (argument.spec.writes or array.is_new) and array.overlaps_itself(judge):
            self.fail_layout(i, "writable memory that does not overlap itself")

    def check_shared_device(self, i: int) -> None:
        argument, device = self.rules.arguments[i], self.arrays[i].device
        if argument.device_index is not None or device.type == "meta":
            return
        name, shared = self.leader = self.leader or (self.label(i), device)
        if device != shared:
            self.fail(i, f"expected device {shared} (from {name}), got {device}")

    def check_argument(self, i: int) -> None:
        self.check_dtype_and_shape(i)
        if not self.rules.arguments[i].spec.copy:
            self.check_layout(i)
        self.check_shared_device(i)

    def first_present(self, models: tuple[int, ...]) -> int | None:
        return next((model for model in models if model in self.arrays), None)

    def model_dtype(self, argument: Argument) -> tuple[Any, str]:
        """The dtype that it takes from those that it is like, or None, and how to say so."""
        for model in argument.dtype_like:
            if model in self.arrays:
                dtype, source = self.arrays[model].dtype, self.label(model)
            elif ~model in self.scalars:
                dtype, source = self.scalars[~model], self.rules.dimensions[~model].text
            else:
                continue
            return dtype, f"{_text(dtype)} (from {source})"
        return None, ""

    def strides_like_model(self, i: int, judge: Judge) -> list[Any] | None:
        """In C order where the model is absent. None where the order is not yet known."""
        model, shape = self.first_present(self.rules.arguments[i].order_like), self.arrays[i].shape
        if model is None:
            models = self.rules.arguments[i].order_like
            is_absent = models and not self.rules.arguments[models[-1]].spec.allocate
            return (
                symbolic.packed(shape, symbolic.fastest_first("C", len(shape)))
                if is_absent
                else None
            )
        if (ndim := len(self.arrays[model].shape)) != len(shape):
            self.fail_rank(i, f"{ndim}, for the order of {self.label(model)}")
        return (
            None
            if model in self.maybe_copied
            else symbolic.packed_like(shape, self.arrays[model], judge)
        )

    def check_related(self, i: int) -> None:
        argument, array = self.rules.arguments[i], self.arrays[i]
        dtype, text = self.model_dtype(argument)
        if dtype not in (None, array.dtype):
            self.fail(i, f"expected dtype {text}, got {_text(array.dtype)}")
        if (model := self.first_present(argument.shape_like)) is not None:
            shape = self.arrays[model].shape
            pairs = zip(shape, array.shape, strict=False)
            if len(shape) != len(array.shape) or any(surely(a != b) for a, b in pairs):
                self.fail(
                    i, f"expected shape {shape} (from {self.label(model)}), got {array.shape}"
                )
        for pattern, of_strides in (argument.shape, False), (argument.strides, True):
            if pattern is None or (of_strides and i in self.maybe_copied):
                continue
            for axis, item in symbolic.spread(pattern, len(array.shape)):
                if item.kind == "expression" and (
                    not of_strides or self._is_stride_unused(array, axis) is False
                ):
                    self._require(i, axis, pattern, item, of_strides)
        strides = None if i in self.maybe_copied else self.strides_like_model(i, surely)
        if strides and array.has_strides(strides, surely) is False:
            self.fail_layout(i, f"memory that is packed in the order of {argument.spec.like}")

    def check_relations(self, scope: int) -> None:
        for i in sorted(self.arrays):
            if self.rules.arguments[i].scope == scope:
                self.check_related(i)
        for condition in self.rules.conditions:
            judge = self.judge(condition.names)
            holds = self.evaluate(condition, judge) if condition.scope == scope else None
            if holds is not None and judge(holds == 0):
                raise ValueError(f"{condition.text} does not hold: {self.explain(condition.root)}")
