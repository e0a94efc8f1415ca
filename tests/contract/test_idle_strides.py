"""A batch of one or none passes wherever a batch of two does."""

import pytest
from torch import ones
from torch._subclasses import FakeTensorMode

from torchbridge import Signature, Spec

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
    pad = Signature("ld % 8 == 0", x=ROWS, out=out).op("idle::pad")(lambda x, out: None)
    assert pad(ones(4, 16)[:n, :12]).shape == (3, 16)
    with FakeTensorMode():
        assert pad(ones(4, 16)[:n, :12]).shape == (3, 16)
