"""Reads launches: if condition: kernel<template arguments><<<grid, block, shared>>>(arguments).

csrc/api/cuda_kernels.cpp reads a Launch by field name.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._signature.dimensions import Dimensions
from .._signature.expressions import DEEPEST, LONGEST, ONE, ZERO, Expression, Node
from .._text import plain_text
from .operands import Operand, read_operands
from .templates import Hole, Template, read_template, split_off_shared
from .terms import NO_EXPRESSION, Terms

_FORM = "kernel<template arguments><<<grid, block, shared bytes>>>(arguments)"
_LAUNCH = re.compile(
    r"(?P<kernel>(?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*) ?(?:<(?P<templates>.*?)> ?)?"
    r"<<<(?P<configuration>[^<].*?)>>> ?\((?P<arguments>.*)\)"
)
_HEAD = re.compile(r"(?:(?P<word>if|elif|else if)\b(?P<test>[^:]*)|else ?): ?(?P<rest>.*)")
_COMMENT = re.compile(r"#.*|/\*[^*]*\*/")
ALWAYS = Expression("True", ONE)


class Launch(NamedTuple):
    condition: Expression
    kernel: str
    template: Template
    grid: tuple[Expression, ...]  # Three, as for the block.
    block: tuple[Expression, ...]
    shared: Expression
    shared_in_cpp: Template  # Or else that, such as sizeof(Tile<dtype(x)>).
    gives_shared: bool
    cluster: tuple[Expression, ...]  # Three, or none.
    cooperative: bool
    programmatic: bool
    operands: tuple[Operand, ...]

    @property
    def template_values(self) -> tuple[Expression, ...]:
        holes = [one for one in self.template + self.shared_in_cpp if isinstance(one, Hole)]
        return tuple(one.expression for one in holes if one.kind == "number")

    @property
    def passed_values(self) -> list[Expression]:
        """All that the kernel learns from its arguments and its template arguments."""
        return [*self.template_values, *(e for one in self.operands for e in one.expressions())]

    @property
    def counts_multiprocessors(self) -> bool:
        every = self.condition, *self.grid, *self.block, self.shared, *self.cluster
        roots = [one.root for one in (*every, *self.passed_values)]
        return any(node.kind == "multiprocessors" for root in roots for node in root.walk())

    def takes(self, array: int) -> bool:
        return any(one.array == array for one in self.operands)


def _sizes(terms: Terms, node: ast.expr, what: str) -> tuple[Expression, ...]:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("dim3"), items, []):
            if not 1 <= len(items) <= 3:
                terms.refuse(f"must give its {what} one, two or three sizes")
        case _:
            items = [node]
    return (*map(terms.integer, items), *[Expression("1", ONE)] * (3 - len(items)))


def _flag(terms: Terms, attributes: dict[str, ast.expr], name: str) -> bool:
    root = terms.integer(attributes.get(name, ast.Constant(False))).root
    if root not in (ZERO, ONE):
        terms.refuse(f"must give {name} as True or False; to choose, write 'if ...:' and 'else:'")
    return root == ONE


def _read_launch(terms: Terms, text: str, condition: Expression) -> Launch:
    if not (parts := _LAUNCH.fullmatch(text)) or not parts["kernel"].isascii():
        terms.refuse(f"must have the form {_FORM}")
    in_python, shared_in_cpp = split_off_shared(parts["configuration"], terms)
    configuration, keywords = terms.items(in_python)
    if len(configuration) not in (2, 3):
        terms.refuse(
            "must give a grid, a block and perhaps the shared bytes; the stream is torch's"
        )
    attributes = terms.named(keywords, "attribute")
    for name in attributes.keys() - {"cluster", "cooperative", "programmatic"}:
        terms.refuse(f"has {name}=, but the attributes are cluster, cooperative and programmatic")
    arguments, keywords = terms.items(parts["arguments"])
    if keywords:
        terms.refuse("must pass its arguments by position; only those of struct() have names")
    grid, block, *shared = configuration
    shared_bytes = terms.integer(shared[0]) if shared else NO_EXPRESSION
    if shared_in_cpp:
        shared_bytes = shared_bytes._replace(text="the source's constant")
    return Launch(
        condition,
        parts["kernel"],
        () if parts["templates"] is None else read_template(parts["templates"], terms),
        _sizes(terms, grid, "grid"),
        _sizes(terms, block, "block"),
        shared_bytes,
        shared_in_cpp,
        bool(shared),
        _sizes(terms, attributes["cluster"], "cluster") if "cluster" in attributes else (),
        _flag(terms, attributes, "cooperative"),
        _flag(terms, attributes, "programmatic"),
        tuple(
            one
            for place, node in enumerate(arguments)
            for one in read_operands(terms, node, (place,))
        ),
    )


def _is_whole(statement: str) -> bool:
    head = _HEAD.fullmatch(statement)
    if head and not head["rest"]:
        return True
    is_closed = statement.endswith(")") and statement.count("(") == statement.count(")")
    return is_closed and ">>>" in statement


def _statements(text: str) -> Iterator[tuple[str, int | None]]:
    """Each with its indentation, or with None if it follows a semicolon on its line."""
    statement, column = "", None
    for line in text.splitlines():
        pieces = _COMMENT.sub(lambda found: " " * len(found[0]), line).split(";")
        for place, piece in enumerate(pieces):
            if not statement:
                column = None if place else len(piece) - len(piece.lstrip())
            statement = " ".join([statement, *piece.split()]).strip()
            if len(statement) > LONGEST:
                raise ValueError(
                    f"the launch {statement[:20]!r}... is past the limit of {LONGEST} characters"
                )
            if statement and (place + 1 < len(pieces) or _is_whole(statement)):
                yield statement, column
                statement = ""
    if statement:
        yield statement, column


class _Reader:
    """A condition governs the launch on its line, or else the indented launches below it."""

    def __init__(self, names: Dimensions) -> None:
        self._names = names
        self._tests: list[Expression] = []  # Of the `if` that an `else` may still follow.

    def _condition(self, terms: Terms, head: re.Match[str]) -> Expression:
        if head["word"] == "if":
            self._tests = []
        elif not self._tests:
            terms.refuse("must come straight after a launch that has 'if condition:'")
        if len(self._tests) == DEEPEST:
            terms.refuse(f"is past the limit of {DEEPEST} branches")
        texts = [f"not ({one.text})" for one in self._tests]
        roots = [Node("==", 0, (one.root, ZERO)) for one in self._tests]
        if head["word"]:
            self._tests.append(test := terms.integer(terms.one(head["test"]), is_tested=True))
            texts.append(test.text)
            roots.append(test.root)
        else:
            self._tests = []
        return Expression(" and ".join(texts), Node("and", 0, tuple(roots)))

    def read(self, text: str) -> Iterator[Launch]:
        statements = list(_statements(text))[::-1]
        while statements:
            statement, column = statements.pop()
            terms = Terms(statement, self._names)
            if not (head := _HEAD.fullmatch(statement)):
                self._tests = []
                yield _read_launch(terms, statement, ALWAYS)
                continue
            condition = self._condition(terms, head)
            if head["rest"]:
                following, indent = statements[-1] if statements else ("", 0)
                if (indent is None or indent > (column or 0)) and not _HEAD.match(following):
                    terms.refuse(
                        "has another launch on its line, or indented below it; if the condition is"
                        " for both, start each on a new line, and if not, do not indent the second"
                    )
                yield _read_launch(terms, head["rest"], condition)
                continue
            indent = statements[-1][1] if statements else None
            if indent is None or indent <= (column or 0):
                terms.refuse("needs a launch after the colon, or indented on the next line")
            while statements and (statements[-1][1] is None or statements[-1][1] >= indent):
                terms = Terms(statements.pop()[0], self._names)
                if _HEAD.match(terms.text):
                    terms.refuse("is inside another condition; join the two with 'and'")
                yield _read_launch(terms, terms.text, condition)


def parse_launches(texts: tuple[object, ...], names: Dimensions) -> tuple[Launch, ...]:
    reader, launches = _Reader(names), list[Launch]()
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"a launch is a string of the form {_FORM}; pass each one by itself")
        launches += reader.read(plain_text(text))
    if not launches:
        raise ValueError(f"an operator from CUDA source needs a launch, of the form {_FORM}")
    return tuple(launches)
