"""A compiled signature: the records that csrc/api/declaration.cpp reads by field name.

csrc/contract/rules.hpp says more of each field.
"""

from typing import NamedTuple

from .. import _dtypes
from .expressions import Expression, Node
from .spec import Spec


class Dimension(NamedTuple):
    name: str | None  # None for a `...` that an output shares.
    text: str
    type: str  # That of a Scalar.
    scope: int = 0  # Each set of tied lists has a number from 1 on.
    optional: bool = False


class Pattern(NamedTuple):
    text: str
    items: tuple[Node, ...]  # Of kind "free", "number", "name" or "expression".
    rest_at: int | None
    rest_name: int | None
    expressions: tuple[Expression, ...]

    @property
    def given_names(self) -> set[int]:
        alone = {item.value for item in self.items if item.kind == "name"}
        return alone if self.rest_name is None else alone | {self.rest_name}

    @property
    def names(self) -> set[int]:
        return self.given_names.union(*(one.names for one in self.expressions))


class Argument(NamedTuple):
    name: str
    spec: Spec
    scope: int
    dtypes: tuple[_dtypes.DType, ...]
    dtypes_text: str
    dtype_like: tuple[int, ...]
    shape_like: tuple[int, ...]
    order_like: tuple[int, ...]
    depth: int
    shape: Pattern | None
    strides: Pattern | None
    order: str
    order_rank: int | None
    device_type: str
    device_index: int | None
    exclusive: bool
    strides_matter: bool
    choice: int | None
    wanted: Expression | None
    counted_by: int | None


class Parameter(NamedTuple):
    name: str
    kind: str  # "array", "output", "scratch", "scalar", "dimension", "stream" or "other".
    item: int | None = None  # An index into the arguments, or into the dimensions.
    by_position: bool = True
    by_keyword: bool = True
    is_hidden: bool = False  # From callers, as scratch memory is, and most dimensions.


class Rules(NamedTuple):
    parameters: tuple[Parameter, ...]  # A Signature has its own; a decorated function has all.
    arguments: tuple[Argument, ...]
    dimensions: tuple[Dimension, ...]
    conditions: tuple[Expression, ...]
    gives_tensors: bool = False
