"""Shapes, strides and conditions, against a reference that lets Python evaluate them."""

import ast

import pytest
import torch
from capsules import Producer
from hypothesis import given
from hypothesis import strategies as st

from torchbridge import Signature, Spec


def expressions(names, numbers):
    def combined(sides):
        operators = st.sampled_from(["+", "-", "*", "//", "%"])
        return st.builds("({} {} {})".format, sides, operators, sides) | sides.map("-{}".format)

    return st.recursive(st.sampled_from(names) | numbers.map(str), combined, max_leaves=5)


def value_of(text, names):
    """None if any step divides by zero or leaves int64."""
    tree = ast.parse(text, mode="eval").body
    try:
        steps = [eval(ast.unparse(n), {}, names) for n in ast.walk(tree) if isinstance(n, ast.expr)]
    except ZeroDivisionError:
        return None
    return steps[0] if all(-(2**63) <= step < 2**63 for step in steps) else None


def outcome(*conditions, specs, arrays):
    try:
        return Signature(*conditions, **specs).bind(*arrays).dims
    except ValueError:
        return None


numbers = st.integers(0, 9) | st.sampled_from([2**31, 2**62, 2**63 - 1])
arithmetic = expressions(["A", "B", "s"], numbers)


@given(arithmetic, st.integers(2, 9), st.integers(2, 2**31), st.integers(-9, 9))
def test_arithmetic_is_pythons_within_int64(text, A, B, s):
    names = {"A": A, "B": B, "s": s}
    call = {
        "specs": {"x": Spec(shape=("A", "B"), strides=("s", None))},
        "arrays": [Producer((A, B), (s, 0), data=2**40)],
    }
    value = value_of(text, names)
    if value is None:
        assert outcome(f"{text} == 0", **call) is outcome(f"{text} != 0", **call) is None
        return
    written = str(value) if value > -(2**63) else f"{value + 1} - 1"
    for comparison in ("==", "!=", "<", "<=", ">", ">="):
        for other in (written, "A"):
            condition = f"{text} {comparison} {other}"
            assert outcome(condition, **call) == (names if eval(condition, {}, names) else None)


def spread(pattern, numbers):
    """Pairs each item with its number, or its tuple of them. None if the rank does not fit."""
    at = next((i for i, item in enumerate(pattern) if item in (..., "*R")), None)
    if at is not None and len(numbers) >= len(pattern) - 1:
        end = at + len(numbers) - len(pattern) + 1
        numbers = [*numbers[:at], tuple(numbers[at:end]), *numbers[end:]]
    return list(zip(pattern, numbers, strict=True)) if len(pattern) == len(numbers) else None


def reference(declared, tensors):
    found, unused = [], {}
    for (shape, strides), x in zip(declared, tensors, strict=True):
        sizes, axes = spread(shape, x.shape), spread(strides, range(x.ndim))
        if sizes is None or axes is None:
            return None
        found += sizes
        for item, axis in axes:
            if item is not ... and x.shape[axis] > 1 and x.numel():
                found.append((item, x.stride(axis)))
            elif item in ("A", "s"):
                unused.setdefault(item, torch.empty(x.shape).stride(axis))
    names = unused | {item.strip("*"): n for item, n in found if item in ("A", "B", "s", "*R")}
    for item, number in found:
        if item not in (None, ...) and eval(str(item).strip("*"), {}, names) != number:
            return None
    return names


@st.composite
def calls(draw):
    """Patterns that mostly fit their tensors, so that a refusal has one cause."""
    A, B, rest = draw(st.integers(0, 3)), draw(st.integers(0, 3)), draw(st.sampled_from([(), (2,)]))
    meanings = {"A": [A], "B": [B], "A+1": [A + 1], "A*B//2": [A * B // 2], 2: [2], None: [3]}
    meanings |= {"*R": rest, ...: [1, 2]}
    declared, tensors = [(("A", "B"), (...,))], [torch.empty(A, B)]
    for _ in range(draw(st.integers(1, 2))):
        shape = draw(st.lists(st.sampled_from([*meanings][:-2]), max_size=3))
        if draw(st.booleans()):
            shape.insert(draw(st.integers(0, len(shape))), draw(st.sampled_from(["*R", ...])))
        sizes = [size for item in shape for size in meanings[item]]
        if draw(st.integers(0, 5)) == 5:
            at = draw(st.integers(0, len(sizes)))
            sizes[at : at + 1] = draw(st.lists(st.integers(0, 3), max_size=2))
        strides = [..., *draw(st.lists(st.sampled_from([None, 1, "s", "A", "B+1"]), max_size=2))]
        steps = [draw(st.sampled_from([1, A, B + 1])) for _ in sizes]
        where = draw(st.integers(0, 1)) * len(declared)
        declared.insert(where, (shape, strides[:: draw(st.sampled_from([1, -1]))]))
        tensors.insert(where, torch.empty_strided(sizes, steps))
    return declared, tensors


@given(calls())
def test_patterns_agree_with_the_reference(call):
    declared, tensors = call
    specs = {f"x{i}": Spec(shape=shape, strides=steps) for i, (shape, steps) in enumerate(declared)}
    assert outcome(specs=specs, arrays=tensors) == reference(declared, tensors)


@pytest.mark.parametrize(
    ("within", "beyond", "message"),
    [
        ("N" + " " * 995 + "== 2", "N" + " " * 996 + "== 2", "longer than 1000"),
        ("N" + "+N" * 30 + "==62", "N" + "+N" * 31 + "==64", "more than 32 deep"),
        ("N+(" * 30 + "N" + ")" * 30 + ">0", "N+(" * 31 + "N" + ")" * 31 + ">0", "32 deep"),
        ("-" * 29 + "N<0", "-" * 990 + "N>0", "32 deep|not a name or an expression"),
        ("(" * 90 + "N" + ")" * 90 + ">0", "(" * 10**6, "longer than 1000"),
        (f"N in {tuple(range(200))}", "0<(" * 25 + "N" + ")<9" * 25, "more than 5000 terms"),
    ],
    ids=["length", "to the left", "to the right", "signs", "brackets", "terms"],
)
def test_the_limits(within, beyond, message):
    assert Signature(within, x=Spec(shape="N")).bind(torch.ones(2)).dims == {"N": 2}
    with pytest.raises(ValueError, match=message):
        Signature(beyond, x=Spec(shape="N"))


def test_next_power_of_2():
    signature = Signature(
        k=int, x=Spec(), out=Spec(like="x", shape="next_power_of_2(k)", allocate=True)
    )
    sizes = [len(signature.bind(k, torch.ones(1)).outputs[0]) for k in (-3, 0, 1, 2, 3, 8, 9)]
    assert sizes == [1, 1, 1, 2, 4, 8, 16]
    with pytest.raises(ValueError, match=r"next_power_of_2\(k\) overflows int64"):
        signature.bind(2**62 + 1, torch.ones(1))


def test_next_power_of_2_of_a_size_that_is_traced():
    @Signature(x=Spec(shape="N"), out=Spec(like="x", shape="next_power_of_2(N)", allocate=True)).op(
        "language::padded", tensors=True
    )
    def padded(x, out=None):
        out.fill_(1)

    graphs = []
    compiled = torch.compile(
        lambda x: padded(x).shape[0],
        dynamic=True,
        backend=lambda graph, _: graphs.append(graph) or graph,
    )
    assert [compiled(torch.ones(size)) for size in (5, 8, 9, 4)] == [8, 8, 16, 4]
    assert len(graphs) == 3
