"""A batch of one or none passes wherever a batch of two does."""

import random

import pytest
from torch import ones
from torch._subclasses import FakeTensorMode

from torchbridge import Signature, Spec
from torchbridge._signature.fake import new_outputs

ROWS = Spec(shape=(None, "D"), strides=("ld", 1))
BATCHES = pytest.mark.parametrize("n", [0, 1, 2])


@BATCHES
@pytest.mark.parametrize("condition", ["ld % 8 == 0", "ld > D", "ld == D + 4"])
def test_a_condition_may_need_the_arrays_own_stride(n, condition):
    assert Signature(condition, x=ROWS).bind(ones(4, 16)[:n, :12]).dims["ld"] == 16


@BATCHES
def test_what_fails_for_two_rows_fails_for_fewer(n):
    with pytest.raises(ValueError, match=r"ld % 8 == 0 does not hold: ld = 12 \(from x\)"):
        Signature("ld % 8 == 0", x=ROWS).bind(ones(4, 12)[:n])


def test_the_packed_stride_comes_first():
    assert Signature("ld % 8 == 0", x=ROWS).bind(ones(4, 16)[:1, :8]).dims["ld"] == 8


@BATCHES
def test_the_stride_may_come_from_a_later_argument(n):
    signature = Signature("ld % 8 == 0", bias=ROWS, x=ROWS)
    assert signature.bind(ones(1, 12), ones(4, 16)[:n, :12]).dims["ld"] == 16


@BATCHES
def test_each_name_takes_the_stride_that_it_needs(n):
    other = Spec(strides=("other", 1))
    signature = Signature("ld % 8 == 0", "other % 4 == 0", y=other, x=ROWS)
    dims = signature.bind(ones(4, 15)[:1, :12], ones(4, 16)[:n, :12]).dims
    assert (dims["other"], dims["ld"]) == (12, 16)


@BATCHES
@pytest.mark.parametrize(("own", "theirs"), [(("ld", 1), ("ld+0", 1)), (("*S",), ("*S",))])
def test_another_arguments_strides_may_depend_on_it(n, own, theirs):
    signature = Signature(x=Spec(strides=own), y=Spec(strides=theirs))
    dims = signature.bind(ones(4, 16)[:n, :12], ones(4, 16)[:, :12]).dims
    assert dims in ({"ld": 16}, {"S": (16, 1)})


@BATCHES
def test_an_output_may_need_it(n):
    out = Spec("float32", (3, "D+2"), strides=("ld", 1), allocate=True)
    assert Signature(x=ROWS, out=out).bind(ones(4, 16)[:n, :12]).outputs[0].stride() == (16, 1)


@BATCHES
def test_a_trace_gives_the_same_output(n):
    out = Spec("float32", (3, "ld"), allocate=True)
    pad = Signature("ld % 8 == 0", x=ROWS, out=out).op("unused::pad")(lambda x, out: None)
    assert pad(ones(4, 16)[:n, :12]).shape == (3, 16)
    with FakeTensorMode():
        assert pad(ones(4, 16)[:n, :12]).shape == (3, 16)


def test_a_tuple_takes_each_stride_from_an_axis_that_uses_it():
    spec, wide = Spec(strides="*S"), ones(2, 100)
    bind = Signature(a=spec, b=spec, c=spec).bind
    assert bind(wide[:1, :4], ones(2, 8)[:, :4], wide[:1, :4]).dims["S"] == (8, 1)
    with pytest.raises(ValueError, match=r"c: .* S = \(4, 1\).* got \(100, 1\)"):
        bind(wide[:1, :4], ones(2, 4), wide[:, :4])


@BATCHES
def test_a_caller_may_pass_the_arrays_own_strides(n):
    x = ones(4, 16)[:n, :12]
    assert Signature(x=Spec(strides="*S"))(lambda x, *, S: len(S))(x, S=x.stride()) == 2
    assert Signature(x=ROWS)(lambda x, *, ld: ld)(x, ld=x.stride(0)) in (12, 16)


STRIDES = [("s", 1), ("t", 1), ("s", "t"), ("2*s", 1), ("s+t", 1), ("s", None), ("*R",), ("*R", 1)]


def is_described_by(tensor, pattern, dims):
    wanted = []
    for item in pattern:
        wanted += dims["R"] if item == "*R" else [eval(str(item), {}, dims)]
    found = zip(tensor.shape, tensor.stride(), wanted, strict=True)
    return not tensor.numel() or all(n == 1 or want in (None, got) for n, got, want in found)


def test_the_kernel_gets_true_strides_and_a_trace_agrees_on_random_declarations():
    choose, memory, passed = random.Random(0).choice, ones(100), 0
    for _ in range(1500):
        patterns = [choose(STRIDES) for _ in range(choose([2, 3, 4]))]
        specs = [Spec(shape=(None, "D"), strides=pattern) for pattern in patterns[:-1]]
        out = Spec("float32", (choose([1, 3]), "D"), strides=patterns[-1], allocate=True)
        conditions = choose([(), (), ["s % 8 == 0"], ["s == t"], ["s + t >= 12"]])
        try:
            signature = Signature(*conditions, **dict(zip("abc", specs, strict=False)), out=out)
        except ValueError:  # It uses a name that no argument gives.
            continue
        for _ in range(6):
            shapes = [(choose([0, 1, 1, 2]), 4) for _ in specs]
            arrays = [memory.as_strided(shape, (choose([4, 8, 16]), 1)) for shape in shapes]
            try:
                bound = signature.bind(*arrays)
            except ValueError:
                continue
            (real,) = bound.outputs
            for tensor, pattern in zip([*arrays, real], patterns, strict=True):
                assert is_described_by(tensor, pattern, bound.dims)
            (fake,) = new_outputs(signature._rules, dict(zip("abc", arrays, strict=False)), ["out"])
            assert is_described_by(real, fake.stride(), {})
            passed += 1
    assert passed > 1000
