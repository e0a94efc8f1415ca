"""Read-only memory stays read-only, and a declared write always reaches autograd."""

import numpy as np
import pytest
import torch
from capsules import Lender, table_of
from modes import Plain, in_every_mode
from pybuffer import request
from sources import (
    COPYING,
    READ_ONLY,
    SHARING,
    SHARING_WRITABLE,
    VALUES,
    WRITABLE,
    bind,
    frozen,
    jax_array,
    read_only_wrapper,
)

from torchbridge import Signature, Spec, to_torch, view

writing = Signature(x=Spec(writes=True))
DECLARATIONS = {
    "bind": lambda x, _: writing.bind(x),
    "decorator": torch.no_grad()(lambda x, _: writing(lambda x: None)(x)),
    "C borrow": lambda x, probe: probe.describe(x, probe.WRITES),
    "C unchecked": lambda x, probe: probe.describe(x, probe.WRITES | probe.UNCHECKED),
    "C acquire": lambda x, probe: probe.on_thread(*probe.acquire(x, probe.WRITES)[1]),
}
WRITES = DECLARATIONS | {"mark_modified": lambda x, _: view(x).mark_modified()}
ROUTES = {
    "view": view,
    "view of a view": lambda x: view(view(x)),
    "reinterpreted": lambda x: view(x).view(dtype="uint8"),
    "bound view": lambda x: bind(view(x)).views[0],
}
ROUTES_AND_ITSELF = {"itself": lambda x: x} | ROUTES


@pytest.mark.parametrize("source", READ_ONLY)
def test_every_export_of_read_only_memory_says_so_or_refuses(source, probe):
    def fresh():
        return READ_ONLY[source]()[0]

    assert [name for name, export in SHARING.items() if not export(fresh(), probe).readonly] == []
    assert [name for name, export in COPYING.items() if export(fresh(), probe).readonly] == []
    assert probe.describe(fresh(), 0)["readonly"]
    assert probe.describe(fresh(), probe.UNCHECKED)["readonly"]
    v = view(fresh())
    for refused in (
        *(lambda export=export: export(fresh(), probe) for export in SHARING_WRITABLE.values()),
        lambda: table_of(v).borrow(v),
        lambda: request(v, 1),
        v.mark_modified,
    ):
        with pytest.raises(BufferError, match="read-only"):
            refused()
    for declare in DECLARATIONS.values():
        with pytest.raises(ValueError, match="read-only"):
            declare(fresh(), probe)


@pytest.mark.parametrize("source", READ_ONLY)
def test_numpy_cannot_make_a_read_only_export_writable(source):
    v = view(READ_ONLY[source]()[0])
    for exported in (v.numpy(), v.__array__(), np.asarray(v), np.from_dlpack(v)):
        with pytest.raises(ValueError, match="WRITEABLE"):
            exported.flags.writeable = True


@pytest.mark.parametrize("source", [source for source in WRITABLE if source != "JAX"])
def test_writable_memory_stays_writable(source, probe):
    def fresh():
        return WRITABLE[source]()[0]

    assert [name for name, export in SHARING.items() if export(fresh(), probe).readonly] == []
    for write in WRITES.values():
        write(fresh(), probe)


@pytest.mark.parametrize("export", SHARING | COPYING)
def test_a_read_only_wrapper_leaves_copy_on_write_storage_shared(export, probe):
    original = torch.tensor(VALUES)
    address = original.data_ptr()
    clone = original._lazy_clone()
    (SHARING | COPYING)[export](read_only_wrapper(clone), probe)
    assert view(clone, readonly=True).ptr == address


class LegacyWithInterface(Lender):
    def __init__(self, values):
        super().__init__(values, legacy=True)
        self.__array_interface__ = values.__array_interface__


def legacy_jax_array():
    array, _ = jax_array()
    if "versioned" in repr(array.__dlpack__(max_version=(1, 3))):
        pytest.skip("this JAX says read-only in its capsule")
    return array


@pytest.mark.parametrize("declare", DECLARATIONS)
@pytest.mark.parametrize("route", ROUTES_AND_ITSELF)
@pytest.mark.parametrize(
    "make",
    [legacy_jax_array, lambda: LegacyWithInterface(frozen(VALUES.copy()))],
    ids=["JAX's buffer", "an interface"],
)
def test_a_legacy_producer_may_say_read_only_by_another_protocol(make, route, declare, probe):
    source = make()
    with pytest.raises(ValueError, match="read-only"):
        DECLARATIONS[declare](ROUTES_AND_ITSELF[route](source), probe)
    assert to_torch(source).data_ptr() == bind(source).ptrs[0]
    assert to_torch(source).tolist() == view(source).to_torch().tolist() == VALUES.tolist()


@pytest.mark.parametrize("declare", DECLARATIONS)
def test_a_legacy_producer_that_says_writable_is_written(declare, probe):
    source = LegacyWithInterface(VALUES.copy())
    DECLARATIONS[declare](source, probe)
    assert source.producer.deleted == 1


def saved_for_backward(t):
    return (torch.ones(t.shape, requires_grad=True) * t).sum()


def assert_backward_refuses(loss):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


ALIASES = {
    "tensor": lambda t: t,
    "slice": lambda t: t[1:],
    "detached": torch.Tensor.detach,
    "subclass": lambda t: t.as_subclass(Plain),
    "parameter": torch.nn.Parameter,
    "to_torch": to_torch,
}


@in_every_mode
@pytest.mark.parametrize("write", WRITES)
def test_a_declared_write_reaches_autograd(write, mode, probe):
    for alias in ALIASES.values():
        for route in ROUTES_AND_ITSELF.values():
            t = torch.ones(3)
            loss, written = saved_for_backward(t), route(alias(t))
            with mode():
                WRITES[write](written, probe)
            assert_backward_refuses(loss)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_autograd_after_the_inner_view_is_released(write, probe):
    t = torch.ones(3)
    loss = saved_for_backward(t)
    with view(t[1:]) as inner:
        outer = view(inner)
    WRITES[write](outer, probe)
    assert_backward_refuses(loss)


def swap(t):
    other = torch.zeros(3)
    torch.utils.swap_tensors(t, other)
    return other


def swap_with_its_own_memory(t):
    """The address stays the same, and only the version counter differs."""
    other = t.data
    torch.utils.swap_tensors(t, other)
    return other


def replace_data(t):
    old = t.detach()
    t.data = torch.zeros(3)
    return old


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("move", [swap, swap_with_its_own_memory, replace_data])
def test_a_write_is_heard_when_the_memory_has_gone_to_another_tensor(move, route, write, probe):
    t = torch.ones(3)
    v = ROUTES[route](t)
    loss = saved_for_backward(move(t))
    with pytest.raises((BufferError, RuntimeError), match="inplace operation|swap|new view"):
        WRITES[write](v, probe)
        loss.backward()


def test_a_read_is_not_taken_for_a_write(probe):
    t = torch.ones(64)
    loss = saved_for_backward(t)
    for export in (SHARING | SHARING_WRITABLE | COPYING).values():
        export(t, probe)
    loss.backward()
    assert t._version == 0


def test_a_new_outputs_view_is_marked_when_it_is_written_again():
    bound = Signature(out=Spec("float32", 3, allocate=True)).bind()
    (out,), (v,) = bound.outputs, bound.views
    assert out._version == 0
    Signature(x=Spec(writes=True)).bind(v)
    assert out._version == 1


def test_a_tensor_of_many_axes_may_change_its_shape_before_it_is_marked():
    t = torch.ones([2] * 5)
    v = view(t)
    before = t.unsqueeze_(0)._version
    v.mark_modified()
    assert t._version == before + 1
