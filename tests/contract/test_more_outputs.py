"""Outputs on request, some outputs, fills, scratch memory and sizes that depend on data."""

import functools
import inspect
import itertools
import math

import numpy as np
import pytest
import torch
from capsules import Producer
from support import TORCH_DTYPES, bytes_through
from torch import ones, zeros

from torchbridge import Signature, Spec, view

pytestmark = pytest.mark.usefixtures("quiet")
backends = pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])


def run(function, backend):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend) if backend else function


def wrapper(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def lists(results):
    return [None if one is None else one.tolist() for one in results]


ON_REQUEST = Signature(
    x=Spec(shape="N"),
    calls=Spec(writes=True),
    more=bool,
    twice=Spec(like="x", allocate=True),
    thrice=Spec(like="x", allocate="more"),
)


def multiples(x, calls, more=False, twice=None, thrice=None):
    calls += 1
    torch.mul(x, 2, out=twice)
    if thrice is not None:
        torch.mul(x, 3, out=thrice)


multiples_op = ON_REQUEST.op("more::multiples", tensors=True)(multiples)


def every_mix(kernel, x):
    calls, a, b, c, d = zeros(()), zeros(1), zeros(1), zeros(1), zeros(1)
    results = [*kernel(x, calls), *kernel(x, calls, True), *kernel(x, calls, twice=a)]
    results += [*kernel(x, calls, True, thrice=b), *kernel(x, calls, True, c, d)]
    assert results[4] is a and results[7] is b
    return [*results, calls, a, b, c, d]


@backends
def test_outputs_on_request_and_some_outputs(backend):
    expected = [[2], None, [2], [3], [2], None, [2], [3], [2], [3], 5, [2], [3], [2], [3]]
    assert lists(run(functools.partial(every_mix, multiples_op), backend)(ones(1))) == expected
    assert lists(every_mix(ON_REQUEST(multiples, tensors=True), ones(1))) == expected


def test_an_output_that_was_not_asked_for():
    x, calls = ones(1), zeros(())
    for form in ON_REQUEST.bind, multiples_op:
        with pytest.raises(ValueError, match="thrice: .* only where more, but more = False"):
            form(x, calls, False, None, zeros(1))
    assert calls._version == 0
    bound = ON_REQUEST.bind(x, calls, False)
    assert (bound.ptrs[3], bound.views[3], bound.outputs[1]) == (0, None, None)


def test_what_is_like_an_output_on_request_keeps_its_shape_without_it():
    signature = Signature(
        x=Spec(shape="N"),
        more=bool,
        values=Spec("float32", "kept<=N", allocate="more"),
        places=Spec("int64", like="values", allocate=True),
    )
    assert signature(lambda x, more, values, places: 1)(ones(4), False)[1].shape == (1,)
    for wrong in zeros(3).long(), zeros(()).long():
        with pytest.raises(ValueError, match="places: "):
            signature.bind(ones(4), False, None, wrong)


def test_an_output_that_needs_an_absent_argument():
    signature = Signature(
        w=Spec(shape="K", optional=True),
        a=bool,
        b=bool,
        by_like=Spec("int8", like="w", allocate="a"),
        by_name=Spec("int8", "K+1", allocate="b"),
    )
    assert signature.bind(None, False, False).outputs == (None, None)
    for flags, message in [((True, False), "by_like: .* w is None"), ((False, True), "K is None")]:
        with pytest.raises(ValueError, match=message):
            signature.bind(None, *flags)


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize(
    "number", [0, -0.0, 1, True, -1, 2**63 - 1, 0.5, -math.inf, math.nan], ids=repr
)
def test_a_fill_of_every_dtype(number):
    signature = Signature(
        dtype=torch.dtype, out=Spec(like="dtype", shape=3, allocate=True, fill=number)
    )
    filled = []
    for dtype in TORCH_DTYPES:
        block = torch.full((6 * dtype.itemsize,), 85, dtype=torch.uint8).view(dtype)
        try:
            outputs = [signature.bind(dtype, out).outputs[0] for out in (None, block[::2])]
        except ValueError as error:
            assert f"out: expected dtype wide enough to hold fill={+number}" in str(error)
            continue
        is_blank = str(number) == "0"
        expected = (
            zeros(3 * dtype.itemsize).byte() if is_blank else torch.full((3,), number, dtype=dtype)
        )
        assert {bytes_through(view(out)) for out in outputs} == {bytes_through(view(expected))}
        assert set(bytes_through(view(block[1::2]))) == {85}
        filled.append(dtype)
    assert {torch.float32, torch.bfloat16, torch.complex64} <= set(filled)
    assert (torch.uint8 in filled) == (number in (0, 1))


SEVENS = Signature(x=Spec(), out=Spec(like="x", allocate=True, fill=7))


def test_a_fill_of_any_passed_array():
    with torch.inference_mode():
        frozen = zeros(2)
    misaligned = np.frombuffer(bytearray(9), "f4", offset=1)
    for out in zeros(2, requires_grad=True), frozen, np.zeros(4, "f4")[::-2], misaligned:
        SEVENS.bind(ones(2), out)
        assert out.tolist() == [7, 7]


@pytest.mark.parametrize("number", [0, 7])
@pytest.mark.parametrize("size", [3, 100_000])
def test_no_mode_swallows_a_fill_or_a_copy_in_silence(number, size):
    signature = Signature(
        x=Spec(contiguous=True, copy=True), out=Spec(like="x", allocate=True, fill=number)
    )
    for call in itertools.product([ones(size), ones(2 * size)[::2]], [None, ones(size)]):
        try:
            with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
                x, out = signature.bind(*call).views
        except BufferError as error:
            assert "Fake" in str(error)
        else:
            assert (set(x.numpy()), set(out.numpy())) == ({1}, {number})


def test_a_call_that_fails_fills_nothing():
    x, out = ones(2), zeros(3)
    for arguments, message in [((x, out), "expected shape"), ((x, x), "does not overlap x")]:
        with pytest.raises(ValueError, match=message):
            SEVENS.bind(*arguments)
    assert (x.tolist(), out.tolist(), x._version, out._version) == ([1, 1], [0, 0, 0], 0, 0)


WITH_SCRATCH = Signature(
    x=Spec(), work=Spec(like="x", scratch=True, fill=1), out=Spec(like="x", allocate=True)
)


def add_one(x, work, scale: float = 1.0, out=None):
    out.numpy()[:] = (x.numpy() + work.numpy()) * scale


@pytest.mark.parametrize("form", ["plain", "wrapped", "operator"])
def test_the_caller_neither_passes_scratch_memory_nor_gets_it(form):
    decorate = WITH_SCRATCH.op("more::add_one") if form == "operator" else WITH_SCRATCH
    kernel, x, out = decorate(wrapper(add_one) if form == "wrapped" else add_one), ones(1), zeros(1)
    assert list(inspect.signature(kernel).parameters) == ["x", "scale", "out"]
    assert lists([kernel(x), kernel(x, 2), kernel(x, 3, out), out]) == [[2], [4], [6], [6]]
    with pytest.raises((TypeError, RuntimeError), match="work"):
        kernel(x, work=out)


def test_scratch_memory_in_bind_and_before_extra_arguments():
    x, out = ones(1), zeros(1)
    bound = WITH_SCRATCH.bind(x, out)
    assert bound.outputs == (out,) and bound.views[1].numpy() == 1 and len(set(bound.ptrs)) == 3
    with pytest.raises(TypeError, match="unexpected keyword argument 'work'"):
        WITH_SCRATCH.bind(x, work=out)
    with pytest.raises(TypeError, match="at most 2 arrays, got 3"):
        WITH_SCRATCH.bind(x, out, out)
    extra = WITH_SCRATCH(lambda work, /, x, out, *rest: (work.shape, rest))
    assert extra(x, out, 5, 6) == ((1,), (5, 6))


COUNTED = Signature(
    x=Spec(shape="N"),
    values=Spec(like="x", shape=("kept<=N", 2), contiguous="F", allocate=True),
    places=Spec("int64", "kept", allocate=True),
    twins=Spec(like="places", allocate=True),
    others=Spec(like="x", shape="rest<=2*N", allocate=True, fill=0),
    total=Spec(like="x", shape=(), allocate=True),
)


def positive(x, values, places, twins, others, total, *, kept):
    assert len(values) == len(twins) == kept == len(x)
    found = (x > 0).nonzero()[:, 0]
    values[: len(found)], places[: len(found)], twins[: len(found)] = x[found, None], found, -found
    total.copy_(x.sum())
    return len(found), (x <= 0).sum()


positive_op = COUNTED.op("more::positive", tensors=True)(positive)


@backends
def test_sizes_that_depend_on_data(backend):
    def model(x):
        values, places, twins, others, total = positive_op(x, total=zeros(()))
        return values * places[:, None], places + twins, others, total

    model = run(model, backend)
    assert lists(model(torch.tensor([-1.0, 2, 3]))) == [[[2, 2], [6, 6]], [0, 0], [0], 4]
    assert lists(model(-ones(3))) == [[], [], [0] * 3, -3]
    assert lists(model(ones(3)))[1:] == [[0] * 3, [], 3]


def test_a_counted_output_is_no_view_and_is_not_passed_to_an_operator():
    assert positive_op(-ones(3))[0]._base is None
    with pytest.raises(ValueError, match="places: an operator allocates"):
        positive_op(ones(3), places=zeros(3).long())


ROWS = Signature(x=Spec(shape="N"), out=Spec("uint8", "kept<=N", allocate=True))


def test_the_caller_gets_the_first_rows_of_what_it_passes():
    two = ROWS(lambda x, out: np.int64(2))
    for out in zeros(3).byte(), np.zeros(3, "u1"), bytearray(3), view(bytearray(3)):
        rows = view(two(ones(3), out))
        assert (rows.ptr, rows.shape) == (view(out).ptr, (2,))
    assert ROWS.bind(ones(3)).dims == {"N": 3, "kept": 3}


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (4, "out: the kernel reports kept = 4, but had room for 3 rows"),
        (-1, "reports kept = -1"),
        (None, "count of rows, kept, must be an integer, got None"),
        ((1, 2), r"must return 1 count\(s\)"),
    ],
)
def test_a_wrong_count(count, message):
    with pytest.raises(ValueError, match=message):
        ROWS(lambda x, out: count)(ones(3))


def test_a_failed_call_lets_go_of_a_copied_producer():
    signature = Signature(
        x=Spec(contiguous=True, copy=True), out=Spec("int8", 2**60, allocate=True)
    )
    block = zeros(8)
    producer = Producer((2,), (2,), data=block.data_ptr())
    with pytest.raises(RuntimeError, match="allocate"):
        signature.bind(producer.capsule())
    assert producer.deleted == 1
