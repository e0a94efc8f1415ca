"""Reads the parts of a launch that are C++, with the signature's names in it."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._signature.expressions import DEEPEST, Expression
from .terms import INTEGER_FUNCTIONS, NO_EXPRESSION, Terms

_TOKEN = re.compile(r"\d[\w.]*|\w+|::|<<|[<>=!]=|&&|\|\||//|\*\*|\S")
# Nothing else reaches the compiler, so the text cannot hold a statement, a string or a comment.
_OF_CPP = re.compile(r"[\w.]+|::|<<|>>|[<>=!]=|&&|\|\||\*\*|[-+*/%&|^~!?:]", re.ASCII)
_ONLY_CPP = re.compile(r"<<|>>|!(?!=)|&&|\|\||\?|\b\d+[uUlL]")
_NAMES_CPP = re.compile(r"::|\bsizeof\b")
_OF_PYTHON = ("and", "or", "not", "if", "else", "in", "is", "None", "True", "False")
_TYPE_FUNCTIONS = ("dtype", "scalar_t")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


class Hole(NamedTuple):
    """What each call fills in: a "number", the "dtype" of something, or its "scalar_t"."""

    kind: str
    text: str
    expression: Expression = NO_EXPRESSION


Template = tuple[str | Hole, ...]


class _Group(NamedTuple):
    opener: str
    items: list["_Item"]


_Item = list[str | _Group]


def _plain(item: _Item) -> str:
    return " ".join(
        f"{one.opener}{', '.join(map(_plain, one.items))}{_CLOSERS[one.opener]}"
        if isinstance(one, _Group)
        else one
        for one in item
    )


def _is_call(item: _Item, at: int) -> bool:
    following = item[at + 1] if at + 1 < len(item) else None
    return isinstance(following, _Group) and following.opener == "("


class _Reader:
    def __init__(self, terms: Terms) -> None:
        self._terms = terms

    def _is_name(self, item: _Item, at: int) -> bool:
        """Of the signature's. `::T` is the source's T."""
        word = item[at]
        if not isinstance(word, str) or "::" in item[max(at - 1, 0) : at + 2]:
            return False
        return self._terms.has_name(word) or word == "multiprocessors"

    def _opens_template(self, item: _Item) -> bool:
        """For a `<` after this, which otherwise compares."""
        if not item or not isinstance(item[-1], str) or not item[-1].isidentifier():
            return False
        return not self._is_name(item, len(item) - 1)

    def group(self, tokens: Iterator[str], opener: str, depth: int) -> _Group:
        """At depth 0 it ends with the tokens."""
        if depth > DEEPEST:
            self._terms.refuse(f"is nested more than {DEEPEST} deep, which is the limit")
        items: list[_Item] = [[]]
        for token in tokens:
            if depth and token == _CLOSERS[opener]:
                return _Group(opener, items)
            if opener == "(" and token == ">" and items[-1][-1:] == [">"]:
                items[-1][-1] = ">>"  # Elsewhere that closes two templates.
                continue
            if token == ",":
                items.append([])
            elif token in _CLOSERS and (token != "<" or self._opens_template(items[-1])):
                items[-1].append(self.group(tokens, token, depth + 1))
            else:
                items[-1].append(token)
        if depth:
            self._terms.refuse(f"has a {opener} in its template arguments that is not closed")
        return _Group(opener, items)

    def _is_expression(self, item: _Item) -> bool:
        """Whether it has no name of the source's, and no type."""
        for at, one in enumerate(item):
            if isinstance(one, _Group):
                if one.opener == "<" or not all(map(self._is_expression, one.items)):
                    return False
            elif self._is_name(item, at):
                if self._terms.type_of(one) == "dtype" and "is" not in item:
                    return False
            elif one in INTEGER_FUNCTIONS:
                if not _is_call(item, at):
                    return False
            elif one.isidentifier() and one not in (*_OF_PYTHON, "true", "false"):
                return False
        return True

    def has_a_value(self, item: _Item) -> bool:
        """Whether it uses a name of the signature's, other than in a type."""
        for at, one in enumerate(item):
            if not isinstance(one, _Group):
                if self._is_name(item, at):
                    return True
            elif one.opener != "<" and item[at - 1] not in _TYPE_FUNCTIONS:
                return any(map(self.has_a_value, one.items)) or self.has_a_value(item[at + 1 :])
        return False

    def _number(self, item: _Item) -> Hole:
        expression = self._terms.integer(self._terms.one(_plain(item)))
        return Hole("number", expression.text, expression)

    def _type(self, item: _Item) -> Hole:
        match self._terms.one(_plain(item)):
            case ast.Call(ast.Name(kind), [ast.Name(name)], []) if (
                name in self._terms.names.positions or self._terms.type_of(name) == "dtype"
            ):
                return Hole(kind, name)
        self._terms.refuse(f"may use {item[0]}() only of an array or of a dtype parameter")

    def parts_of_group(self, group: _Group) -> list[str | Hole]:
        if group.opener == "{":
            self._terms.refuse("has { in a template argument; give that a name in the source")
        parts: list[str | Hole] = [group.opener]
        for place, item in enumerate(group.items):
            if place:
                parts.append(", ")
            parts += self.parts(item)
        return [*parts, _CLOSERS[group.opener]]

    def parts(self, item: _Item) -> list[str | Hole]:
        if item and self._is_expression(item) and not _ONLY_CPP.search(_plain(item)):
            return [self._number(item)]
        parts: list[str | Hole] = []
        at = 0
        while at < len(item):
            one, is_own_call = item[at], _is_call(item, at) and "::" not in item[at - 1 : at]
            if at and isinstance(one, str) and "::" not in item[at - 1 : at + 1]:
                parts.append(" ")
            if isinstance(one, _Group):
                parts += self.parts_of_group(one)
            elif is_own_call and one in _TYPE_FUNCTIONS:
                parts.append(self._type(item[at : at + 2]))
                at += 1
            elif (
                is_own_call and self._is_expression(item[at : at + 2]) and one in INTEGER_FUNCTIONS
            ):
                parts.append(self._number(item[at : at + 2]))
                at += 1
            elif self._is_name(item, at):
                is_type = self._terms.type_of(one) == "dtype"
                parts.append(Hole("dtype", one) if is_type else self._number([one]))
            elif _OF_CPP.fullmatch(one) and one not in ("if", "else"):
                parts.append(one)
            else:
                self._terms.refuse(
                    f"has {one} in the template argument {_plain(item)!r}, which is C++; put each"
                    " expression of Python's in brackets of its own"
                )
            at += 1
        return parts


def read_template(text: str, terms: Terms) -> Template:
    """`text` is what stands between < and >. The result has those too."""
    reader = _Reader(terms)
    return tuple(reader.parts_of_group(reader.group(iter(_TOKEN.findall(text)), "<", 0)))


def split_off_shared(configuration: str, terms: Terms) -> tuple[str, Template]:
    """Takes out the bytes of shared memory if they are a constant of the source's, and leaves 0."""
    if not _NAMES_CPP.search(configuration):
        return configuration, ()
    reader = _Reader(terms)
    items = reader.group(iter(_TOKEN.findall(configuration)), "(", 0).items
    shared = items[2] if len(items) > 2 else []
    # A dimension outside a template would be compiled again for each of its values.
    if reader.has_a_value(shared) or not _NAMES_CPP.search(_plain(shared)):
        return configuration, ()
    others = [*map(_plain, items[:2]), "0", *map(_plain, items[3:])]
    return ", ".join(others), tuple(reader.parts(shared))
