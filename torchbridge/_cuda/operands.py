"""Reads a launch's arguments. csrc/api/cuda_arguments.cpp reads an Operand by field name."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from .._signature.expressions import Expression
from .c_types import Path
from .terms import NO_EXPRESSION, Real, Terms, text_of

_MOST_MAP_AXES = 5


class Operand(NamedTuple):
    """An argument, or a part of one. A "struct" or a "list" is followed by its parts."""

    kind: str  # Or else "null", "array", "cast", "tensor map", "number" or "real".
    text: str
    path: Path
    array: int = -1  # An index into the signature's arrays.
    expression: Expression = NO_EXPRESSION  # The number, or a tensor map's swizzle.
    real: Real = Real("constant")
    box: tuple[Expression, ...] = ()
    length: int = 0  # Of a list.

    def expressions(self) -> list[Expression]:
        return [self.expression, *self.real.expressions(), *self.box]

    @property
    def place(self) -> str:
        """For messages: "parameter 2", or "the member a.b[1] of parameter 2"."""
        first, *steps = self.path
        member = "".join(f".{one}" if isinstance(one, str) else f"[{one}]" for one in steps)
        parameter = f"parameter {int(first) + 1}"
        return f"the member {member.removeprefix('.')} of {parameter}" if member else parameter


def _array(terms: Terms, node: ast.expr, function: str) -> int:
    index = terms.array(node, function)
    if str(terms.names.specs[text_of(node)].device).startswith("cpu"):
        terms.refuse(f"passes {text_of(node)}, which is on the CPU; pass its value as a scalar")
    return index


def _tensor_map(terms: Terms, call: ast.Call, path: Path) -> Operand:
    options = terms.named(call.keywords, "option of tensor_map")
    box, swizzle = options.pop("box", None), options.pop("swizzle", ast.Constant(0))
    if len(call.args) != 1 or options or not isinstance(box, ast.List | ast.Tuple):
        terms.refuse("must write a descriptor as tensor_map(x, box=[rows, columns], swizzle=0)")
    if not 1 <= len(box.elts) <= _MOST_MAP_AXES:
        terms.refuse(
            f"must give a box one size for each axis, of which it may have {_MOST_MAP_AXES}"
        )
    return Operand(
        "tensor map",
        f"tensor_map({text_of(call.args[0])})",
        path,
        _array(terms, call.args[0], "tensor_map"),
        terms.integer(swizzle),
        box=tuple(map(terms.integer, box.elts)),
    )


def read_operands(terms: Terms, node: ast.expr, path: Path) -> Iterator[Operand]:
    text = text_of(node)
    match node:
        case ast.Name(name) if name in terms.names.positions:
            yield Operand("array", text, path, _array(terms, node, ""))
        case ast.Name("nullptr" | "NULL") | ast.Constant(None):
            yield Operand("null", "nullptr", path)
        case ast.Call(ast.Name("cast"), [array], []):
            yield Operand("cast", text, path, _array(terms, array, "cast"))
        case ast.Call(ast.Name("tensor_map")):
            yield _tensor_map(terms, node, path)
        case ast.Call(ast.Name("struct"), [], keywords):
            yield Operand("struct", "struct(...)", path)
            for name, value in terms.named(keywords, "member of a struct").items():
                if not name.isascii():
                    terms.refuse(f"has the member {name}, whose name must be ASCII")
                yield from read_operands(terms, value, (*path, name))
        case ast.Call(ast.Name("cast" | "struct")):
            terms.refuse("must write those as cast(x) and struct(member=value, ...)")
        case ast.List(items) | ast.Tuple(items):
            yield Operand("list", text, path, length=len(items))
            for place, item in enumerate(items):
                yield from read_operands(terms, item, (*path, place))
        case _ if terms.is_real(node):
            yield Operand("real", text, path, real=terms.real(node))
        case _:
            yield Operand("number", text, path, expression=terms.integer(node))
