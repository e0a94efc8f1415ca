"""A decorated function that is no operator has no gradient, and says so."""

import collections
import dataclasses
import gc
import types
import weakref

import numpy as np
import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from operators import doubling, leaf, names, one_to_one

from torchbridge import Signature, Spec, view

REFUSAL = "has no gradient, since it is not an operator; register it with Signature.op"
reading, writing = Signature(x=Spec()), Signature(x=Spec(writes=True))
double = one_to_one(doubling)
Pair = collections.namedtuple("Pair", "count values")


@writing
def double_(x):
    x.numpy()[...] *= 2


@one_to_one(tensors=True)
def unseen_double(x, out):
    """As a Triton launch is."""
    doubling(view(x), view(out))


@Signature(xs=[Spec()], outs=[Spec(like="xs", allocate=True)])
def double_each(xs, outs):
    for x, out in zip(xs, outs, strict=True):
        doubling(x, out)


def own_output(x):
    return torch.from_numpy(2 * x.numpy())


def written(function, part=lambda y: y):
    def model(x):
        y = x * 1
        function(part(y))
        return y

    return model


def into_a_buffer(function):
    def model(x):
        buffer = torch.zeros(3)
        assert function(x, out=buffer) is buffer
        return buffer

    return model


def by_a_number(x):
    signature = Signature(factor=float, out=Spec("float32", 3, allocate=True))
    return signature(lambda factor, out: out.numpy().fill(2 * factor))(x[0])


def by_other_keywords(x):
    signature = Signature(out=Spec("float32", 3, allocate=True))
    return signature(lambda out, **more: doubling(view(more["x"]), out))(x=x)


@dataclasses.dataclass(frozen=True)
class Record:
    y: torch.Tensor


class Slotted:
    __slots__ = ("unset", "y")

    def __init__(self, y):
        self.y = y


def with_a_cycle(y):
    node = types.SimpleNamespace(y=y)
    node.itself = node
    return node


class FrozenDict(dict):
    def update(self, *args):
        raise TypeError("frozen")

    __setitem__ = update


def returning(container, unpack):
    """A declared output, in a container of the function's choice."""

    def function(x, out):
        unseen_double.__wrapped__(x, out)
        return container(out)

    return lambda x: unpack(one_to_one(function, tensors=True)(x))


RESULTS = {
    "an output": double,
    "its own output": reading(own_output),
    "in a named tuple": lambda x: reading(lambda x: Pair(1, own_output(x)))(x).values,
    "in a dict": lambda x: reading(lambda x: {"y": [own_output(x)]})(x)["y"][0],
    "in a frozen dict": lambda x: reading(lambda x: FrozenDict(y=own_output(x)))(x)["y"],
    "in a dataclass": lambda x: reading(lambda x: Record(own_output(x)))(x).y,
    "in an object": lambda x: reading(lambda x: with_a_cycle(own_output(x)))(x).y,
    "in a slot": lambda x: reading(lambda x: Slotted(own_output(x)))(x).y,
    "in a deque": lambda x: reading(lambda x: collections.deque([own_output(x)]))(x)[0],
    "in a mapping": lambda x: reading(lambda x: collections.UserDict(y=own_output(x)))(x)["y"],
    "an output in a dataclass": returning(Record, lambda found: found.y),
    "an output in a frozen dict": returning(lambda y: FrozenDict(y=y), lambda found: found["y"]),
    "an output in a closure": returning(lambda y: lambda: y, lambda found: found()),
    "a view of an output": returning(lambda y: y[:], lambda found: found),
    "a list": lambda x: double_each([x.detach(), x])[1],
    "an iterable": lambda x: double_each(iter([x]))[0],
    "a wrapped function": one_to_one(torch.no_grad()(doubling)),
    "a number": by_a_number,
    "other keywords": by_other_keywords,
    "tensors": unseen_double,
    "tensors, beside a graph": lambda x: reading(
        lambda x: (own_output(x.detach()), x.view(-1)), tensors=True
    )(x)[0],
}
WRITES = {
    "a passed output": into_a_buffer(double),
    "in place": written(double_),
    "in a view": written(double_, lambda y: y[:]),
    "tensors, returned as a view": lambda x: writing(
        lambda x: double_(x.detach()) or x[:], tensors=True
    )(x * 1),
    "tensors, and a passed output": into_a_buffer(unseen_double),
    "tensors, in place": written(writing(lambda x: double_(x.detach()), tensors=True)),
}
every_loss = pytest.mark.parametrize("function", (RESULTS | WRITES).values(), ids=RESULTS | WRITES)
eager_and_compiled = pytest.mark.parametrize(
    "form",
    [lambda f: f, lambda f: torch.compile(f, backend="aot_eager")],
    ids=["eager", "compiled"],
)


@pytest.mark.parametrize("function", RESULTS.values(), ids=RESULTS)
@eager_and_compiled
@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad", "ignore:The .grad")
def test_it_runs_forwards_and_raises_backwards(function, form):
    torch.compiler.reset()
    result = form(lambda x: function(x) + x)(torch.ones(3, requires_grad=True))
    assert result.tolist() == [3, 3, 3]
    with pytest.raises(RuntimeError, match=REFUSAL):
        result.sum().backward()


@pytest.mark.parametrize("function", WRITES.values(), ids=WRITES)
@eager_and_compiled
@pytest.mark.filterwarnings("ignore:The .grad")
def test_a_write_raises_at_the_call(function, form):
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=f"cannot write .* {REFUSAL}"):
        form(lambda x: function(x) + x)(leaf(3))


@eager_and_compiled
@pytest.mark.filterwarnings("ignore:The .grad")
def test_a_step_may_return_a_result_that_it_does_not_differentiate(form):
    def step(x):
        metric = double(y := x * 3).mean()
        return y.sum(), metric

    torch.compiler.reset()
    loss, metric = form(step)(x := torch.ones(2, requires_grad=True))
    assert (torch.autograd.grad(loss, x)[0].tolist(), metric.item()) == ([3, 3], 6)


@every_loss
def test_with_no_gradient_to_lose_nothing_is_recorded(function):
    assert not function(torch.ones(3)).requires_grad
    with torch.no_grad():
        assert not function(leaf(3)).requires_grad


@every_loss
def test_forward_mode_raises(function):
    with forward_ad.dual_level():
        assert function(torch.ones(3)).tolist() == [2, 2, 2]
        dual = forward_ad.make_dual(torch.ones(3), torch.ones(3))
        with pytest.raises(NotImplementedError, match="has no derivative in forward mode"):
            function(dual)


def test_a_second_derivative_through_a_backward_function_raises():
    operator = one_to_one.op(next(names))(doubling)
    operator.backward(lambda grad_out: double(grad_out))
    x = leaf(3)
    (first,) = torch.autograd.grad(operator(x).square().sum(), x, create_graph=True)
    assert first.equal(8 * x)
    with pytest.raises(RuntimeError, match=REFUSAL):
        (first + x).sum().backward()


def test_it_serves_in_an_autograd_function():
    class Double(torch.autograd.Function):
        forward = backward = jvp = staticmethod(lambda ctx, x: double(x))

    assert torch.autograd.gradcheck(lambda x: Double.apply(x.float()), leaf(2).double(), eps=0.25)
    with forward_ad.dual_level():
        result = Double.apply(forward_ad.make_dual(torch.ones(1), torch.ones(1)))
        assert forward_ad.unpack_dual(result).tangent == 2


@pytest.mark.parametrize(
    "function",
    [
        reading(lambda x: x * 2, tensors=True),
        lambda x: reading(lambda x: (x * 2, x.argmax()), tensors=True)(x)[0],
        one_to_one(lambda x, out: out.copy_(x * 2), tensors=True),
        lambda x: reading(lambda x, other: other * 2)(np.ones(1), x),
        lambda x: reading(lambda x: x, tensors=True)(x) * 2,
    ],
)
def test_a_function_that_takes_tensors_keeps_its_own_graph(function):
    x = leaf(3)
    assert torch.autograd.grad((function(x) + x).sum(), x)[0].tolist() == [3, 3, 3]
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(torch.ones(3), torch.ones(3)))
        assert forward_ad.unpack_dual(result).tangent.tolist() == [2, 2, 2]


def test_state_beside_a_graph_stays_a_buffer():
    @Signature(x=Spec(), mean=Spec(writes=True), variance=Spec(writes=True))(tensors=True)
    def norm(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance, training=True)

    norm(x := leaf(4, 2), mean := torch.zeros(2), torch.ones(2)).sum().backward()
    assert x.grad is not None and not mean.requires_grad


def test_an_autograd_function_inside_answers_for_its_writes():
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            total = x.square().sum()
            double_(x)
            ctx.save_for_backward(x.detach())
            return total

        backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0])

    loss = writing(lambda x: Loss.apply(x), tensors=True)((x := leaf(2)) * 1)
    assert torch.autograd.grad(loss, x)[0].equal(2 * x)


def test_so_does_one_that_writes_a_view_in_place():
    function, x = written(writing(lambda x: x.mul_(2), tensors=True), lambda y: y[1:]), leaf(3)
    assert torch.autograd.grad(function(x).sum(), x)[0].tolist() == [1, 2, 2]


def test_what_has_no_gradient_anyway_is_left_alone():
    x, table = leaf(3), torch.ones(2)
    index, same = reading(lambda x: (torch.tensor(1), x.exporting_obj))(x)
    assert not index.requires_grad and same is x
    assert reading(lambda x: table)(x).data_ptr() == table.data_ptr() and not table.requires_grad
    assert not view(x).to_torch().requires_grad
    assert not one_to_one.bind(x).outputs[0].requires_grad


def test_a_parameter_is_written_only_where_autograd_does_not_record():
    weight = torch.nn.Parameter(torch.ones(2))
    with pytest.raises(RuntimeError, match="double_ cannot write x while autograd records"):
        double_(weight)
    assert (weight.tolist(), weight._version) == ([1, 1], 0)
    with torch.no_grad():
        double_(weight)
    assert weight.is_leaf and weight.tolist() == [2, 2]


def test_a_wrong_call_leaves_autograd_as_it_was():
    y = (x := leaf(2)) * 3
    with pytest.raises(ValueError, match="out: expected shape"):
        double(leaf(3), out=y)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 3]


def test_the_refusal_keeps_no_tensor_alive():
    y = leaf(2) * 3
    watch, result = weakref.ref(y), double(y)
    gc.disable()
    try:
        del y
        assert result.requires_grad and watch() is None
    finally:
        gc.enable()


def test_a_list_that_holds_itself_is_just_an_argument():
    (loop := []).append(loop)
    assert reading(lambda x, other: len(other))(leaf(1), loop) == 1


def test_an_object_that_was_passed_comes_back_as_it_is():
    holder = Slotted(torch.ones(1))
    assert reading(lambda x, other: other)(torch.ones(1, requires_grad=True), holder) is holder
    assert not holder.y.requires_grad
