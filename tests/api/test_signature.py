import inspect
import pickle
import sys
import weakref

import numpy as np
import pytest
import torch
from capsules import Producer
from hypothesis import given
from hypothesis import strategies as st

from torchbridge import BoundArguments, Signature, Spec, StridedView, view

gemm = Signature(
    a=Spec("float16", ("M", "K"), contiguous=True, align=16),
    b=Spec("float16", ("K", "N"), contiguous=True, align=16),
    out=Spec("float16", ("M", "N"), writes=True),
    bias=Spec(["float16", torch.float32], ("B",), optional=True),
)


def half(*shape):
    return torch.ones(shape, dtype=torch.float16)


def arguments(**changes):
    return {"a": half(2, 64), "b": half(64, 3), "out": half(2, 3)} | changes


def test_bind_gives_everything_a_launch_needs():
    a, b, out = half(2, 64), view(half(64, 3)), np.ones((3, 2), "f2").T
    for bound in (gemm.bind(a, b, out), gemm.bind(a, out=out, b=b, bias=None, stream=-1)):
        assert type(bound) is BoundArguments
        assert bound.ptrs == (a.data_ptr(), b.ptr, out.ctypes.data, 0)
        assert (bound.dims, bound.stream) == ({"M": 2, "K": 64, "N": 3}, None)
        assert [v and v.strides for v in bound.views] == [(64, 1), (3, 1), (1, 2), None]
    assert gemm.bind(a, b, out, torch.ones(7)).dims["B"] == 7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": half(32, 3)}, r"^b: axis 0 is K = 64 \(from a\), got 32$"),
        ({"a": half(2, 64).float()}, "^a: expected dtype float16, got float32$"),
        ({"bias": np.ones(2)}, "^bias: expected dtype float16 or float32, got float64$"),
        ({"a": half(2)}, r"^a: expected rank 2, shape \(M, K\), got rank 1, shape \(2,\)$"),
        ({"b": half(3, 64).T}, r"^b: expected C-contiguous memory, got strides \(1, 64\)"),
        ({"a": half(129)[1:].view(2, 64)}, "^a: expected a pointer aligned to 16 .* alignment 2"),
        ({"out": view(half(2, 3), readonly=True)}, "^out: expected writable .* read-only"),
        ({"out": half(3).expand(2, 3)}, r"^out: .* overlap itself, got strides \(0, 1\)"),
        ({"out": half(4).unfold(0, 3, 1)}, "^out: .* overlap itself"),
        (
            {"bias": Producer(device_type=2), "stream": -1},
            r"^bias: expected device cpu \(from a\), got cuda:0$",
        ),
    ],
)
def test_a_broken_constraint(changes, message):
    given = arguments(**changes)
    with pytest.raises(ValueError, match=message):
        gemm.bind(**given)
    assert getattr(given["out"], "_version", 0) == 0


def test_fixed_free_and_repeated_axes():
    signature = Signature(x=Spec(shape=[np.int64(3), None, "N", "N"]), scalar=Spec(shape=()))
    assert signature.bind(half(3, 9, 0, 0), half()).dims == {"N": 0}
    for x, scalar, message in [
        (half(4, 9, 2, 2), half(), "x: axis 0 is 3, got 4"),
        (half(3, 9, 2, 5), half(), r"x: axis 3 is N = 2 \(from x\), got 5"),
        (half(3, 9, 2, 2), half(1), "scalar: expected rank 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            signature.bind(x, scalar)


@pytest.mark.parametrize(
    ("device", "accepts"),
    [("cpu", [1, 0, 0]), ("cuda", [0, 1, 1]), (torch.device("cuda", 1), [0, 0, 1])],
)
def test_devices(device, accepts):
    signature = Signature(x=Spec(device=device))
    arrays = half(2), Producer(device_type=2), Producer(device_type=2, device_id=1)
    for array, accepted in zip(arrays, accepts, strict=True):
        if accepted:
            assert signature.bind(array, stream=-1).ptrs[0]
        else:
            with pytest.raises(ValueError, match=f"x: expected device {device}, got"):
                signature.bind(array, stream=-1)


def test_wrong_calls():
    a, b, out = arguments().values()
    for call, error, message in [
        (lambda: gemm.bind(a, b), TypeError, "missing the argument 'out'"),
        (lambda: gemm.bind(a, b, out, None, a), TypeError, "at most 4"),
        (lambda: gemm.bind(a, b, out, a=a), TypeError, "multiple values for 'a'"),
        (lambda: gemm.bind(a, b, out, c=a), TypeError, "unexpected keyword argument 'c'"),
        (lambda: gemm.bind(a, None, out), TypeError, "^b: .*NoneType is not an array"),
        (lambda: gemm.bind(a, b.to("meta"), out), BufferError, "^b: .*no data"),
        (lambda: gemm.bind(a, b, out, stream="x"), ValueError, "stream must be"),
        (lambda: gemm(a), TypeError, r"call bind\(\)"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert out._version == 0


def test_only_written_tensors_are_marked():
    given = arguments()
    gemm.bind(**given)
    assert [t._version for t in given.values()] == [0, 0, 1]


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), max_size=3))
def test_writes_never_accepts_an_overlap(axes):
    index = torch.arange(128).as_strided([size for size, _ in axes], [stride for _, stride in axes])
    try:
        Signature(x=Spec(writes=True)).bind(index)
    except ValueError:
        assert not index.is_contiguous()
    else:
        assert index.unique().numel() == index.numel()


def test_writes_accepts_slices_of_plain_arrays():
    array = np.ones((5, 7, 3))
    for part in (array[::2, 1::3], array.T[:, ::-2], array[:, None, 0], array[:0]):
        assert Signature(x=Spec(writes=True)).bind(part).ptrs == (part.ctypes.data,)


def test_the_key_is_equal_exactly_where_a_kernel_can_be_reused():
    def key(x):
        return Signature(x=Spec(optional=True)).bind(x, stream=-1).key

    alike = [half(4, 6), half(9, 2), half(1, 70), half(9, 8)[1:], view(half(2, 2)).numpy()]
    assert len(set(map(key, alike))) == 1
    different = [
        *(None, half(4, 6), half(4, 6).bfloat16(), half(24), half(4, 6).T, half(4, 6)[:, ::2]),
        *(half(9, 4)[1:], half(9, 2)[1:], half(9, 1)[1:], half(1).expand(2**16, 2**15)),
        *(Producer((4, 6), data=4096, device_type=2, device_id=index) for index in (0, 1)),
        *(Producer((2, 2), (stride, 1), data=4096) for stride in (2**31 - 2, 2**31 - 1)),
        *(half(9, 1), half(6).expand(4, 6), half(4, 1).expand(4, 6), half(4, 8)[:, :6]),
    ]
    assert len(set(map(key, different))) == len(different)


def test_what_keeps_the_arrays_alive():
    given = arguments()
    bound, alive = gemm.bind(**given), weakref.ref(given["a"])
    key, views = bound.key, bound.views
    del given
    bound.release()
    with pytest.raises(BufferError, match="released"):
        bound.ptrs
    assert views[0].exporting_obj is alive()
    del views
    assert (alive(), key) == (None, gemm.bind(**arguments()).key)


def test_a_failed_bind_leaks_nothing():
    given = arguments(out=half(1))
    a = given["a"]
    before = sys.getrefcount(a)
    with pytest.raises(ValueError, match="out"):
        gemm.bind(**given)
    assert sys.getrefcount(a) == before


@pytest.mark.parametrize("count", [0, 1, 32, 300])
def test_any_number_of_arguments(count):
    tensors = {f"x{i}": half(i) for i in range(count)}
    signature = Signature(**{name: Spec(shape=f"N{name}") for name in tensors})
    bound = signature.bind(**dict(reversed(tensors.items())))
    assert bound.ptrs == tuple(t.data_ptr() for t in tensors.values())
    assert list(bound.dims.values()) == [*range(count)]


def test_specs_as_typed():
    clean = Spec("float16", (2, "N"), align=16, device="cpu")
    assert (
        Spec(torch.half, [np.int8(2), "N"], align=np.int64(16), device=torch.device("cpu")) == clean
    )
    assert Spec({np.float16}, (2, "N"), align=16, device="cpu:0") == clean
    assert Spec(np.dtype("f4"), torch.Size([2])) == Spec("float32", 2)
    assert pickle.loads(pickle.dumps(gemm)).bind(**arguments()).dims["K"] == 64


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Spec("float17"), "not a supported dtype"),
        (lambda: Spec([]), "empty"),
        (lambda: Spec(shape=(-1,)), "pass None"),
        (lambda: Spec(shape=(1.5,)), "integer"),
        (lambda: Spec(shape="M, K"), "one item for each axis"),
        (lambda: Spec(shape=[1] * 65), "64 dimensions"),
        (lambda: Spec(align=12), "power of two"),
        (lambda: Spec(device="gpu"), "not a device"),
        (lambda: Signature(x="float32"), "x must be a Spec"),
        (lambda: Signature(stream=Spec()), "another name"),
        (lambda: Signature(x=Spec())(lambda y: y), "no parameter named x"),
    ],
)
def test_bad_specs(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_decorator():
    def axpy(scale, x, /, y, bias=None, *, out, label="none"):
        """Scales and adds."""
        assert type(x) is StridedView
        out.numpy()[:] = scale * x.numpy() + y.numpy()
        return bias, label

    vector = Spec(shape="N")
    specs = {"out": Spec(shape="N", writes=True), "x": vector, "y": vector}
    checked = Signature(**specs, bias=Spec(optional=True))(axpy)
    assert (checked.__name__, checked.__doc__) == ("axpy", "Scales and adds.")
    assert inspect.signature(checked) == inspect.signature(axpy)
    out = torch.zeros(2)
    assert checked(2, torch.ones(2), y=np.ones(2), out=out) == (None, "none")
    assert (out.tolist(), out._version) == ([3, 3], 1)
    bias, label = checked(2, out, out, b"abc", out=out, label="given")
    assert (bias.shape, label) == ((3,), "given")
    with pytest.raises(TypeError, match="missing .* 'out'"):
        checked(2, out, out)
    with pytest.raises(ValueError, match="y: axis 0 is N = 2"):
        checked(2, out, torch.ones(3), out=out)


def test_the_decorator_on_a_method():
    class Kernel:
        @Signature(x=Spec(optional=True))
        def launch(self, x=None, /):
            return x and x.shape

    assert (Kernel().launch(half(2)), Kernel().launch()) == ((2,), None)
