"""Reads the expressions in one launch: integers as a signature has them, and real numbers.

csrc/api/cuda_arguments.cpp reads a Real by field name, and evaluates it.
"""

import ast
import keyword
import math
import re
from typing import NamedTuple, NoReturn

from .._signature.dimensions import Dimensions
from .._signature.expressions import DEEPEST, ZERO, Expression, Node, Parser
from .c_types import SIZES

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_FUNCTIONS = ("sqrt", "rsqrt", "exp", "exp2", "log", "log2", "log10", "floor", "ceil", "abs")
_CONSTANTS = {"inf": math.inf, "pi": math.pi}
INTEGER_FUNCTIONS = ("min", "max", "cdiv", "prod", "next_power_of_2", "aligned", "itemsize")
# A struct may have a member called `in`, which Python would not take as a keyword argument.
KEYWORD_MARK = "_torchbridge"
_RESERVED = re.compile(rf"\b({'|'.join(keyword.kwlist)})(?= ?=[^=])")
_FLOAT_SUFFIX = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?)[fF]\b")

NO_EXPRESSION = Expression("0", ZERO)


class Real(NamedTuple):
    """A leaf is a "constant", an "integer" expression, or the "name" of a float parameter."""

    kind: str
    value: float = 0  # The constant, or the index of the parameter among the dimensions.
    expression: Expression = NO_EXPRESSION  # The integer, or the test of an "if".
    operands: tuple["Real", ...] = ()

    def expressions(self) -> list[Expression]:
        return [self.expression, *(one for part in self.operands for one in part.expressions())]


def _depth_of(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for one in level for child in ast.iter_child_nodes(one)]
    return depth


def text_of(node: ast.expr) -> str:
    return ast.unparse(node).replace(f"{KEYWORD_MARK}=", "=")


class Terms(Parser):
    """One of these serves a whole launch, so that the limit on terms is for all of it."""

    def __init__(self, text: str, names: Dimensions) -> None:
        super().__init__(text)
        self.names = names

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"the launch {self.text!r} {reason}")

    def has_name(self, name: str) -> bool:
        return name in self.names.indices or name in self.names.positions

    def type_of(self, name: str) -> str | None:
        index = self.names.indices.get(name)
        return None if index is None else self.names.all[index].type

    def items(self, text: str) -> tuple[list[ast.expr], list[ast.keyword]]:
        """What stands between the brackets of a call."""
        plain = _RESERVED.sub(rf"\1{KEYWORD_MARK}", _FLOAT_SUFFIX.sub(r"\1", text))
        try:
            tree = Parser(f"_({plain})").tree()
        except ValueError:
            tree = None
        if not isinstance(tree, ast.Call) or not isinstance(tree.func, ast.Name):
            self.refuse(
                f"has {text!r}, which is not a list of names and expressions; write those in"
                " Python's syntax, as in 'cdiv(N, 256)', 'D if flag else 1' and 'cast(x)'"
            )
        if _depth_of(tree) > 2 * DEEPEST:  # So that what reads the tree may recurse.
            self.refuse(f"is nested more than {DEEPEST} deep, which is the limit")
        return tree.args, tree.keywords

    def one(self, text: str) -> ast.expr:
        items, keywords = self.items(text)
        if len(items) != 1 or keywords:
            self.refuse(f"has {text!r} where it needs one expression")
        return items[0]

    def named(self, keywords: list[ast.keyword], what: str) -> dict[str, ast.expr]:
        found = {(one.arg or "").removesuffix(KEYWORD_MARK): one.value for one in keywords}
        if len(found) != len(keywords) or "" in found:
            self.refuse(f"must name each {what} once, as in name=value")
        return found

    def array(self, node: ast.expr, function: str) -> int:
        if not isinstance(node, ast.Name) or node.id not in self.names.positions:
            self.refuse(f"has {function}() of {text_of(node)}, which is not one of its arrays")
        return self.names.positions[node.id]

    def read(self, node: ast.expr, depth: int = 0, is_tested: bool = False) -> Node:
        match node:
            case ast.Name("true" | "false" as name):
                return self.number(name == "true")
            case ast.Name("multiprocessors" as name) if not self.has_name(name):
                return Node("multiprocessors")
            case ast.Call(ast.Name("itemsize"), [array], []):
                return Node("itemsize", self.array(array, "itemsize"))
            case ast.Call(ast.Name("aligned"), [array, size], []):
                address = Node("address", self.array(array, "aligned"))
                rest = self.combine("%", address, self.read(size, depth + 1))
                return self.combine("==", rest, ZERO)
            case ast.Call(ast.Name("aligned" | "itemsize")):
                self.refuse("must write those as aligned(x, bytes) and itemsize(x)")
            case ast.Call(ast.Name("sizeof"), [ast.Call(ast.Name("dtype" | "scalar_t"), [array])]):
                return Node("itemsize", self.array(array, "sizeof"))
            case ast.Call(ast.Name("sizeof"), [ast.Name(name)]) if name in SIZES:
                return self.number(SIZES[name])
            case ast.Call(ast.Name("sizeof")):
                self.refuse(f"has {text_of(node)} beside a dimension; write the number of bytes")
            case ast.Name(name) if name in self.names.positions or name in ("nullptr", "NULL"):
                self.refuse(
                    f"uses {name} in an expression, but a pointer can only be passed as it is; pass"
                    " an offset by itself, choose by 'if ...:' and 'else:', and test an optional"
                    " array by 'is not None'"
                )
            case ast.Name(name) | ast.Subscript(ast.Name(name)) if self.type_of(name) == "tuple":
                self.refuse(f"uses the tuple {name}; declare a name for each item, or use prod()")
            case ast.Set():
                self.refuse(f"has {text_of(node)}; write an array in square brackets")
            case ast.Attribute() | ast.Call(ast.Attribute()) | ast.Subscript():
                self.refuse(f"has {text_of(node)}; give a size or a stride a name in its Spec")
            case ast.Call(ast.Name("dtype" | "scalar_t")):
                self.refuse("may use a dtype only as a template argument; compare itemsize(x)")
            case ast.BinOp(op=ast.Div()):
                self.refuse(
                    "has / in an integer; write // to round down, or cdiv(a, b) to round up"
                )
            case ast.Name(name) | ast.Call(ast.Name("prod"), [ast.Name(name)]) if not self.has_name(
                name
            ):
                known = {*self.names.indices, *self.names.positions}
                listed = ", ".join(sorted(filter(str.isidentifier, known)))
                self.refuse(f"uses {name}, but the signature has no such name; it has {listed}")
        return super().read(node, depth, is_tested)

    def integer(self, node: ast.expr, is_tested: bool = False) -> Expression:
        root = self.read(node, 0, is_tested)
        return self.names.resolve(Expression(text_of(node), root))

    def is_real(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant(float()) | ast.BinOp(op=ast.Div() | ast.Pow()):
                return True
            case ast.Name(name):
                return self.type_of(name) == "float" if self.has_name(name) else name in _CONSTANTS
            case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
                return self.is_real(left) or self.is_real(right)
            case ast.UnaryOp(ast.USub(), operand):
                return self.is_real(operand)
            case ast.Call(ast.Name("min" | "max"), items):
                return any(map(self.is_real, items))
            case ast.Call(ast.Name(name)):
                return name in ("float", "double") or name.removesuffix("f") in (*_FUNCTIONS, "pow")
        return False

    def real(self, node: ast.expr) -> Real:
        def of(kind: str, *operands: ast.expr) -> Real:
            return Real(kind, operands=tuple(map(self.real, operands)))

        if not self.is_real(node):
            return Real("integer", expression=self.integer(node))
        match node:
            case ast.Constant(float(value)):
                return Real("constant", value)
            case ast.Name(name) if self.has_name(name):
                return Real("name", self.names.indices[name])
            case ast.Name(name):
                return Real("constant", _CONSTANTS[name])
            case ast.UnaryOp(_, operand):
                return of("*", ast.Constant(-1.0), operand)
            case ast.BinOp(left, what, right) if type(what) in _OPERATORS:
                return of(_OPERATORS[type(what)], left, right)
            case ast.IfExp(test, body, orelse):
                return of("if", body, orelse)._replace(expression=self.integer(test, True))
            case ast.Call(ast.Name("float" | "double"), [operand], []):
                return self.real(operand)
            case ast.Call(ast.Name("min" | "max" as name), [a, b], []):
                return of(name, a, b)
            case ast.Call(ast.Name("pow" | "powf"), [a, b], []):
                return of("**", a, b)
            case ast.Call(ast.Name(name), [operand], []) if name.removesuffix("f") in _FUNCTIONS:
                return of(name.removesuffix("f"), operand)
        self.refuse(
            f"has {text_of(node)!r}, but a real number may use only +, -, *, /, **, min(a, b),"
            f" max(a, b), and {', '.join(_FUNCTIONS)} of one argument"
        )
