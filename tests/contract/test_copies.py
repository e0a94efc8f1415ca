"""copy=True, and contiguous="like"."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TORCH_DTYPES, bytes_through, tensor_of
from torch.utils._python_dispatch import TorchDispatchMode

from torchbridge import Signature, Spec, to_torch, view

pytestmark = pytest.mark.usefixtures("quiet")


def grid(rows=4, columns=16):
    return torch.arange(float(rows * columns)).view(rows, columns)


def copies(signature, *arrays):
    """The strides of each argument that was copied, or None. Each must have kept its values."""
    views = signature.bind(*arrays).views
    for found, array in zip(views, arrays, strict=False):
        assert bytes_through(found) == bytes_through(view(array))
    return [
        v.strides if v.ptr != view(a).ptr else None for v, a in zip(views, arrays, strict=False)
    ]


@pytest.mark.parametrize(
    ("rules", "fitting", "unfit", "strides"),
    [
        ({"contiguous": True}, grid(), grid().T, (4, 1)),
        ({"contiguous": True}, grid()[:1, :3], grid()[0].expand(2, 16), (16, 1)),
        ({"contiguous": "F"}, grid().T, grid(), (1, 4)),
        ({"strides": (None, 1)}, grid()[:, :3], grid()[:, ::4], (4, 1)),
        ({"strides": (1, None)}, grid().T, grid(), (1, 4)),
        ({"strides": ("cdiv(D, 8)*8", 1)}, grid()[:, :12], grid(4, 12), (16, 1)),
        ({"align": 16}, grid()[:, 4:], grid()[:, 1:3], (2, 1)),
        ({"align": 4096}, grid()[:0], grid()[1:], (16, 1)),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_only_what_does_not_fit_is_copied(rules, fitting, unfit, strides):
    signature = Signature(x=Spec(shape=(None, "D"), copy=True, **rules))
    assert copies(signature, fitting) == [None]
    assert copies(signature, unfit) == [strides]
    assert signature.bind(unfit).ptrs[0] % rules.get("align", 1) == 0


PACKED = Signature(x=Spec(contiguous=True, copy=True))


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_every_dtype(dtype):
    assert copies(PACKED, tensor_of(dtype, 3, 4).T) == [(3, 1)]


def test_arrays_of_other_libraries():
    array = np.arange(24, dtype="f4").reshape(4, 6)
    frozen = np.broadcast_to(array[0], (2, 6))
    misaligned = np.frombuffer(bytes(range(49)), "f4", offset=1)[::2]
    for one in (
        array[::-1, ::-2],
        frozen,
        misaligned,
        array.astype(ml_dtypes.bfloat16).T,
        view(array.T),
    ):
        assert copies(PACKED, one) == [view(np.ascontiguousarray(view(one).numpy())).strides]


def test_a_copy_has_no_history_and_leaves_the_original_alone():
    x = grid().requires_grad_()
    assert not PACKED(lambda x: x.exporting_obj.requires_grad)(x.T) and x._version == 0
    with torch.inference_mode():
        frozen = grid().T
    assert copies(PACKED, frozen) == [(4, 1)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e5m2], ids=str)
def test_a_function_on_tensors_has_its_gradient_with_or_without_a_copy(dtype):
    x, weights = torch.zeros(2, 2, dtype=dtype, requires_grad=True), torch.tensor([1.0, 2])
    kernel = PACKED(lambda x: (x.float() * weights).sum(), tensors=True)
    assert torch.autograd.grad(kernel(x), x)[0].tolist() == [[1, 2], [1, 2]]
    assert torch.autograd.grad(kernel(x.T), x)[0].tolist() == [[1, 1], [2, 2]]


def test_a_read_only_array_stays_so_when_its_copy_proves_needless():
    rows = Spec(strides=("ld", 1), copy=True)
    frozen = np.frombuffer(bytes(64), "f4").reshape(2, 8)
    kept = Signature("ld % 8 == 0", a=rows, b=rows).bind(grid(2, 10)[:, :8], frozen).views[1]
    assert (kept.ptr, kept.readonly) == (frozen.ctypes.data, True)


def test_a_copy_that_torch_refuses_marks_nothing():
    signature, columns, total = (
        Signature(x=Spec(contiguous=True, copy=True), total=Spec(writes=True)),
        grid().T,
        grid(),
    )

    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.copy_.default:
                raise KeyError
            return function(*args, **kwargs or {})

    with Refusing(), pytest.raises(KeyError):
        signature.bind(columns, total)
    assert total._version == 0


def test_the_order_of_an_absent_array_is_c():
    signature = Signature(x=Spec(like="y", contiguous="like", copy=True), y=Spec(optional=True))
    assert copies(signature, grid().T) == [(4, 1)]
    with pytest.raises(ValueError, match="x: expected C-contiguous"):
        Signature(x=Spec(like="y", contiguous="like"), y=Spec(optional=True)).bind(grid().T)


def test_no_other_rule_is_mended():
    signature = Signature("D > 2", x=Spec("float32", (None, "D"), contiguous=True, copy=True))
    for x, message in [(grid().T.double(), "dtype"), (grid()[0], "rank"), (grid(2).T, "D = 2")]:
        with pytest.raises(ValueError, match=message):
            signature.bind(x)


def test_a_condition_on_strides_calls_for_a_copy():
    rows = Spec(shape=(None, "D"), strides=("ld", 1), copy=True)
    signature = Signature("ld % 8 == 0", "D > 2", x=rows)
    assert copies(signature, grid()[:, :12]) == copies(signature, grid()[:1, :12]) == [None]
    assert copies(signature, grid(4, 9)[:, :8]) == [(8, 1)]
    with pytest.raises(ValueError, match=r"ld % 8 == 0 does not hold: ld = 12 \(from x\)"):
        signature.bind(grid(4, 13)[:, :12])


def test_a_copy_adapts_to_a_shared_stride():
    fixed, free = Spec(strides=("ld", 1)), Spec(strides=("ld", 1), copy=True)
    wide, narrow, repeated = grid()[:, :8], grid(4, 8), grid(1, 8).expand(4, 8)
    assert copies(Signature(a=free, b=fixed), narrow, wide) == [(16, 1), None]
    assert copies(Signature(a=free, b=free), wide, narrow) == [None, (16, 1)]
    assert copies(Signature(a=free, b=free), repeated, narrow) == [(8, 1), None]
    with pytest.raises(ValueError, match="a: .* does not overlap itself"):
        Signature(a=free, b=fixed).bind(narrow, repeated)


def test_a_copy_mends_its_own_restrict():
    x, apart = grid(), Spec(copy=True, restrict=True)
    signature = Signature(a=apart, b=apart, out=Spec(writes=True, restrict=True))
    assert copies(signature, x[:, :4], x[:, 4:8], x[:, 8:]) == [None] * 3
    assert copies(signature, x[0], x[0], x[1]) == [None, (1,), None]
    assert copies(signature, x, x, x) == [(16, 1), (16, 1), None]
    with pytest.raises(ValueError, match="out: .* overlap a"):
        Signature(a=Spec(copy=True), out=Spec(writes=True, restrict=True)).bind(x, x)


def test_an_address_changes_no_outputs_layout():
    signature = Signature(
        x=Spec(strides=("ld", 1), align=16, copy=True),
        out=Spec(like="x", strides=("ld", 1), allocate=True),
    )
    for x in grid()[:, :8], grid()[:, 1:9]:
        assert signature.bind(x).outputs[0].stride() == (16, 1)


IN_ITS_ORDER = Signature(x=Spec(), out=Spec(like="x", contiguous="like", allocate=True))
traced = IN_ITS_ORDER.op("copies::in_its_order")(lambda x, out: None)


@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from([0, 1, 2, 3, 6, 9])), max_size=4))
def test_the_order_is_that_of_empty_like(axes):
    layout = [size for size, _ in axes], [stride for _, stride in axes]
    x = torch.empty_strided(*layout)
    expected = torch.empty_like(x)
    meta = torch.empty_strided(*layout, device="meta")
    assert traced(x).stride() == traced(meta).stride() == expected.stride()
    assert IN_ITS_ORDER.bind(x, expected).outputs[0] is expected


def test_the_order_with_another_shape_and_for_other_arguments():
    signature = Signature(
        twin=Spec(like="out", contiguous="like", allocate=True),
        x=Spec(shape=("B", "D", "L")),
        y=Spec(like="x", contiguous=torch.preserve_format, copy=True),
        out=Spec(like="x", shape=("B", "2*D", "L"), contiguous="like", allocate=True),
    )
    x = torch.ones(2, 5, 3).mT
    views = signature.bind(None, x, x.contiguous()).views
    assert [v.strides for v in views] == [(30, 1, 6), (15, 1, 3), (15, 1, 3), (30, 1, 6)]
    with pytest.raises(ValueError, match="out: expected memory that is packed in the order of x"):
        signature.bind(None, x, x, torch.ones(2, 6, 5))


@pytest.mark.parametrize("strides", [(0, 1), (1, 0), (1, 1), (0, 0)])
def test_a_copy_for_its_address_keeps_even_strides_that_overlap(strides):
    signature = Signature(
        x=Spec(shape=(3, 4), strides=("ld", "s"), align=16, copy=True),
        out=Spec(like="x", shape="ld + s", allocate=True),
    )
    x = torch.arange(20.0).as_strided((3, 4), strides, 1)
    bound = signature.bind(x)
    copy = to_torch(bound.views[0])
    assert (copy.stride(), copy.data_ptr() % 16, copy.tolist()) == (strides, 0, x.tolist())
    assert bound.outputs[0].shape == (sum(strides),)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_launcher_finds_the_same_requires_grad_on_a_copy(requires_grad, mode):
    seen = []

    def launcher(x, out):
        seen.append(x.requires_grad)

    signature = Signature(x=Spec(contiguous=True, copy=True), out=Spec(like="x", allocate=True))
    operator = signature.op("copies::flag", tensors=True)(launcher)
    inputs = [one.requires_grad_(requires_grad) for one in (grid(), grid().T)]
    for function in signature(launcher, tensors=True), operator, torch.ops.copies.flag:
        with mode():
            function(inputs[0]), function(inputs[1])
    assert seen == [requires_grad] * 6
