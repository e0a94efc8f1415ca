"""What a call keeps, and what its function may keep."""

import contextlib
import ctypes
import gc
import sys
import weakref

import pytest
import torch
from operators import RELEASE, double, names, no_fast_path, one_to_one, square, triple_
from torch import ones

from torchbridge import Signature, Spec, view

every_route = pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])


@every_route
@pytest.mark.parametrize("gradient", [False, True])
def test_a_view_that_is_kept_owns_its_memory_and_knows_its_tensor(gradient, route):
    kept = []
    operator = one_to_one.op(next(names))(lambda x, out: kept.extend([x, x.numpy(), view(x), out]))
    if gradient:
        operator.backward(lambda grad_out: grad_out)
    for _ in range(3):
        x = torch.full((100_000,), 5.0)
        with route():
            out = operator(x)
        first, array, second, output = kept
        assert (first.exporting_obj is x, output.exporting_obj is out) == (True, True)
        first.mark_modified()
        assert x._version == 1
        x.data = ones(1)
        output.numpy()[-1] = 5
        out.data = ones(1)
        torch.zeros(100_000)
        assert first.numpy()[-1] == array[-1] == second.numpy()[-1] == output.numpy()[-1] == 5
        kept.clear()


@every_route
def test_a_view_that_is_only_kept_holds_the_memory_and_not_the_tensor(route):
    kept, x, other = [], torch.full((100_000,), 5.0), ones(1)
    with route():
        one_to_one.op(next(names))(lambda x, out: kept.append(x))(x)
    torch.utils.swap_tensors(x, other)
    del other
    torch.zeros(100_000)
    assert kept[0].numpy()[-1] == 5


@every_route
def test_no_call_keeps_anything(route, native):
    listed = Signature(xs=[Spec(optional=True)], k=int | None, out=Spec("int8", 1, allocate=True))
    many = listed.op(next(names))(lambda xs, k, out: None)
    failing = one_to_one.op(next(names))(lambda x, out: 1 / 0)
    x = ones(3)
    before = sys.getrefcount(x), x._use_count()
    with route():
        for _ in range(3):
            made = [double(x), square(x), many([x, None], 5, None), *native.step([x], [x + 1])]
            outputs = list(map(weakref.ref, made))
            del made
            triple_(x)
            for wrong in lambda: failing(x), lambda: native.step([x, x.double()], [x, x]):
                with pytest.raises((ZeroDivisionError, ValueError, RuntimeError)):
                    wrong()
    gc.collect()
    assert (sys.getrefcount(x), x._use_count()) == before
    assert [out() for out in outputs] == [None] * 4


@contextlib.contextmanager
def no_collector():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@every_route
def test_a_graph_for_a_second_derivative_is_freed_at_once(route):
    new = Spec(like="x", allocate=True)
    operator = Signature(x=Spec(), out=new, slope=new).op(next(names))(lambda x, out, slope: None)
    operator.backward(lambda grad_out, x, slope: grad_out * x * slope)
    source = ones(2, requires_grad=True)
    with no_collector(), route():
        watch = weakref.ref((x := source * 2).untyped_storage())
        torch.autograd.grad(operator(x)[0].sum(), source, create_graph=True)
        del x
        assert watch() is None


@pytest.mark.skipif(RELEASE < (2, 14), reason="a schema cannot change")
def test_a_body_is_freed_when_its_schema_is_replaced():
    def body(x, out):
        pass

    operator, watch = one_to_one.op(name := next(names))(body), weakref.ref(body)
    operator.backward(lambda grad_out: grad_out)
    operator(ones(1, requires_grad=True))
    with no_collector():
        del body, operator
        Signature(x=Spec(writes=True)).op(name)(lambda x: None)
        assert watch() is None


class HeapUse(ctypes.Structure):
    _fields_ = [
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    ]


@every_route
def test_calls_that_autograd_records_leave_the_heap_as_it_was(route, native):
    if not (heap := sys.platform == "linux" and getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("needs glibc's count of the heap")
    heap.restype = HeapUse
    x, count = ones(3, requires_grad=True), 1000
    halve_ = Signature(x=Spec(writes=True)).op(next(names))(lambda x: None)
    halve_.backward(lambda grad_x: grad_x / 2)

    def growth():
        gc.collect()
        before = heap().used
        for _ in range(count):
            double(x), square(x), native.native_square(x), halve_(x * 1)
        gc.collect()
        return heap().used - before

    with route():
        assert min(growth() for _ in range(3)) < 8 * count


@every_route
@pytest.mark.parametrize("dtype", [torch.uint4, torch.bits8], ids=str)
def test_a_dtype_that_the_stable_abi_cannot_carry(dtype, route, native):
    signature = Signature(
        x=Spec(), dtype=torch.dtype, out=Spec(like="dtype", shape=2, allocate=True)
    )
    operator, x = signature.op(next(names))(lambda x, dtype, out: None), ones(2)
    with route():
        assert operator(x, dtype).dtype == dtype
        assert native.report(x, dtype=dtype)[1] is None
        with pytest.raises(RuntimeError, match="small::convert has a mistake in its kernel"):
            native.convert(x, dtype)
    gc.collect()
    assert x._use_count() == 1
