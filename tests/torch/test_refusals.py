"""Tensors whose memory does not hold their values, on every way in."""

import warnings

import pytest
import torch
from modes import Dispatching, as_subclass, for_every_subclass, in_every_mode
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from torchbridge import Signature, Spec, to_torch, view

pytestmark = pytest.mark.usefixtures("quiet")
z = torch.tensor([1 + 2j, 3 + 4j])


def shrunk(size, start=0):
    t = torch.ones(1024)[start:]
    t.untyped_storage().resize_(size)
    return t


def wrapper(shape, **options):
    return torch.Tensor._make_wrapper_subclass(Dispatching, shape, **options)


def symbolic():
    return FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(3, 4), static_shapes=False)


def invalidated(whole):
    """As CUDA-graph trees leave an output that a later run has overwritten."""
    if not hasattr(torch._C, "_set_storage_access_error_msg"):
        pytest.skip("only a CUDA build of torch can invalidate a tensor")
    t = torch.ones(4)
    if whole:
        torch._C._set_storage_access_error_msg(t, "a later run overwrote it")
    else:
        storage = t.untyped_storage()._cdata
        torch._C._set_storage_data_ptr_access_error_msg(storage, "a later run overwrote it")
    return t


def pending_collective():
    collectives = pytest.importorskip("torch.distributed._functional_collectives")
    return collectives.AsyncCollectiveTensor(torch.ones(2))


def nested(**options):
    return torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], **options)


# A clone would raise too, and torch's C++ stack says nothing to the user.
TORCHS_REASON_ALONE = r"(?s)^(?!.*(clone\(\)|frame #)).*a later run overwrote it"
CASES = {
    "conjugate": (z.conj, r"resolve_conj\(\)"),
    "negative": (lambda: z.conj().imag, r"resolve_neg\(\)"),
    "negative integers": (lambda: torch._neg_view(torch.arange(3)), r"resolve_neg\(\)"),
    "wrapper": (lambda: wrapper((3,)), "Dispatching is a wrapper"),
    "wrapper with offset": (lambda: wrapper((3,), strides=(1,), storage_offset=2), "Dispatching"),
    "empty wrapper": (lambda: wrapper((0,)), "Dispatching"),
    "fake": (lambda: FakeTensorMode().from_tensor(torch.ones(4)[1:]), "FakeTensor has no data"),
    "symbolic": (symbolic, "FakeTensor has no data"),
    "meta": (lambda: torch.ones(4, device="meta")[1:], "meta device has no data"),
    "empty meta": (lambda: torch.ones(0, device="meta"), "meta device has no data"),
    "zero tensor": (lambda: torch._efficientzerotensor(4)[1:], "no data"),
    "freed": (lambda: shrunk(0), "has 0 bytes but its elements need 4096"),
    "freed with offset": (lambda: shrunk(0, 8), "has 0 bytes but its elements need 4096"),
    "shrunk": (lambda: shrunk(16), "has 16 bytes but its elements need 4096"),
    "one byte short": (lambda: shrunk(4095, 1), "has 4095 bytes"),
    "invalidated tensor": (lambda: invalidated(True), TORCHS_REASON_ALONE),
    "invalidated storage": (lambda: invalidated(False), TORCHS_REASON_ALONE),
    "pending collective": (pending_collective, r"wait\(\)"),
    "lazy": (torch.nn.UninitializedParameter, "one forward pass"),
    "coo": (lambda: torch.eye(2).to_sparse(), r"to_dense\(\)"),
    "csr": (lambda: torch.eye(2).to_sparse_csr(), r"to_dense\(\)"),
    "bsc": (lambda: torch.eye(2).to_sparse_bsc(1), r"to_dense\(\)"),
    "mkldnn": (lambda: torch.eye(2).to_mkldnn(), r"to_dense\(\)"),
    "nested": (nested, r"values\(\)"),
    "jagged": (lambda: nested(layout=torch.jagged), r"values\(\)"),
    "quantized": (
        lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
        r"int_repr\(\) or dequantize\(\)",
    ),
    "rank 65": (lambda: torch.ones([1] * 65), "64 dimensions"),
    "bytes overflow": (lambda: torch.ones(1).expand(2**62), "int64"),
}


def assert_refused(t, message, probe):
    for way_in in (
        view,
        lambda t: view(t, readonly=True),
        to_torch,
        Signature(x=Spec()).bind,
        lambda t: probe.describe(t, 0),
        lambda t: probe.acquire(t, probe.READONLY),
    ):
        with warnings.catch_warnings(action="error"), pytest.raises(BufferError, match=message):
            way_in(t)


@in_every_mode
@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_remedy(case, mode, probe, capfd):
    make, message = CASES[case]
    with warnings.catch_warnings(action="ignore"):
        t = make()
    capfd.readouterr()
    with mode():
        assert_refused(t, message, probe)


@in_every_mode
@for_every_subclass
@pytest.mark.parametrize("case", ["conjugate", "negative", "shrunk"])
def test_a_subclass_cannot_hide_it(case, subclass, mode, probe):
    make, message = CASES[case]
    plain = torch.ones(1024) if case == "shrunk" else make()
    t = as_subclass(plain, subclass)
    if case == "shrunk":
        plain.untyped_storage().resize_(16)
    with mode():
        assert_refused(t, message, probe)


def test_lazy_bits_on_inference_tensors(probe):
    with torch.inference_mode():
        lazy = z.clone().conj()
        assert_refused(lazy, "resolve_conj", probe)
        assert_refused(lazy.imag, "resolve_neg", probe)


@pytest.mark.parametrize(
    "transform", [torch.vmap, torch.func.grad, torch.func.functionalize, torch.func.jacfwd]
)
def test_inside_a_transform(transform, probe):
    seen = []

    def function(x):
        assert_refused(x, "torch.vmap, torch.func.grad", probe)
        seen.append(x)
        return x.sum()

    with warnings.catch_warnings(action="ignore"):
        transform(function)(torch.ones(3, 2)[1:])
    assert len(seen) == 1
