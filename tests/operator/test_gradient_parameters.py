"""What a backward function may name besides tensors: needs_x, and dimensions."""

import itertools

import pytest
import torch
from operators import FORMS, checkpointed, leaf, names, no_fast_path
from torch import ones

from torchbridge import Signature, Spec

WAYS = FORMS | {"torch.ops": no_fast_path(), "checkpoint": checkpointed}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
seen = []


@Signature(
    x=Spec("float64"), weight=Spec(like="x", optional=True), out=Spec(like="x", allocate=True)
).op("needs::product", tensors=True)
def product(x, weight=None, out=None):
    torch.mul(x, 1 if weight is None else weight, out=out)


@product.backward
def _(grad_out, x, weight, needs_weight, *, needs_x):
    seen.append((needs_x, needs_weight))
    of_x = grad_out * (1 if weight is None else weight) if needs_x else None
    return of_x, grad_out * x if needs_weight else None


@every_way
@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True)], ids=str)
def test_needs_says_which_gradients_are_wanted(needs, way):
    inputs = [leaf(3, dtype=torch.float64).requires_grad_(one) for one in needs]
    run = way(lambda x, weight: product(x, weight))
    seen.clear()
    with torch.compiler.config.patch(force_disable_caches=True):
        run(*inputs).sum().backward()
    assert set(seen) == {needs} and {type(one) for one in seen[0]} == {bool}
    assert torch.autograd.gradcheck(run, inputs, check_undefined_grad=False)


def test_an_absent_input_needs_nothing():
    product(leaf(3, dtype=torch.float64)).sum().backward()
    assert seen[-1] == (True, False)


@pytest.mark.parametrize("argument", [0, 1])
def test_needs_under_torch_func(argument):
    inputs = [leaf(3, dtype=torch.float64).detach() for _ in range(2)]
    found = torch.func.grad(lambda x, weight: product(x, weight).sum(), argument)(*inputs)
    assert found.equal(inputs[1 - argument])
    assert seen[-1] == (argument == 0, argument == 1)


@every_way
def test_a_list_needs_one_for_each_item(way):
    found = []

    @Signature(xs=[Spec()], out=Spec("float32", (), allocate=True)).op(next(names), tensors=True)
    def total(xs, out=None):
        out.fill_(sum(x.sum() for x in xs))

    @total.backward
    def _(grad_out, needs_xs, xs):
        found.append(needs_xs)
        return [
            grad_out.expand_as(x) if is_needed else None
            for x, is_needed in zip(xs, needs_xs, strict=True)
        ]

    first, last = leaf(2), leaf(1)
    with torch.compiler.config.patch(force_disable_caches=True):  # A cache hit skips the trace.
        way(lambda *xs: total(list(xs)))(first, ones(3), last).backward()
    assert found[-1] == [True, False, True]
    assert (first.grad.tolist(), last.grad.tolist()) == ([1, 1], [1])


@Signature(x=Spec("float64", ("*B", "D")), out=Spec(like="x", shape="*B", allocate=True)).op(
    "needs::mean", tensors=True
)
def mean(x, out=None):
    torch.mean(x, -1, out=out)


@mean.backward
def _(grad_out, B, D):
    return (grad_out / D)[..., None].expand(*B, D)


@every_way
def test_a_dimension_has_its_value_from_the_forward_call(way):
    run = way(lambda x: mean(x))
    for shape in (2, 3), (4, 5), (6, 7), (2, 1, 3):
        x = leaf(*shape, dtype=torch.float64)
        assert torch.autograd.gradcheck(run, x, check_undefined_grad=False)


def test_a_dimension_saves_no_tensor():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda t: t):
        result = mean(x := leaf(2, 4, dtype=torch.float64))
    result.sum().backward()
    assert (saved, x.grad.unique().item()) == ([], 0.25)


def test_a_symbolic_dimension_compiles_once():
    run = torch.compile(lambda x: mean(x), fullgraph=True, dynamic=True, backend="aot_eager")
    run(leaf(2, 3, dtype=torch.float64))
    with torch.compiler.set_stance("fail_on_recompile"):
        run(x := leaf(5, 8, dtype=torch.float64)).sum().backward()
    assert x.grad.unique().item() == 0.125


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_dimensions_under_torch_func():
    x = ones(5, 2, 4, dtype=torch.float64)
    gradient = torch.func.grad(lambda x: mean(x).sum())
    assert gradient(x).equal(x / 4) and torch.func.vmap(gradient)(x).equal(x / 4)
    assert torch.func.grad(lambda x: torch.func.vmap(mean)(x).sum())(x).equal(x / 4)


def test_each_kind_of_dimension_is_what_bind_gives():
    signature = Signature(
        "ld % 4 == 0",
        x=Spec("float32", ("T", "D"), strides=("ld", 1), copy=True),
        bias=Spec("float32", "E", optional=True),
        more=[Spec("float32", "n")],
        out=Spec("float32", (), allocate=True, fill=0),
    )
    operator, found = signature.op(next(names))(lambda x, bias, more, out: None), []

    @operator.backward
    def _(grad_out, T, D, ld, E, n):
        found.append({"T": T, "D": D, "ld": ld, "E": E, "n": n})
        return None, None, None

    rows = leaf(3, 12)
    layouts = rows, rows[:, :4], rows[:1, :6], rows[:, ::3]
    for x, bias in itertools.product(layouts, (None, ones(7))):
        arguments = x, bias, [ones(2), ones(5)]
        operator(*arguments).backward()
        assert found.pop() == {"E": None} | signature.bind(*arguments).dims


def test_a_count_of_rows_is_a_dimension():
    @Signature(x=Spec("float32", "N"), out=Spec(like="x", shape="kept<=N", allocate=True)).op(
        next(names), tensors=True
    )
    def half(x, out=None):
        out.copy_(x)
        return len(x) // 2

    half.backward(lambda grad_out, N, kept: torch.cat([grad_out, grad_out.new_zeros(N - kept)]))
    half(x := leaf(5)).sum().backward()
    assert x.grad.tolist() == [1, 1, 0, 0, 0]


def test_a_name_with_two_meanings_is_refused():
    signature = Signature(x=Spec(), needs_x=bool, out=Spec(like="x", allocate=True))
    operator = signature.op(next(names))(lambda x, needs_x, out: None)
    with pytest.raises(ValueError, match="'needs_x' .* has two meanings"):
        operator.backward(lambda grad_out, needs_x: grad_out)
    with pytest.raises(ValueError, match="'needs_out' .* names nothing"):
        operator.backward(lambda grad_out, needs_out: grad_out)
