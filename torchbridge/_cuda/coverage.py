"""Refuses an output that no kernel gets, and a stride that a kernel could not know."""

from collections.abc import Iterator, Sequence

from .._signature.expressions import ZERO, Expression, Node
from .._signature.rules import Argument, Rules
from .launches import Launch


def _equalities(root: Node) -> Iterator[tuple[Node, Node]]:
    """Those that hold wherever this is true, each both ways round."""
    if root.kind == "and":
        for operand in root.operands:
            yield from _equalities(operand)
    if root.kind == "==":
        left, right = root.operands
        if left.kind == "!=" and right == ZERO:  # As the `else` of that has it.
            left, right = left.operands
        yield from ((left, right), (right, left))


def _known_to(launch: Launch, rules: Rules) -> set[int]:
    """The sizes, the names that the launch passes, and those that a condition ties to them."""
    known = {name for one in rules.arguments if one.shape for name in one.shape.given_names}
    known |= {name for one in launch.passed_values for name in one.names}
    conditions = (*rules.conditions, launch.condition)
    equalities = [pair for one in conditions for pair in _equalities(one.root)]
    for _ in equalities:  # One may depend on another.
        for name, value in equalities:
            if name.kind == "name" and known.issuperset(Expression("", value).names):
                known.add(name.value)
    return known


def _free_stride(argument: Argument, known: set[int], rules: Rules) -> str | None:
    if (strides := argument.strides) is None or argument.spec.contiguous:
        return None
    if strides.rest_at is not None and strides.rest_name is None:
        return "..."
    if any(item.kind == "free" for item in strides.items):
        return "None"
    # A flag that chooses among layouts may also choose among launches.
    flags = {i for i, one in enumerate(rules.dimensions) if one.type == "bool"}
    return next((rules.dimensions[i].text for i in sorted(strides.names - known - flags)), None)


def check_coverage(rules: Rules, launches: Sequence[Launch]) -> None:
    for index, argument in enumerate(rules.arguments):
        is_new = argument.spec.allocate and argument.spec.fill is None
        if is_new and not any(launch.takes(index) for launch in launches):
            raise ValueError(f"no launch is passed {argument.name}, so it would never be written")
    for launch in launches:
        known = _known_to(launch, rules)
        # A tensor map has the strides in it.
        for operand in (one for one in launch.operands if one.kind in ("array", "cast")):
            argument = rules.arguments[operand.array]
            if stride := _free_stride(argument, known, rules):
                raise ValueError(
                    f"{argument.name} may have any stride where it has {stride}, but the launch of"
                    f" {launch.kernel} is not passed that; give it a name and pass it, or declare"
                    " contiguous=True"
                )
