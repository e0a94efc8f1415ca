"""Reads a launch: kernel<template arguments><<<grid, block, shared bytes>>>(arguments).

csrc/api/cuda_kernels.cpp reads these records by field name.
"""

import ast
import re
from typing import NamedTuple, NoReturn

from .._signature.dimensions import Dimensions
from .._signature.expressions import LONGEST, ONE, ZERO, Expression, Node, Parser
from .._signature.rules import Rules
from .._text import plain_text
from . import c_types

_FORM = "kernel<template arguments><<<grid, block, shared bytes>>>(arguments)"
_LAUNCH = re.compile(
    r"(?P<kernel>(?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*) ?(?:<(?P<templates>.*?)> ?)?"
    r"<<<(?P<configuration>[^<].*?)>>> ?\((?P<arguments>.*)\)"
)


class Operand(NamedTuple):
    """An argument, or a template argument."""

    # An argument is an "array", "real", "number" or "null". A template argument is a "number", a
    # "type" by its name, the "dtype of array", or the "dtype" that a parameter gives.
    kind: str
    text: str
    index: int = 0  # type: ignore[assignment]  # Among the signature's arrays, or its dimensions.
    expression: Expression = Expression("0", ZERO)


class Launch(NamedTuple):
    kernel: str
    templates: tuple[Operand, ...] | None
    grid: tuple[Expression, ...]  # Three, as for the block.
    block: tuple[Expression, ...]
    shared: Expression
    gives_shared: bool
    arguments: tuple[Operand, ...]

    @property
    def template_values(self) -> tuple[Expression, ...]:
        return tuple(one.expression for one in self.templates or () if one.kind == "number")


class _Reader:
    def __init__(self, text: str, rules: Rules, names: Dimensions) -> None:
        self._text, self._rules, self._names = text, rules, names
        self._parser = Parser(text)  # So that its limit on terms is for the whole launch.

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"the launch {self._text!r} {reason}")

    def items(self, text: str) -> list[ast.expr]:
        if not text.strip():
            return []
        try:
            tree = Parser(f"[{text}]").tree()
        except ValueError:
            tree = None
        if not isinstance(tree, ast.List) or "#" in text:
            self.refuse(
                f"has {text!r}, which is not a list of names and expressions; write those in"
                " Python's syntax, as in 'cdiv(N, 256)' and 'D if flag else 1'"
            )
        return tree.elts

    def expression(self, node: ast.expr) -> Expression:
        if isinstance(node, ast.Name) and node.id in ("true", "false"):
            return Expression(node.id, Node("number", int(node.id == "true")))
        for part in ast.walk(node):
            match part:
                case ast.BinOp(op=ast.Div()):
                    self.refuse("has /; write // to round down, or cdiv(a, b) to round up")
                case ast.Name("sizeof"):
                    self.refuse("has sizeof; write the number of bytes")
        root = self._parser.read(node)
        known = {*self._names.indices, *self._names.positions}
        for name in (one.value for one in root.walk() if isinstance(one.value, str)):
            if name not in known:
                listed = ", ".join(sorted(filter(str.isidentifier, known)))
                self.refuse(f"uses {name}, but the signature has no such name; it has {listed}")
        return self._names.resolve(Expression(ast.unparse(node), root))

    def sizes(self, node: ast.expr, what: str) -> tuple[Expression, ...]:
        match node:
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("dim3"), items, []):
                if not 1 <= len(items) <= 3:
                    self.refuse(f"must give its {what} one, two or three sizes")
            case _:
                items = [node]
        return (*map(self.expression, items), *[Expression("1", ONE)] * (3 - len(items)))

    def _type_of(self, name: str) -> str | None:
        index = self._names.indices.get(name)
        return None if index is None else self._rules.dimensions[index].type

    def template(self, node: ast.expr) -> Operand:
        match node:
            case ast.Call(ast.Name("dtype"), [ast.Name(name)], []) if name in self._names.positions:
                return Operand("dtype of array", name, self._names.positions[name])
            case ast.Call(ast.Name("dtype"), [ast.Name(name)], []) | ast.Name(name) if (
                self._type_of(name) == "dtype"
            ):
                return Operand("dtype", name, self._names.indices[name])
            case ast.Call(ast.Name("dtype")):
                self.refuse("may use dtype() only of an array or of a dtype parameter")
            case ast.Name(name) if name in c_types.BY_NAME and not self._type_of(name):
                return Operand("type", name)
        expression = self.expression(node)
        return Operand("number", expression.text, expression=expression)

    def argument(self, node: ast.expr) -> Operand:
        match node:
            case ast.Name(name) if name in self._names.positions:
                index = self._names.positions[name]
                if self._rules.arguments[index].device_type == "cpu":
                    self.refuse(f"passes {name}, which is on the CPU; pass its value as a scalar")
                return Operand("array", name, index)
            case ast.Name(name) if self._type_of(name) == "float":
                return Operand("real", name, self._names.indices[name])
            case ast.Name("nullptr" | "NULL") | ast.Constant(None):
                return Operand("null", "nullptr")
        expression = self.expression(node)
        return Operand("number", expression.text, expression=expression)

    def launch(self) -> Launch:
        if not (parts := _LAUNCH.fullmatch(self._text)) or not parts["kernel"].isascii():
            self.refuse(f"must have the form {_FORM}")
        configuration = self.items(parts["configuration"])
        if len(configuration) not in (2, 3):
            self.refuse(
                "must give a grid, a block and perhaps the shared bytes; the stream is torch's"
            )
        grid, *rest = configuration
        has_templates = parts["templates"] is not None
        return Launch(
            parts["kernel"],
            tuple(map(self.template, self.items(parts["templates"]))) if has_templates else None,
            self.sizes(grid, "grid"),
            self.sizes(rest[0], "block"),
            self.expression(rest[1]) if rest[1:] else Expression("0", ZERO),
            len(rest) == 2,
            tuple(map(self.argument, self.items(parts["arguments"]))),
        )


def parse_launches(
    texts: tuple[object, ...], rules: Rules, names: Dimensions
) -> tuple[Launch, ...]:
    launches = []
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"a launch is a string of the form {_FORM}; pass each one by itself")
        for part in filter(None, (" ".join(one.split()) for one in plain_text(text).split(";"))):
            if len(part) > LONGEST:
                raise ValueError(
                    f"the launch {part[:20]!r}... is past the limit of {LONGEST} characters"
                )
            launches.append(_Reader(part, rules, names).launch())
    if not launches:
        raise ValueError(f"an operator from CUDA source needs a launch, of the form {_FORM}")
    return tuple(launches)
