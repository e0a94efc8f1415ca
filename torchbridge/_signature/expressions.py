"""Integer arithmetic and logic on a signature's names. They are parsed, and never run."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from .._text import plain_text

LONGEST, DEEPEST, MOST_TERMS = 1000, 32, 5000

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
DIVISIONS = ("//", "%", "cdiv")
_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//"}
_SYMBOLS |= {ast.Mod: "%", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<="}
_SYMBOLS |= {ast.Gt: ">", ast.GtE: ">=", ast.And: "and", ast.Or: "or"}
# Python's own parser would warn on stderr of "1if" and of some strings.
_NOISY = re.compile(r"""['"]|\b\d[\w.]*?(?:and|else|for|if|in|is|not|or)""")


class Node(NamedTuple):
    """A leaf is a "number", or has a name, which is an index once compiled.

    Those are "name", "prod", "truth" for a name that is only tested, and "present". A launch of
    CUDA source also has "multiprocessors", and an array's "address" and "itemsize".
    """

    kind: str
    value: Any = 0
    operands: tuple["Node", ...] = ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()


class Expression(NamedTuple):
    text: str
    root: Node
    scope: int = 0  # Of a condition; see Dimension.

    @property
    def names(self) -> list[Any]:
        """Of the dimensions whose values it reads."""
        return [node.value for node in self.root.walk() if node.kind in ("name", "prod", "truth")]


ZERO, ONE = Node("number", 0), Node("number", 1)


def next_power_of_2(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


class Parser:
    def __init__(self, text: str) -> None:
        self.text, self.terms = text, 0

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{self.text!r} {reason}")

    def tree(self) -> ast.expr:
        if len(self.text) > LONGEST:
            raise ValueError(
                f"{self.text[:20]!r}... is longer than {LONGEST} characters, which is the limit"
            )
        try:
            if not _NOISY.search(self.text.partition("#")[0]):
                return ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            pass
        self.refuse(
            "is not a name or an expression; give one item for each axis, as in ('M', 'K+1'), and"
            " write a condition in Python's syntax, as in 'K % 8 == 0 and not flag'"
        )

    def number(self, value: int) -> Node:
        if not -(2**63) <= value < 2**63:
            self.refuse("overflows: each number must fit in int64")
        return Node("number", int(value))

    def combine(self, kind: str, *operands: Node) -> Node:
        """Works out constants at once, so that what can never be evaluated is refused now."""
        if kind in DIVISIONS and operands[1] == ZERO:
            self.refuse("divides by zero")
        if kind == "if" and operands[0].kind == "number":
            return operands[1 if operands[0].value else 2]
        if kind == "and" and ZERO in operands:
            return ZERO
        if len(operands) == 1:
            return operands[0]
        if any(operand.kind != "number" for operand in operands):
            return Node(kind, 0, operands)
        functions = ARITHMETIC | COMPARISONS | {"and": lambda _, b: b, "or": lambda a, b: a or b}
        return self.number(functools.reduce(functions[kind], (one.value for one in operands)))

    def pair_up(self, kind: str, operands: list[Node]) -> Node:
        if len(operands) == 1:
            return operands[0]
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        return self.combine(kind, *(self.pair_up(kind, half) for half in halves))

    def compare(self, left: ast.expr, what: ast.cmpop, right: ast.expr, depth: int) -> Node:
        match left, what, right:
            case ast.Name(name), ast.Is() | ast.IsNot(), ast.Constant(None):
                found = Node("present", name)
            case _, ast.In() | ast.NotIn(), ast.Tuple(items) | ast.List(items) | ast.Set(items):
                tests = [self.compare(left, ast.Eq(), item, depth) for item in items]
                found = self.combine("or", *tests) if tests else ZERO
            case _ if type(what) in _SYMBOLS:
                sides = self.read(left, depth), self.read(right, depth)
                return self.combine(_SYMBOLS[type(what)], *sides)
            case _:
                self.refuse("may use 'is' only as in 'bias is None', and 'in' as in 'D in (1, 2)'")
        return self.combine("==", found, ZERO) if isinstance(what, ast.Is | ast.NotIn) else found

    def read(self, node: ast.expr, depth: int = 0, is_tested: bool = False) -> Node:
        depth, self.terms = depth + 1, self.terms + 1
        if depth > DEEPEST:
            self.refuse(f"is nested more than {DEEPEST} deep, which is the limit")
        if self.terms > MOST_TERMS:  # Chains and 'in' repeat their operands.
            self.refuse(f"has more than {MOST_TERMS} terms once it is spelled out; split it")
        match node:
            case ast.Name(name):
                return Node("truth" if is_tested else "name", name)
            case ast.Constant(int(value)):
                return self.number(value)
            case ast.UnaryOp(ast.USub(), operand):
                return self.combine("-", ZERO, self.read(operand, depth))
            case ast.UnaryOp(ast.Not(), operand):
                return self.combine("==", self.read(operand, depth, True), ZERO)
            case ast.BinOp(left, what, right) if type(what) in _SYMBOLS:
                sides = self.read(left, depth), self.read(right, depth)
                return self.combine(_SYMBOLS[type(what)], *sides)
            case ast.BoolOp(logic, [*tested, last]):
                first = [self.read(one, depth, True) for one in tested]
                return self.combine(
                    _SYMBOLS[type(logic)], *first, self.read(last, depth, is_tested)
                )
            case ast.IfExp(test, body, orelse):
                branches = [self.read(branch, depth, is_tested) for branch in (body, orelse)]
                return self.combine("if", self.read(test, depth, True), *branches)
            case ast.Compare(left, ops, others):
                pairs = zip(pairwise([left, *others]), ops, strict=True)
                return self.combine("and", *(self.compare(a, op, b, depth) for (a, b), op in pairs))
            case ast.Call(ast.Name("prod"), [ast.Name(name)], []):
                return Node("prod", name)
            case ast.Call(ast.Name("min" | "max" as kind), [_, _, *_] as all, []) | ast.Call(
                ast.Name("cdiv" as kind), [_, _] as all, []
            ):
                return self.pair_up(kind, [self.read(one, depth) for one in all])
            case ast.Call(ast.Name("next_power_of_2"), [operand], []):
                least = self.read(operand, depth)
                if least.kind == "number":
                    return self.number(next_power_of_2(least.value))
                return Node("next_power_of_2", 0, (least,))
            case ast.Call():
                self.refuse(
                    "may call only min(a, b), max(a, b), cdiv(a, b), next_power_of_2(a), and"
                    " prod(B) for '*B'"
                )
            case ast.Tuple():
                self.refuse(
                    "is not one value; give one item for each axis, as in ('M', 'K'), or in C and"
                    ' C++ as in "M, K"'
                )
        part = ast.unparse(node)
        self.refuse(
            "may use only names, integers, +, -, *, //, %, comparisons, logic and five functions,"
            f" but it has {part!r}"
        )


def parse_axis(text: str) -> Expression:
    parser = Parser(text)
    return Expression(text, parser.read(parser.tree()))


def parse_condition(text: str) -> Expression:
    parser = Parser(plain_text(text).strip())
    tree = parser.tree()
    root = parser.read(tree, is_tested=True)
    is_logic = isinstance(tree, ast.Compare | ast.BoolOp | ast.IfExp | ast.Name)
    if not is_logic and not isinstance(getattr(tree, "op", None), ast.Not):
        raise ValueError(f"the condition {parser.text!r} must be a comparison, as in 'K % 8 == 0'")
    if root == ZERO:
        raise ValueError(f"the condition {parser.text!r} can never hold")
    return Expression(parser.text, root)
