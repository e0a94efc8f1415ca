"""Integer arithmetic and comparisons on a signature's names. They are parsed, and never run."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

LONGEST, DEEPEST = 200, 16

_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_FUNCTIONS = dict(_OPERATORS.values())


class Step(NamedTuple):
    kind: str  # "number", "name" or an operator.
    value: Any = 0  # The number; the name, or once compiled its index.


class Expression(NamedTuple):
    text: str
    steps: tuple[Step, ...]  # In postfix order.

    @property
    def names(self) -> list[Any]:
        return [step.value for step in self.steps if step.kind == "name"]

    def evaluate(self, values: Mapping[Any, Any]) -> Any:
        """For constants and for symbolic sizes. csrc/contract/dimensions.cpp serves real calls."""
        stack: list[Any] = []
        for kind, value in self.steps:
            if kind in _FUNCTIONS:
                right = stack.pop()
                stack[-1] = _FUNCTIONS[kind](stack[-1], right)
            else:
                stack.append(values[value] if kind == "name" else value)
        return stack[0]


def _combine(left: list[Step], right: list[Step], what: ast.AST, text: str) -> list[Step]:
    """Works out constants at once, so that what can never be evaluated is refused now."""
    symbol, function = _OPERATORS[type(what)]
    if symbol in ("//", "%") and right == [Step("number", 0)]:
        raise ValueError(f"{text!r} divides by zero")
    if len(left) == len(right) == 1 and left[0].kind == right[0].kind == "number":
        return _number(int(function(left[0].value, right[0].value)), text)
    return [*left, *right, Step(symbol)]


def _number(value: int, text: str) -> list[Step]:
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{text!r} overflows: each number must fit in int64")
    return [Step("number", value)]


def _arithmetic(node: ast.AST, text: str, depth: int = 1) -> list[Step]:
    if depth > DEEPEST:
        raise ValueError(f"{text!r} is nested more than {DEEPEST} deep, which is the limit")
    match node:
        case ast.Name(name):
            return [Step("name", name)]
        case ast.Constant(int(value)) if not isinstance(value, bool):
            return _number(value, text)
        case ast.UnaryOp(ast.USub(), operand):
            return _combine(
                _number(0, text), _arithmetic(operand, text, depth + 1), ast.Sub(), text
            )
        case ast.BinOp(left, what, right) if type(what) in _OPERATORS:
            sides = (_arithmetic(side, text, depth + 1) for side in (left, right))
            return _combine(next(sides), next(sides), what, text)
        case ast.Tuple():
            raise ValueError(
                f"{text!r} is not one value; give one item for each axis, as in ('M', 'K')"
            )
    raise ValueError(
        f"{text!r} may use only names, integers, +, -, *, // and %, but it has"
        f" {ast.unparse(node)!r}"
    )


def _tree(text: str) -> ast.AST:
    if len(text) > LONGEST:
        raise ValueError(
            f"{text[:20]!r}... is longer than {LONGEST} characters, which is the limit"
        )
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        raise ValueError(
            f"{text!r} is not a name or an expression; give one item for each axis, as in"
            " ('M', 'K+1'), and write a condition as in 'K % 8 == 0'"
        ) from None


def parse_axis(text: str) -> Expression:
    return Expression(text, tuple(_arithmetic(_tree(text), text)))


def parse_condition(text: str) -> Iterator[Expression]:
    """One for each comparison in a chain, leaving out those that always hold."""
    text = text.strip()
    tree = _tree(text)
    if not isinstance(tree, ast.Compare) or any(type(op) not in _OPERATORS for op in tree.ops):
        raise ValueError(
            f"the condition {text!r} must be a comparison by ==, !=, <, <=, > or >=;"
            " pass several conditions in place of 'and'"
        )
    sides = [_arithmetic(side, text) for side in (tree.left, *tree.comparators)]
    for (left, right), what in zip(pairwise(sides), tree.ops, strict=True):
        steps = _combine(left, right, what, text)
        if steps == [Step("number", 0)]:
            raise ValueError(f"the condition {text!r} can never hold")
        if len(steps) > 1:
            yield Expression(text, tuple(steps))
