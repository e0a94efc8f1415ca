import gc
import itertools
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import ones, zeros

from torchbridge import Signature, Spec, StridedView

pytestmark = pytest.mark.usefixtures("quiet")

PRODUCTS = Signature(
    "m <= 2 * n",
    a=[Spec("float32", ("m", "K"))],
    b=[Spec(like="a", shape=("K", "n"))],
    out=[Spec(like="a", shape=("m", "n"), allocate=True)],
    sums=Spec("float32", "K", allocate=True),
)
A, B = [ones(1, 3), ones(4, 3)], [ones(3, 5), ones(3, 2)]


def test_what_bind_gives():
    bound = PRODUCTS.bind(A, B)
    (first, second), sums = bound.outputs
    assert (first.shape, second.shape, sums.shape) == ((1, 5), (4, 2), (3,))
    assert bound.dims == {"m": (1, 4), "K": 3, "n": (5, 2)}
    addresses = [tuple(t.data_ptr() for t in each) for each in (A, B, [first, second])]
    assert bound.ptrs == (*addresses, sums.data_ptr())
    assert [v.shape for v in bound.views[1]] == [(3, 5), (3, 2)]


def test_what_a_function_gets():
    @PRODUCTS
    def kernel(a, b, out=None, sums=None, *, m, K):
        return [type(one) for one in (a, a[1], out[0], sums)], m, K

    assert kernel(A, B) == ([list, *[StridedView] * 3], (1, 4), 3)
    with pytest.raises(ValueError, match="the lists give m"):
        kernel(A, B, m=(1, 4))


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (A, B[:1], ValueError, r"b: expected 2 items \(from a\), got 1"),
        (A, [B[0], ones(2, 2)], ValueError, r"b\[1\]: axis 0 is K = 3 \(from a\[0\]\), got 2"),
        (A, [B[0], B[1].double()], ValueError, r"b\[1\]: expected dtype float32 \(from a\[1\]\)"),
        (A, [B[0], ones(3, 1)], ValueError, r"m = 4 \(from a\[1\]\), n = 1 \(from b\[1\]\)"),
        ([], [], ValueError, "sums: its size is unknown, since K is None"),
        (A, [B[0], None], TypeError, r"b\[1\]: an object of type NoneType is not an array"),
        (A, [B[0], ones(3, 2).to_sparse()], BufferError, r"b\[1\]: "),
        (A, ones(2, 3, 5), TypeError, "b: expected a list of arrays, got an object of type Tensor"),
        (A, np.ones((2, 3, 5), "f4"), TypeError, "b: expected a list"),
        (A, set(B), TypeError, "b: expected a list"),
        (A, None, TypeError, "b: expected a list"),
        (A, itertools.repeat(B[0]), ValueError, "more than 1000000 items"),
        (A, [None] * 1_000_001, ValueError, "more than 1000000 items"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_list(a, b, error, message):
    with pytest.raises(error, match=message):
        PRODUCTS.bind(a, b)


def test_a_list_as_people_type_it():
    signature = Signature(xs=[Spec(writes=True)])
    add = signature.op("lists::add", tensors=True)(lambda xs: torch._foreach_add_(xs, 1) and None)
    layer = torch.nn.Linear(2, 2).requires_grad_(False)
    named = dict(layer.named_parameters())
    for make in layer.parameters, named.values, lambda: tuple(named.values()):
        assert signature.bind(make()).ptrs == ((layer.weight.data_ptr(), layer.bias.data_ptr()),)
        before = layer.bias + 1
        add(make())
        assert layer.bias.equal(before)
    assert signature.bind([]).ptrs == ((),)


def test_lists_that_share_nothing_have_their_own_lengths():
    signature = Signature(a=[Spec(shape=("m", "K"))], b=[Spec(shape="K")], w=Spec(shape="K"))
    assert signature.bind(A, [ones(3)], ones(3)).dims == {"m": (1, 4), "K": 3}


def test_an_optional_list_or_item():
    signature = Signature(
        a=[Spec(shape="n")],
        b=[Spec(like="a", shape=("n", "k"), optional=True)],
        out=[Spec(like="a", allocate="b is not None")],
    )
    operator = signature.op("lists::optional")(lambda a, b=None, out=None: None)
    a = [ones(1), ones(2)]
    bound = signature.bind(a, [None, ones(2, 3)])
    assert (bound.ptrs[1][0], bound.dims["k"], len(bound.outputs[0])) == (0, (None, 3), 2)
    assert (signature.bind(a).outputs, signature.bind(a).ptrs[1:]) == ((None,), ((), ()))
    for form in operator, torch.compile(operator, fullgraph=True, backend="aot_eager"):
        assert form(a) is None
        assert [out.shape for out in form(a, [None, ones(2, 3)])] == [(1,), (2,)]


def test_each_item_makes_its_own_choices():
    signature = Signature("ld % 8 == 0", xs=[Spec(strides=("ld", 1), copy=True)])
    own, packed, copied = ones(2, 16)[:1, :12], ones(2, 9)[:1, :8], ones(8, 2).T
    xs = [own, packed, copied] * 4
    bound = signature.bind(xs)
    assert bound.dims["ld"] == (16, 8, 8) * 4
    assert [p == x.data_ptr() for p, x in zip(bound.ptrs[0], xs, strict=True)] == [1, 1, 0] * 4


def test_the_key_covers_each_item_and_the_lengths():
    signature, x = Signature(a=[Spec()], b=[Spec(optional=True)]), ones(2)
    calls = [([x], [x]), ([x, x], []), ([x, x], None), ([], [x, x]), ([x], [x.half()])]
    assert len({signature.bind(*call).key for call in calls}) == len(calls)
    assert signature.bind([x], [x]).key == signature.bind([ones(5)], [ones(9)]).key


def test_every_item_is_marked_or_none():
    signature = Signature(xs=[Spec("float32", writes=True)], y=Spec(writes=True))
    xs, y = [ones(1), ones(1)], ones(1)
    with pytest.raises(ValueError, match=r"xs\[2\]"):
        signature.bind([*xs, ones(1).half()], y)
    signature.bind(xs, y)
    assert [t._version for t in (*xs, y)] == [1, 1, 1]


slices = st.builds(slice, st.integers(0, 11), st.integers(0, 12), st.integers(1, 3))


@given(st.lists(slices, max_size=3), st.lists(slices, max_size=3), slices)
def test_restrict_against_every_element(exclusive, shared, single):
    block, places = torch.arange(12), range(12)
    arguments = [block[at] for at in exclusive], [block[at] for at in shared], block[single]
    taken = [place for at in exclusive for place in places[at]]
    others = {place for at in (*shared, single) for place in places[at]}
    strict = Signature(a=[Spec(restrict=True)], b=[Spec()], c=Spec())
    if len(set(taken)) < len(taken) or others & set(taken):
        with pytest.raises(ValueError, match=r"a\[\d\]: expected memory that does not overlap"):
            strict.bind(*arguments)
    else:
        assert (
            Signature(a=[Spec(restrict=True, copy=True)], b=[Spec()], c=Spec())
            .bind(*arguments)
            .ptrs
            == strict.bind(*arguments).ptrs
        )
    mended = Signature(a=[Spec(restrict=True, copy=True)], b=[Spec()], c=Spec()).bind(*arguments)
    tensors = [v.to_torch() for v in mended.views[0]]
    assert all(map(torch.equal, tensors, arguments[0]))
    strict.bind(tensors, *arguments[1:])


@Signature(
    xs=[Spec(writes=True)],
    old=[Spec(like="xs", allocate=True)],
    count=Spec("int64", (), allocate=True),
).op("lists::swap", tensors=True)
def swap(xs, old=None, count=None):
    torch._foreach_copy_(old, xs)
    torch._foreach_zero_(xs)
    count.fill_(len(xs))


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_an_operator_that_writes_and_returns_lists(backend):
    def model(x):
        results = []
        for passed in {}, {"old": [zeros(2), zeros(1)]}, {"count": zeros(()).long()}:
            xs = [x + 1, x[1:] + 2]
            old, count = swap(xs, **passed)
            results.append(torch.cat([*xs, *old, count[None]]))
        return torch.stack(results)

    model = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    assert model(ones(2)).tolist() == [[0, 0, 0, 2, 2, 3, 2]] * 3


def test_the_items_live_as_long_as_the_bound_arguments_and_no_longer():
    xs = [ones(1)]
    bound, alive = Signature(xs=[Spec()]).bind(xs), weakref.ref(xs[0])
    xs[0].cycle = bound
    xs.clear()
    assert bound.views[0][0].numpy() == 1
    del bound
    gc.collect()
    assert alive() is None
