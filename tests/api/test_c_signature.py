"""Signatures through table 1.1 of the C API, against the same declarations in Python."""

import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from capsules import Producer
from table_1_1 import CPU, NULL, bind, declare, spec, table

from torchbridge import BoundArguments, Signature, Spec

pytestmark = pytest.mark.usefixtures("quiet")

IN_PYTHON = Signature(
    "D % 8 == 0",
    "ld % 8 == 0",
    x=Spec(("float16", "bfloat16"), ("T", "D"), strides=("ld", 1), align=16),
    weight=Spec(like="x", shape=("D",), contiguous=True),
    bias=Spec("float32", ("K",), optional=True),
    out=Spec(like="x", allocate=True, restrict=True),
)


@pytest.fixture(scope="module")
def rmsnorm():
    return declare(
        spec("x", dtype="float16, bfloat16", shape="T, D", strides="ld, 1", align=16),
        spec("weight", like="x", shape="D", contiguous="C"),
        spec("bias", "optional", dtype="float32", shape="K"),
        spec("out", "allocate", "restrict", like="x"),
        conditions=["D % 8 == 0", "ld % 8 == 0"],
    )


def half(*shape):
    return torch.ones(shape, dtype=torch.float16)


def test_a_declaration_is_a_python_signature(rmsnorm):
    assert type(rmsnorm) is Signature
    assert repr(rmsnorm) == repr(IN_PYTHON)


@pytest.mark.parametrize(
    ("in_c", "in_python"),
    [
        (spec("x"), Spec()),
        (spec("x", shape=""), Spec(shape=())),
        (spec("x", shape=" ..., _,3 ,N, 2*N"), Spec(shape=(..., None, 3, "N", "2*N"))),
        (spec("x", shape="*B, N", strides="..., -1"), Spec(shape=("*B", "N"), strides=(..., -1))),
        (spec("x", contiguous="F"), Spec(contiguous="F")),
        (spec("x", contiguous="channels_last"), Spec(contiguous=torch.channels_last)),
        (spec("x", contiguous="channels_last_3d"), Spec(contiguous=torch.channels_last_3d)),
        (spec("x", device="cuda:1"), Spec(device="cuda:1")),
        (spec("x", align=2**31), Spec(align=2**31)),
        (spec("x", "writes"), Spec(writes=True)),
        (spec("x", "index32"), Spec(index="int32")),
        (spec("x", 32), Spec(copy=True)),
        (
            spec("x", shape="N, min(N, 2), N in [1, 2]"),
            Spec(shape=("N", "min(N, 2)", "N in [1, 2]")),
        ),
    ],
)
def test_each_field(in_c, in_python):
    assert repr(declare(in_c)) == repr(Signature(x=in_python))


def message_of(function, *arguments, **keywords):
    with pytest.raises((TypeError, ValueError, BufferError)) as caught:
        function(*arguments, **keywords)
    return caught.type, str(caught.value)


@pytest.mark.parametrize(
    ("in_c", "fields", "conditions"),
    [
        (spec("x", dtype="float17"), {"dtype": "float17"}, []),
        (spec("x", shape="..., ..."), {"shape": (..., ...)}, []),
        (spec("x", shape="N +"), {"shape": ("N +",)}, []),
        (spec("x", shape="N,,M"), {"shape": ("N", "", "M")}, []),
        (spec("x", like="y"), {"like": "y"}, []),
        (spec("x", contiguous="Z"), {"contiguous": "Z"}, []),
        (spec("x", device="moon"), {"device": "moon"}, []),
        (spec("x", align=3), {"align": 3}, []),
        (spec("x", "allocate"), {"allocate": True}, []),
        (spec("x", "allocate", "optional"), {"allocate": True, "optional": True}, []),
        (spec("x", shape="N"), {"shape": ("N",)}, ["M > 0"]),
        (spec("x", shape="N"), {"shape": ("N",)}, ["N"]),
    ],
)
def test_a_bad_declaration_fails_as_in_python(in_c, fields, conditions):
    kind, message = message_of(lambda: Signature(*conditions, x=Spec(**fields)))
    found = message_of(declare, in_c, conditions=conditions)
    assert found in [(kind, message), (kind, f"x: {message}")]


@pytest.mark.parametrize(
    ("specs", "conditions", "message"),
    [
        ([spec(None)], [], "name .*null"),
        ([spec("x")], [None], "condition .*null"),
        ([spec("x", 512)], [], "x: unknown flags 0x200"),
        ([spec("x"), spec("x")], [], "two specs have the name 'x'"),
        ([spec("stream")], [], "another name"),
    ],
)
def test_mistakes_that_only_c_can_make(specs, conditions, message):
    with pytest.raises(ValueError, match=message):
        declare(*specs, conditions=conditions)


@pytest.mark.parametrize("absent", [None, NULL], ids=["None", "null"])
@pytest.mark.parametrize("declared_in", ["C", "Python"])
def test_bind_describes_checks_and_allocates(declared_in, absent, rmsnorm, probe):
    x, weight = half(3, 24)[:, :16], np.ones(16, "f2")
    bound = bind(rmsnorm if declared_in == "C" else IN_PYTHON, x, weight, absent, absent)
    out = table().bound_outputs(bound.arguments)
    assert type(bound.arguments) is BoundArguments
    assert (out.shape, out.dtype, bound.device, bound.stream) == ((3, 16), x.dtype, (CPU, 0), 0)
    x_found, weight_found, out_found = (probe.describe(array, 0) for array in (x, weight, out))
    assert bound.arrays == (x_found, weight_found, (-1, 0), out_found)
    sizes = [table().bound_dimension(bound.arguments, name, 1) for name in ("T", "D", "ld", "K")]
    assert sizes == [(3,), (16,), (24,), ()]


SHARED = half(2, 8)


@pytest.mark.parametrize(
    "arrays",
    [
        (torch.ones(2, 8), half(8), None, None),
        (half(8), half(8), None, None),
        (half(2, 12), half(12), None, None),
        (half(2, 12)[:, :8], half(8), None, None),
        (half(8, 8).T, half(8), None, None),
        (half(17)[1:].view(2, 8), half(8), None, None),
        (half(2, 8), half(16), None, None),
        (half(2, 8), half(16)[::2], None, None),
        (half(2, 8), half(8).bfloat16(), None, None),
        (half(2, 8), None, None, None),
        (half(2, 8), "weight", None, None),
        (half(2, 8), half(8).to_sparse(), None, None),
        (half(2, 8), half(8), Producer((2,), device_type=2), None),
        (half(2, 8), half(8), None, half(3, 8)),
        (half(2, 8), half(8), None, half(8).expand(2, 8)),
        (SHARED, half(8), None, SHARED),
    ],
)
def test_bind_fails_as_in_python(arrays, rmsnorm):
    assert message_of(bind, rmsnorm, *arrays) == message_of(IN_PYTHON.bind, *arrays)


def test_a_stream_argument_on_the_host(rmsnorm):
    arrays = half(2, 8), half(8), None, None
    assert [bind(rmsnorm, *arrays, stream=stream).stream for stream in (None, -1, 0)] == [0] * 3
    expected = message_of(IN_PYTHON.bind, *arrays, stream="fast")
    assert message_of(bind, rmsnorm, *arrays, stream="fast") == expected


def test_bind_needs_a_signature_and_one_object_for_each_spec(rmsnorm):
    with pytest.raises(TypeError, match="has 4 arrays, got 2; pass null"):
        bind(rmsnorm, half(2, 8), half(8))
    with pytest.raises(TypeError, match="expected a torchbridge.Signature, got Spec"):
        bind(Spec(), half(2))
    with pytest.raises(ValueError, match="signature .*null"):
        bind(NULL, half(2))
    assert bind(declare()).arrays == ()


def test_only_a_bind_that_succeeds_marks_its_outputs():
    signature, t = declare(spec("y", "writes", shape="N"), spec("x", shape="N")), torch.ones(2)
    with pytest.raises(ValueError, match="x: axis 0"):
        bind(signature, t, torch.ones(3))
    assert t._version == 0
    bind(signature, t, torch.ones(2))
    assert t._version == 1


def test_a_dimension_of_many_axes():
    signature = declare(spec("x", shape="*B, _"))
    many, none = (bind(signature, torch.ones(shape)).arguments for shape in [(2, 3, 4), 4])
    assert table().bound_dimension(many, "B", 2) == (2, 3)
    assert table().bound_dimension(none, "B", 0) == ()
    with pytest.raises(ValueError, match="B has 2 numbers, and there is room for 1"):
        table().bound_dimension(many, "B", 1)
    for unknown in ("N", "", "_", "...", "*B"):
        with pytest.raises(ValueError, match="no dimension named"):
            table().bound_dimension(many, unknown)
    with pytest.raises(ValueError, match="name .*null"):
        table().bound_dimension(many, None)


def test_outputs_are_none_one_or_a_tuple():
    x, passed = torch.ones(2), np.ones(2, "f4")
    specs = spec("x"), spec("a", "allocate", like="x"), spec("b", "allocate", like="x")
    none, one, two = (
        table().bound_outputs(bind(declare(*specs[:count]), *(x, passed, NULL)[:count]).arguments)
        for count in (1, 2, 3)
    )
    assert none is None
    assert one is two[0] is passed
    assert (type(two), two[1].shape) == (tuple, (2,))


@pytest.mark.parametrize("entry", ["bound_dimension", "bound_outputs", "unbind"])
def test_what_is_not_bound(entry):
    rest = ["N"] if entry == "bound_dimension" else []
    with pytest.raises(TypeError, match="expected a BoundArguments, got Tensor"):
        getattr(table(), entry)(torch.ones(2), *rest)
    with pytest.raises(ValueError, match="bound .*null"):
        getattr(table(), entry)(NULL, *rest)


@pytest.mark.parametrize("unbinds", [True, False])
def test_the_bound_object_owns_the_memory(unbinds):
    producer = Producer()
    signature = declare(spec("x"), spec("out", "allocate", like="x"))
    arguments = bind(signature, producer, NULL).arguments
    out = weakref.ref(table().bound_outputs(arguments))
    assert (producer.deleted, out() is None) == (0, False)
    if unbinds:
        table().unbind(arguments)
    else:
        del arguments
    assert (producer.deleted, out() is None) == (1, True)


def test_after_unbind(rmsnorm):
    arguments = bind(rmsnorm, half(2, 8), half(8), NULL, NULL).arguments
    table().unbind(arguments)
    table().unbind(arguments)
    with pytest.raises(BufferError, match="released"):
        table().bound_outputs(arguments)
    with pytest.raises(BufferError, match="released"):
        table().bound_dimension(arguments, "D")


def test_no_reference_is_kept():
    signature = declare(spec("x", shape="N"), spec("out", "allocate", like="x"))
    watched = signature, x, out, stream = signature, np.ones(2), torch.ones(2).double(), 1 << 40
    before = [*map(sys.getrefcount, watched)]
    table().bound_outputs(bind(signature, x, out, stream=stream).arguments)
    with pytest.raises(ValueError, match="out: expected shape"):
        bind(signature, x, out[:1], stream=stream)
    assert [*map(sys.getrefcount, watched)] == before


def test_threads_share_a_signature(rmsnorm):
    def rows_seen(rows):
        x, weight = half(rows, 8), half(8)
        bounds = (bind(rmsnorm, x, weight, NULL, NULL).arguments for _ in range(200))
        return {table().bound_dimension(arguments, "T") for arguments in bounds}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rows_seen, range(4))) == [{(rows,)} for rows in range(4)]
