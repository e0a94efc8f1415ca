"""Tracing and the real call, on seeded random declarations of the whole language."""

import random
from collections import Counter

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from torchbridge import Signature, Spec
from torchbridge._signature.fake import new_outputs

AXES = ["M", "N", "M", "N", "k", 2, "N+1", "cdiv(M, 2)", "min(M, k)", "M if flag else N", "k or N"]
AXES += ["next_power_of_2(N)"]
AXES += ["prod(B)", "M//(k-2)", "M if y is None else 3", "m"]
STRIDES = [None, None, 1, 1, "ld", "ld", "s", "N", "cdiv(N, 4)*4", "1 if flag else M"]
CONDITIONS = ["ld % 2 == 0", "ld == 1 or s == 1", "N in (2, 3)", "flag or M > 1", "0 < k <= N"]
CONDITIONS += ["y is None or M != 2", "prod(B) < 3", "ld >= N", "m != N"]
DTYPES = [torch.float32] * 12 + [torch.int8]


def any_spec(draw, models, is_output):
    def one_in(odds):
        return draw.randrange(odds) == 0

    fields = {"like": draw.choice(models) if models and not one_in(3) else None}
    if not fields["like"] or one_in(3):
        fields["shape"] = ["*B"] * one_in(4) + draw.choices(AXES, k=2)
    fields["dtype"] = "float32" if not fields["like"] or one_in(5) else None
    if one_in(2):
        fields["strides"] = [draw.choice([..., ..., "*S"]), *draw.choices(STRIDES, k=2)]
    if one_in(6 if "strides" in fields else 2):
        fields["contiguous"] = draw.choice([True, "F", "like" if fields["like"] else True])
    if is_output:
        wanted = draw.choice([True, True, "flag", "y is not None", "M > 2"])
        return Spec(**fields, allocate=wanted, fill=draw.choice([None, None, 0.5]))
    copy = one_in(2)
    return Spec(**fields, copy=copy, writes=not copy and one_in(4), align=16 if copy else 1)


def any_signature(draw):
    first = {"strides": (..., *draw.choice([("ld", "s"), ("ld", 1), ("s", "ld")]))}
    parameters = {"x": Spec(shape=("*B", "M", "N"), copy=draw.random() < 0.5, **first)}
    parameters |= {"k": int | None, "flag": bool, "dtype": torch.dtype | None}
    parameters["y"] = Spec(**vars(any_spec(draw, ["x"], False)) | {"optional": True})
    models = ["x", "y or x", "dtype or x"]
    if draw.random() < 0.3:
        parameters["items"] = [Spec(shape=("m", "N"), strides=("step", 1), copy=True)]
        parameters["more"] = [any_spec(draw, ["items", "x"], draw.random() < 0.5)]
    parameters["out"] = any_spec(draw, models, True)
    if draw.random() < 0.3:
        parameters["last"] = any_spec(draw, [*models, "out"], True)
    return Signature(*draw.sample(CONDITIONS, draw.randrange(2)), **parameters)


def any_tensor(draw, shape):
    order = list(range(len(shape)))
    if draw.random() < 0.3:
        draw.shuffle(order)
    strides, span = [0] * len(shape), draw.choice([1] * 7 + [2])
    for axis in reversed(order):
        strides[axis] = span * (draw.random() > 0.08)
        span = span * max(shape[axis], 1) + draw.choice([0, 0, 0, 1, 2])
    return torch.zeros(span + 1, dtype=draw.choice(DTYPES)).as_strided(
        shape, strides, draw.randrange(2)
    )


def any_call(draw, signature, sizes):
    M, N = draw.choices(sizes, k=2)
    shape = [*draw.choices(sizes, k=draw.choice([0, 0, 1])), M, N]
    named = {"x": any_tensor(draw, shape), "flag": draw.random() < 0.5}
    named |= {"k": draw.choice([None, 0, 2, N, N]), "dtype": draw.choice([None, *DTYPES])}
    for name in "y", "out":
        if draw.random() < (0.6 if name == "y" else 0.1):
            named[name] = any_tensor(draw, draw.choice([shape, shape, draw.choices(shape, k=2)]))
    if "items" in signature._parameters:
        shapes = [(draw.choice(sizes), N) for _ in range(draw.randrange(3))]
        named["items"] = [any_tensor(draw, one) for one in shapes]
        if not signature._parameters["more"][0].allocate:
            named["more"] = [any_tensor(draw, one) for one in shapes]
    return named


def layouts(value, number=int):
    if isinstance(value, torch.Tensor):
        shape, strides = [list(map(number, axes)) for axes in (value.shape, value.stride())]
        taken = [
            stride if size > 1 and all(shape) else None
            for size, stride in zip(shape, strides, strict=True)
        ]
        return value.dtype, shape, taken
    return value and [layouts(one, number) for one in value]


def outcome(call):
    try:
        return call()
    except ValueError as error:
        return error


def cases(seed, count, sizes):
    draw = random.Random(seed)
    while count:
        if isinstance(signature := outcome(lambda: any_signature(draw)), ValueError):
            continue
        count -= 1
        names = [one.name for one in signature._rules.arguments if one.spec.allocate]
        for _ in range(8):
            named = any_call(draw, signature, sizes)
            real = outcome(lambda: signature.bind(**named).outputs)  # noqa: B023
            if not isinstance(real, ValueError):
                real = [
                    None if name in named else one for name, one in zip(names, real, strict=True)
                ]
            yield signature, named, names, real


@pytest.mark.parametrize("seed", range(4))
def test_with_plain_sizes_they_agree_in_full(seed):
    verdicts = Counter()
    for signature, named, names, real in cases(seed, 300, [0, 1, 1, 2, 2, 3, 3, 4]):
        traced = outcome(lambda: new_outputs(signature._rules, named, names))  # noqa: B023
        context = signature, named, real, traced
        assert isinstance(traced, ValueError) == isinstance(real, ValueError), context
        verdicts[isinstance(real, ValueError)] += 1
        if not isinstance(real, ValueError):
            assert layouts(traced) == layouts(real), context
    assert min(verdicts[True], verdicts[False]) > 400


def symbolic_trace(signature, named, names):
    """Also gives the guards that the trace added."""
    environment = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=environment)
    fakes = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda t: mode.from_tensor(t.detach(), static_shapes=False), named
    )
    before = len(environment.guards)
    with mode:
        return outcome(lambda: new_outputs(signature._rules, fakes, names)), environment.guards[
            before:
        ]


def hint(number):
    return number if isinstance(number, int) else number.node.hint


@pytest.mark.parametrize("seed", range(2))
def test_with_symbolic_sizes_a_trace_refuses_no_good_call_and_has_its_layouts(seed):
    verdicts = Counter()
    for signature, named, names, real in cases(seed, 25, [1, 2, 3, 3, 4, 5]):
        try:
            traced, _ = symbolic_trace(signature, named, names)
        except (RuntimeError, ZeroDivisionError):  # Torch's own, for an impossible output.
            assert isinstance(real, ValueError)
            continue
        verdicts[isinstance(real, ValueError), isinstance(traced, ValueError)] += 1
        if not isinstance(real, ValueError):
            assert not isinstance(traced, ValueError), (signature, named, traced)
            assert layouts(traced, hint) == layouts(real), (signature, named)
    assert min(verdicts[False, False], verdicts[True, True]) > 20


CHECKED = Signature(
    "D % 8 == 0 and ld % 8 == 0",
    "T in (2, 3) or D > 100",
    "group > 0",
    x=Spec("float32", ("T", "D"), strides=("ld", 1), copy=True),
    weight=Spec(like="x", shape="D//group", contiguous=True, index="int32"),
    total=Spec(like="x", writes=True),
    group=int,
    out=Spec(like="x", shape=("T", "cdiv(D, 8)"), allocate=True),
)
GOOD = {"x": torch.ones(3, 16), "weight": torch.ones(8), "total": torch.ones(3, 16), "group": 2}


@pytest.mark.parametrize("x", [torch.ones(3, 16), torch.ones(16, 3).T, torch.ones(3, 24)[:, :16]])
def test_a_check_adds_no_guard(x):
    (out,), guards = symbolic_trace(CHECKED, GOOD | {"x": x}, ["out"])
    assert ([hint(size) for size in out.shape], guards) == ([3, 2], [])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"group": -1}, "weight: axis 0 is D//group|group > 0 does not hold"),
        ({"x": torch.ones(3, 16).half()}, "x: expected dtype float32, got float16"),
        ({"weight": torch.ones(8, 2)}, "weight: expected rank 1"),
        ({"weight": torch.ones(8).half()}, r"weight: expected dtype float32 \(from x\)"),
        ({"weight": torch.ones(1).expand(8)}, "weight: expected C-contiguous"),
        ({"total": torch.ones(1, 16)}, "total: expected shape"),
        ({"total": torch.ones(16).expand(3, 16)}, "total: .* does not overlap itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_symbolic_trace_refuses_what_is_surely_wrong(wrong, message):
    with pytest.raises(ValueError, match=message):
        raise symbolic_trace(CHECKED, GOOD | wrong, ["out"])[0]
