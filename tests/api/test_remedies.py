"""Each refusal names a remedy, and following it works."""

import hashlib
import re
import warnings
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
from capsules import Producer, table_of
from sources import frozen

from torchbridge import Signature, Spec, from_blob, to_torch, view

z = torch.tensor([1 + 2j, 3 + 4j])


def values_of(array):
    return view(array).numpy().tolist()


def nested(**options):
    return torch.nested.nested_tensor([torch.ones(1), torch.zeros(2)], **options)


def quantized():
    return torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8)


def pending_collective():
    collectives = pytest.importorskip("torch.distributed._functional_collectives")
    return collectives.AsyncCollectiveTensor(torch.ones(2))


def without_device():
    return SimpleNamespace(__dlpack__=np.ones(2).__dlpack__)


def masked():
    return np.ma.array([1, 2], mask=[True, False], fill_value=9)


@pytest.mark.parametrize(
    ("make", "method", "expected"),
    [
        (z.conj, "resolve_conj", [1 - 2j, 3 - 4j]),
        (lambda: z.conj().imag, "resolve_neg", [-2, -4]),
        (lambda: torch.arange(2.0).to_sparse(), "to_dense", [0, 1]),
        (lambda: torch.arange(2.0).to_sparse(), "values", [1]),
        (lambda: torch.eye(2).to_sparse_csr(), "values", [1, 1]),
        (lambda: torch.arange(2.0).to_mkldnn(), "to_dense", [0, 1]),
        (nested, "values", [1, 0, 0]),
        (lambda: nested(layout=torch.jagged), "values", [1, 0, 0]),
        (quantized, "int_repr", [2, 2]),
        (quantized, "dequantize", [1, 1]),
        (lambda: torch._efficientzerotensor(2), "clone", [0, 0]),
        (pending_collective, "wait", [1, 1]),
        (masked, "filled", [9, 2]),
        (without_device, "__dlpack__", [1, 1]),
        (lambda: Producer(flags=2), "__dlpack__", [0, 1, 2, 3]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_method_that_a_refusal_names(make, method, expected):
    with warnings.catch_warnings(action="ignore"):
        source = make()
    with pytest.raises(BufferError, match=rf"{method}\(\)"):
        view(source)
    assert values_of(getattr(source, method)()) == expected


def regrown(t):
    t.untyped_storage().resize_(8)
    return t.fill_(1)


def freed():
    t = torch.ones(2)
    t.untyped_storage().resize_(0)
    return t


@pytest.mark.parametrize(
    ("make", "remedy", "follow"),
    [
        (freed, "resize the storage", regrown),
        (lambda: torch.ones(2, *[1] * 64), "reshape", lambda t: t.reshape(2)),
        (
            lambda: np.ones(2, ">f4"),
            re.escape("astype(dtype.newbyteorder('='))"),
            lambda a: a.astype(a.dtype.newbyteorder("=")),
        ),
        (lambda: np.ones(2, "f4,f4"), "one field", lambda a: a["f1"]),
        (lambda: np.ones(2, "u1,f4")["f1"], "contiguous copy", np.ascontiguousarray),
        (lambda: memoryview(np.ones(1, "u1,u1")), "bytes", lambda m: m.cast("B")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_a_refusal_names(make, remedy, follow):
    source = make()
    with pytest.raises(BufferError, match=remedy):
        view(source)
    assert values_of(follow(source)) == [1, 1]


def test_a_lazy_parameter_has_data_after_a_forward_pass():
    layer = torch.nn.LazyLinear(2)
    with pytest.raises(BufferError, match="forward pass"):
        view(layer.weight)
    layer(torch.ones(3))
    assert values_of(layer.weight) == layer.weight.tolist()


def test_a_new_view_follows_moved_memory():
    t = torch.ones(2)
    v = view(t)
    t.resize_(10**5)
    with pytest.raises(BufferError, match="new view"):
        v.ptr
    assert view(t).ptr == t.data_ptr()


def test_a_capsule_that_torch_cannot_share():
    backwards = np.arange(2.0)[::-1]
    with pytest.raises(BufferError, match="new capsule.*copy=True"):
        to_torch(backwards.__dlpack__())
    assert to_torch(backwards.__dlpack__(), copy=True).tolist() == [1, 0]


def test_a_read_only_view_and_an_export_that_cannot_say_so():
    v = view(frozen(np.ones(2)))
    with pytest.raises(BufferError, match=r"max_version=\(1, 0\).*copy=True"):
        v.__dlpack__()
    assert values_of(v.__dlpack__(max_version=(1, 0))) == values_of(v.__dlpack__(copy=True))
    with pytest.raises(BufferError, match="owning export"):
        table_of(v).borrow(v)
    assert values_of(table_of(v).adopt(table_of(v).own(v))) == [1, 1]


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    ("source", "export"),
    [
        (torch.ones(4, dtype=torch.bfloat16), memoryview),
        (torch.ones(4, dtype=torch.bfloat16), lambda v: v.__array_interface__),
        (torch.ones(4, dtype=torch.int16).view(torch.bits16), lambda v: v.__dlpack__()),
        (np.ones(4, ml_dtypes.float8_e3m4), to_torch),
    ],
    ids=["buffer", "interface", "DLPack", "torch"],
)
def test_a_dtype_that_an_export_lacks_travels_as_the_one_named(source, export, step):
    v = view(source[::step])
    with pytest.raises(BufferError, match=r"view\(dtype='\w+'\)") as caught:
        export(v)
    retyped = v.view(dtype=re.search(r"view\(dtype='(\w+)'\)", str(caught.value))[1])
    export(retyped)
    assert retyped.numpy().tobytes() == v.numpy().tobytes()


def test_a_consumer_that_needs_contiguous_memory():
    t = torch.arange(4.0).view(2, 2).T
    with pytest.raises(BufferError, match="copy"):
        hashlib.sha256(view(t))
    assert (
        hashlib.sha256(view(t.contiguous())).digest() == hashlib.sha256(t.numpy().copy()).digest()
    )


@pytest.mark.parametrize("options", [{"shape": (4,)}, {"dtype": "int16"}])
def test_a_reinterpretation_that_needs_strides(options):
    v = view(torch.arange(4, dtype=torch.int32).view(2, 2).T)
    with pytest.raises(ValueError, match="strides too"):
        v.view(**options)
    assert v.view(**{"shape": (4,), "strides": (1,)} | options).shape == (4,)


def test_a_dtype_of_doubtful_width():
    with pytest.raises(ValueError, match="'float32' or 'float64'"):
        from_blob(0, 0, dtype="float")
    assert from_blob(0, 0, dtype="float32").dtype == torch.float32


def follow(name, array):
    """Calls what a message spells as `name()`: a method, or else one of NumPy's functions."""
    return getattr(array, name)() if hasattr(array, name) else getattr(np, name)(array)


@pytest.mark.parametrize("kind", [torch.from_numpy, np.asarray], ids=["tensor", "ndarray"])
@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (Spec(contiguous=True), np.ones((2, 3)).T),
        (Spec(align=16), np.ones(9)[1:]),
        (Spec(align=2**20), np.ones(9)[1:]),
        (Spec(writes=True), np.lib.stride_tricks.as_strided(np.ones(1), (3,), (0,))),
    ],
    ids=["contiguous", "aligned", "aligned beyond any allocator", "overlapping"],
)
def test_a_call_that_bind_names_works_on_that_kind_of_array(spec, values, kind):
    signature, array = Signature(x=spec), kind(values)
    with pytest.raises(ValueError, match="^x: .*; ") as caught:
        signature.bind(array)
    named = re.findall(r"(\w+)\(\)", str(caught.value))
    possible = [name for name in named if hasattr(array, name) or hasattr(np, name)]
    assert possible or not named
    for name in possible[:1]:
        assert signature.bind(follow(name, array)).views[0].shape == values.shape
