import sys

import numpy as np
import pytest
import torch
from support import ONLY_A_LOCAL
from torch import ones

from torchbridge import Signature, Spec

rmsnorm = Signature(
    "D % 8 == 0",
    "ld % 8 == 0",
    x=Spec(("float16", "bfloat16"), ("T", "D"), strides=("ld", 1), align=16),
    weight=Spec(like="x", shape=("D",), contiguous=True),
    out=Spec(like="x", allocate=True, restrict=True),
)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_an_output_is_new_unless_it_is_passed(dtype):
    x, weight = ones(4, 24, dtype=dtype)[:, 8:], ones(16, dtype=dtype)
    for args in (rmsnorm.bind(x, weight), rmsnorm.bind(x, weight, out=None)):
        (out,) = args.outputs
        assert (out.dtype, out.shape, out.stride(), out._version) == (dtype, x.shape, (16, 1), 0)
        assert (args.ptrs[2], args.device) == (out.data_ptr(), torch.device("cpu"))
        assert args.views[2].exporting_obj is out
    assert rmsnorm.bind(x, weight, out).outputs[0] is out
    assert out._version == 1


def test_outputs_come_in_order_and_outlive_the_bind():
    signature = Signature(
        like=Spec(like="pair", allocate=True),
        x=Spec(shape=(..., "N")),
        pair=Spec(like="x", shape=(2, ..., "N//2"), allocate=True),
        total=Spec("int64", (), allocate=True),
    )
    total = np.zeros((), "i8")
    with signature.bind(x=np.ones((3, 4, 7), "f2"), total=total) as args:
        like, pair, passed = args.outputs
    assert (like.shape, like.dtype) == (pair.shape, pair.dtype) == ((2, 3, 4, 3), torch.float16)
    assert passed is total
    assert sys.getrefcount(like) == ONLY_A_LOCAL
    with pytest.raises(BufferError, match="released"):
        args.outputs
    with pytest.raises(ValueError, match=r"pair: the axes from 1 are ... = \(3,\) \(from x\)"):
        signature.bind(x=ones(3, 4), pair=ones(2, 5, 2))


@pytest.mark.parametrize(
    ("fields", "strides"),
    [
        ({}, (60, 20, 5, 1)),
        ({"contiguous": "F"}, (1, 2, 6, 24)),
        ({"contiguous": torch.channels_last}, (60, 1, 15, 3)),
        ({"strides": (..., 1)}, (60, 20, 5, 1)),
        ({"strides": (..., "ld", 1)}, (120, 40, 10, 1)),
        ({"strides": (..., "own", 1)}, (60, 20, 5, 1)),
        ({"strides": (..., "(W+7)//8*8", 1)}, (96, 32, 8, 1)),
        ({"strides": (..., 1, None)}, (60, 20, 1, 4)),
        ({"strides": (1, ...)}, (1, 40, 10, 2)),
    ],
)
def test_the_layout_of_a_new_output(fields, strides):
    signature = Signature(
        x=Spec(shape=(..., "W"), strides=(..., "ld", 1)),
        out=Spec(like="x", allocate=True, **fields),
    )
    assert signature.bind(ones(2, 3, 4, 10)[..., :5]).outputs[0].stride() == strides


@pytest.mark.parametrize("align", [16, 256, 4096])
def test_a_new_output_is_aligned(align):
    signature = Signature(out=Spec("float32", (3, 5), align=align, allocate=True))
    outputs = [signature.bind().outputs[0] for _ in range(8)]
    assert {(out.data_ptr() % align, out.shape) for out in outputs} == {(0, (3, 5))}


@pytest.mark.parametrize(
    ("conditions", "fields", "message"),
    [
        ((), {"shape": "N-5"}, r"out: .* negative .* N-5 = -2 with N = 3 \(from x\)"),
        ((), {"shape": (2**40, 2**40)}, "out: .* overflow"),
        ((), {"shape": 2**50, "index": "int32"}, "out: .* fit in int32"),
        ((), {"shape": (2**50, 3), "strides": (2, 1)}, "out: .* overlap itself"),
        (("ld % 2 == 0",), {"shape": (2**50, 3), "strides": ("ld", 1)}, r"ld = 3 \(from out\)"),
        (("N > 3",), {"shape": 2**50}, "N > 3 does not hold"),
    ],
)
def test_every_rule_is_checked_before_memory_is_asked_for(conditions, fields, message):
    out = Spec(like="x", allocate=True, **fields)
    signature, x = Signature(*conditions, x=Spec(shape="N", writes=True), out=out), ones(3)
    with pytest.raises(ValueError, match=message):
        signature.bind(x)
    assert (x._version, sys.getrefcount(x)) == (0, ONLY_A_LOCAL)


def test_a_failed_allocation_marks_nothing(quiet):
    signature = Signature(x=Spec(writes=True), out=Spec("int8", 2**60, allocate=True))
    x = ones(3)
    with pytest.raises(RuntimeError, match="allocate"):
        signature.bind(x)
    assert (x._version, sys.getrefcount(x)) == (0, ONLY_A_LOCAL)


def test_torchs_defaults_do_not_move_an_output():
    x, weight = ones(2, 8).half(), ones(8).half()
    with torch.device("meta"):
        assert rmsnorm.bind(x, weight).outputs[0].device == x.device


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.complex64], ids=str)
@pytest.mark.parametrize("align", [1, 4096])
def test_a_deterministic_program_gets_what_torch_empty_gives(dtype, align, deterministic):
    (out,) = Signature(out=Spec(dtype, 500, allocate=True, align=align)).bind().outputs
    torch.testing.assert_close(out, torch.empty(500, dtype=dtype), equal_nan=True)
