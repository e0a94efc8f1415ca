"""Each rule that a Spec can state, with its error."""

import numpy as np
import pytest
import torch
from capsules import Producer
from torch import ones

from torchbridge import Signature, Spec


def refusal(signature, *arrays):
    with pytest.raises(ValueError) as caught:
        signature.bind(*arrays)
    return str(caught.value)


@pytest.mark.parametrize("rest", [..., "...", "*B"])
@pytest.mark.parametrize("middle", [(), (3,), (3, 0, 5), (1,) * 20])
def test_any_number_of_axes(rest, middle):
    signature = Signature(x=Spec(shape=("M", rest, "N")))
    named = {"B": middle} if rest == "*B" else {}
    assert signature.bind(ones(2, *middle, 7)).dims == {"M": 2, "N": 7, **named}
    assert refusal(signature, ones(2)).startswith("x: expected rank 2 or more, shape (M, ")


def test_only_named_axes_are_shared():
    unnamed = Signature(x=Spec(shape=(..., "N")), y=Spec(shape=(..., "N")))
    assert unnamed.bind(ones(2, 3), ones(4, 5, 3)).dims == {"N": 3}
    named = Signature(x=Spec(shape=("*B", "N")), y=Spec(shape=(2, "*B")))
    assert named.bind(ones(4, 5, 3), ones(2, 4, 5)).dims == {"B": (4, 5), "N": 3}
    for y, found in [(ones(2, 4), "(4,)"), (ones(2, 5, 4), "(5, 4)")]:
        expected = f"y: the axes from 1 are B = (4, 5) (from x), got {found}"
        assert refusal(named, ones(4, 5, 3), y) == expected


def test_arithmetic_may_use_a_later_arguments_name():
    signature = Signature(offsets=Spec(shape="B+1"), x=Spec(shape=("B", "2*B", "B//2")))
    assert signature.bind(ones(4), ones(3, 6, 1)).dims == {"B": 3}
    expected = "offsets: axis 0 is B+1 = 4 with B = 3 (from x), got 3"
    assert refusal(signature, ones(3), ones(3, 6, 1)) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("H % 8 == 0", "H % 8 == 0 does not hold: H = 20 (from q)"),
        ("G < H <= 16", "G < H <= 16 does not hold: H = 20 (from q)"),
        ("H * H == G", "H * H == G does not hold: H = 20 (from q), G = 0 (from k)"),
        ("H % G == 0", "H % G == 0 divides by zero: H = 20 (from q), G = 0 (from k)"),
        (f"H * {2**62} > 0", f"H * {2**62} > 0 overflows int64: H = 20 (from q)"),
    ],
)
def test_a_condition_names_its_values(condition, message):
    signature = Signature(condition, q=Spec(shape="H"), k=Spec(shape="G"))
    assert refusal(signature, ones(20), ones(0)) == message


def test_a_rule_about_an_absent_argument_is_passed_over():
    signature = Signature(
        "N // G == 2",
        x=Spec(shape=("N", "G+1")),
        y=Spec(like="g"),
        g=Spec(shape="G", optional=True),
    )
    assert signature.bind(ones(4, 9), np.ones(1)).dims == {"N": 4}
    assert signature.bind(ones(4, 3), ones(2), ones(2)).dims == {"N": 4, "G": 2}
    assert "does not hold" in refusal(signature, ones(9, 3), ones(2), ones(2))


def test_strides_count_elements():
    rows = Signature(x=Spec(strides=("ld", 1)), y=Spec(strides=(..., "2*ld", None)))
    x = ones(4, 10)[:, :6]
    assert rows.bind(x, np.ones((3, 2, 20))[..., ::2]).dims == {"ld": 10}
    assert rows.bind(np.ones((4, 10))[::-1], np.ones((2, 20))[::-1]).dims == {"ld": -10}
    assert refusal(rows, x.T, x) == (
        "x: the stride of axis 1 is 1, got 10; pass a copy with strides (ld, 1)"
    )
    assert "axis 0 is 2*ld = 20 with ld = 10 (from x), got 10" in refusal(rows, x, x)
    assert "x: expected rank 2, strides (ld, 1), got rank 1" in refusal(rows, x[0], x)


def test_a_tuple_of_strides():
    signature = Signature(x=Spec(strides="*S"), y=Spec(strides="*S"))
    assert signature.bind(ones(4, 6).T, ones(2, 6).T).dims == {"S": (1, 6)}
    assert "S = (1, 6) (from x), got (4, 1)" in refusal(signature, ones(4, 6).T, ones(6, 4))


def test_a_stride_that_is_never_taken_matches_anything():
    one = Signature(x=Spec(strides=("ld", 1)))
    for x, ld in [(ones(4, 9)[:1, :6], 6), (ones(4, 9).T[:, :1], 1), (ones(9, 5).T[:0], 9)]:
        assert one.bind(x).dims == {"ld": ld}
    assert one.bind(ones(4, 9)[:, :0]).dims == {"ld": 1}
    two = Signature(x=Spec(strides=("ld", 1)), y=Spec(strides=("ld", 1)))
    row, rows = ones(4, 7)[:1, :6], ones(4, 9)[:, :6]
    assert two.bind(row, rows).dims == two.bind(rows, row).dims == {"ld": 9}


def test_like_follows_a_chain_and_yields_to_what_is_explicit():
    signature = Signature(
        a=Spec(like="b"),
        b=Spec(like="x", shape=("N",)),
        x=Spec(("float16", "float32")),
        mask=Spec("bool", like="x"),
    )
    a, b, x, mask = ones(3), ones(3), ones(2, 5), ones(2, 5).bool()
    assert signature.bind(a, b, x, mask).dims == signature.bind(a, b, x, mask.numpy()).dims
    for arrays, message in [
        ((a, b, x.half(), mask), "a: expected dtype float16 (from x), got float32"),
        ((ones(4), b, x, mask), "a: expected shape (3,) (from b), got (4,)"),
        ((a, b, x, mask.T), "mask: expected shape (2, 5) (from x), got (5, 2)"),
        ((a, b, x, x), "mask: expected dtype bool, got float32"),
    ]:
        assert refusal(signature, *arrays) == message


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (2, 3, 4, 5, 6)])
def test_orders_agree_with_torch(shape):
    format = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    backwards = [*reversed(range(len(shape)))]
    plain = ones(shape)
    for x in (plain, plain.to(memory_format=format), ones(shape[::-1]).permute(backwards)):
        for order, fits in [
            (torch.contiguous_format, x.is_contiguous()),
            ("F", x.permute(backwards).is_contiguous()),
            (format, x.is_contiguous(memory_format=format)),
        ]:
            signature = Signature(x=Spec(contiguous=order))
            if fits:
                assert signature.bind(x).ptrs == (x.data_ptr(),)
            else:
                assert f"got strides {x.stride()}" in refusal(signature, x)


def test_channels_last_has_one_rank():
    signature = Signature(x=Spec(contiguous=torch.channels_last))
    assert "expected rank 4, for channels_last, got rank 1" in refusal(signature, ones(2))


@pytest.mark.parametrize(
    ("shape", "strides", "fits"),
    [
        ((2**31 - 1,), (1,), True),
        ((2**31,), (0,), False),
        ((2,), (2**31 - 1,), True),
        ((2,), (2**31,), False),
        ((2,), (-(2**31) - 1,), False),
        ((1, 2), (2**40, 1), True),
        ((0, 2**40), (1, 1), True),
    ],
)
def test_a_32_bit_index(shape, strides, fits):
    signature, x = Signature(x=Spec(index=torch.int32)), Producer(shape, strides, data=2**40)
    if fits:
        assert signature.bind(x).views[0].shape == shape
    else:
        assert "fit in int32" in refusal(signature, x)


def output(*arguments, **fields):
    return Spec(*arguments, allocate=True, **fields)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Spec(shape=(..., "*B")), "only one item"),
        (lambda: Spec(shape="N/2"), "may use only"),
        (lambda: Spec(shape="N**2"), "may use only"),
        (lambda: Spec(shape="abs(N)"), "may call only"),
        (lambda: Spec(shape="N+"), "not a name or an expression"),
        (lambda: Spec(shape="N//(2-2)"), "divides by zero"),
        (lambda: Spec(shape=f"N+{2**63}"), "overflows"),
        (lambda: Spec(shape="1-2"), "cannot have size -1"),
        (lambda: Spec(contiguous="A"), "contiguous must be"),
        (lambda: Spec(contiguous=torch.preserve_format), "needs like="),
        (lambda: Spec(index="int16"), "index must be"),
        (lambda: Spec(like=Spec()), "name of another argument"),
        (lambda: output(optional=True), "drop optional"),
        (lambda: Signature(Spec()), "by its argument's name"),
        (lambda: Signature("N", x=Spec(shape="N")), "must be a comparison"),
        (lambda: Signature("1 > 2"), "can never hold"),
        (lambda: Signature("M > 0", x=Spec(shape="N")), "uses M"),
        (lambda: Signature("B > 0", x=Spec(shape="*B")), "uses B"),
        (lambda: Signature(x=Spec(shape="N+1")), "uses N"),
        (lambda: Signature(x=Spec(shape=("*N", "N"))), "rename one"),
        (lambda: Signature(x=Spec(like="y")), "must name another"),
        (lambda: Signature(x=Spec(like="y"), y=Spec(like="x")), "leads back"),
        (lambda: Signature(x=Spec(shape="N", strides=(2, 1))), "no rank fits"),
        (lambda: Signature(x=Spec(shape="N", contiguous=torch.channels_last)), "no rank fits"),
        (lambda: Signature(y=output(shape=2)), "needs one dtype"),
        (lambda: Signature(y=output(["int8", "uint8"], 2)), "needs one dtype"),
        (lambda: Signature(x=Spec(optional=True), y=output(like="x")), "needs one dtype"),
        (lambda: Signature(y=output("int8")), "size is unknown"),
        (lambda: Signature(y=output("int8", "N")), "size is unknown"),
        (lambda: Signature(y=output("int8", (None,))), "size is unknown"),
        (lambda: Signature(x=Spec(shape=...), y=output("int8", ...)), "size is unknown"),
        (lambda: Signature(x=Spec(shape="N", optional=True), y=output("int8", "N")), "unknown"),
    ],
)
def test_a_declaration_that_can_never_work(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()
