"""The gradient of an operator that writes in place, against torch's own writes."""

import contextlib

import pytest
import torch
from operators import FORMS, checkpointed, leaf, names, no_fast_path
from torch.fx.experimental.proxy_tensor import make_fx

from torchbridge import Signature, Spec

WAYS = FORMS | {
    "torch.ops": no_fast_path(),
    "checkpoint": checkpointed,
    "compiled checkpoint": lambda f: FORMS["aot_eager"](checkpointed(f)),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
WRITTEN = Spec(writes=True)


@Signature(q=WRITTEN, k=WRITTEN).op("writes::both_")
def both_(q, k):
    q.numpy()[...] *= 2
    k.numpy()[...] *= 3


both_.backward(lambda grad_q, grad_k: (2 * grad_q, 3 * grad_k))


@Signature(x=WRITTEN).op("writes::exp_", tensors=True)
def exp_(x):
    x.exp_()


exp_.backward(lambda grad_x, x: grad_x * x)


@Signature(total=WRITTEN, x=Spec(like="total"), out=Spec(like="x", allocate=True)).op(
    "writes::add_and_square", tensors=True
)
def add_and_square(total, x, out=None):
    torch.square(total.add_(x), out=out)


@add_and_square.backward
def _(grad_total, grad_out, total, needs_total):
    gradient = grad_total + 2 * total * grad_out
    return gradient if needs_total else None, gradient


@Signature(xs=[WRITTEN]).op("writes::each_", tensors=True)
def each_(xs):
    for x in xs:
        x.exp_()


each_.backward(lambda grad_xs, xs: [g * x for g, x in zip(grad_xs, xs, strict=True)])


@Signature(first=WRITTEN, second=WRITTEN, x=Spec()).op("writes::split_", tensors=True)
def split_(first, second, x):
    first.copy_(x[:, :2]), second.copy_(2 * x[:, 2:])


@split_.backward
def _(grad_first, grad_second):
    return None, None, torch.cat([grad_first, 2 * grad_second], 1)


class Ours:
    both_, exp_, add_and_square, each_ = map(staticmethod, (both_, exp_, add_and_square, each_))
    split_ = staticmethod(split_)


class Torchs:
    both_ = staticmethod(lambda q, k: (q.mul_(2), k.mul_(3)))
    exp_ = staticmethod(lambda x: x.copy_(x.exp()))
    add_and_square = staticmethod(lambda total, x: total.add_(x).square())
    each_ = staticmethod(lambda xs: [x.copy_(x.exp()) for x in xs])

    @staticmethod
    def split_(first, second, x):
        first.copy_(x[:, :2])
        assert second.grad_fn  # Until it is asked, torch takes this view for a leaf.
        second.copy_(2 * x[:, 2:])


def two_tensors(ops, x):
    q, k = x * 1, x.sin()
    ops.both_(q, k)
    return q * k


def slices_of_one_buffer(ops, x):
    buffer = x * 1
    ops.both_(buffer[:, :2], buffer[:, 2:3])
    return buffer.sin()


def used_through_the_slices(ops, x):
    buffer = x * 1
    q, k = buffer[:, :2], buffer[:, 2:]
    ops.both_(q, k)
    return q * k


def one_that_needs_no_gradient(ops, x):
    q, k = x * 1, torch.ones_like(x)
    ops.both_(q, k)
    return q * k


def two_slices_of_zeros(ops, x):
    buffer = torch.zeros_like(x)
    ops.split_(buffer[:, 2:], buffer[:, :2], x)
    return buffer.sin()


def a_slice_of_a_frozen_result(ops, x):
    p = torch.ones_like(x) * 2
    return ops.add_and_square(p[:, 2:], x[:, :2]).sum() + p


def its_new_value(ops, x):
    y = x * 0.5
    ops.exp_(y)
    return y + x


def the_new_value_of_a_slice(ops, x):
    y = x * 0.5
    ops.exp_(y[1:, ::2])
    return y + x


def with_an_output(ops, x):
    total = x.cos()
    return ops.add_and_square(total, x) + total


def only_the_output(ops, x):
    return ops.add_and_square(x.cos(), x)


def into_a_buffer(ops, x):
    total = torch.ones_like(x)
    ops.add_and_square(total, x)
    return total


def a_list_of_slices(ops, x):
    y = x * 0.5
    ops.each_([y[0], y[1, 1:]])
    return y + x


MODELS = (
    two_tensors,
    slices_of_one_buffer,
    used_through_the_slices,
    one_that_needs_no_gradient,
    two_slices_of_zeros,
    a_slice_of_a_frozen_result,
    its_new_value,
    the_new_value_of_a_slice,
    with_an_output,
    only_the_output,
    into_a_buffer,
    a_list_of_slices,
)


def with_gradient(function, x):
    result = function(x)
    return result, torch.autograd.grad(result.cos().sum(), x)


@every_way
@pytest.mark.parametrize("model", MODELS)
def test_it_is_torchs_gradient(model, way):
    x = leaf(3, 4)
    torch.testing.assert_close(
        with_gradient(way(lambda x: model(Ours, x)), x),
        with_gradient(lambda x: model(Torchs, x), x),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("model", MODELS)
def test_gradcheck(model):
    x = leaf(3, 4, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: model(Ours, x), x)
    assert torch.autograd.gradgradcheck(lambda x: model(Ours, x), x)


@pytest.mark.parametrize("model", MODELS)
def test_by_torch_ops_and_in_an_exported_graph(model):
    class Model(torch.nn.Module):
        def forward(self, x):
            return model(Ours, x)

    x = leaf(3, 4, dtype=torch.float64)
    expected = with_gradient(lambda x: model(Torchs, x), x)
    for run in lambda x: model(torch.ops.writes, x), torch.export.export(Model(), (x,)).module():
        torch.testing.assert_close(with_gradient(run, x), expected)


@pytest.mark.parametrize("model", MODELS)
def test_under_torch_func(model):
    x = leaf(3, 4, dtype=torch.float64).detach()
    torch.testing.assert_close(
        *(torch.func.grad(lambda x: model(ops, x).sum())(x) for ops in (Ours, Torchs))  # noqa: B023
    )


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_write_to_an_input_of_the_graph(form):
    x = leaf(3, dtype=torch.float64)
    y = x * 0.5
    form(lambda y: exp_(y))(y)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 0.5 * (0.5 * x).exp())


@pytest.mark.parametrize("model", [both_, lambda q, k: exp_(q)], ids=["plain", "saving"])
def test_eager_code_copies_nothing(model):
    buffer = leaf(256, 4, dtype=torch.float64) * 1
    address = buffer.data_ptr()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        model(buffer[:128], buffer[128:])
    assert buffer.data_ptr() == address
    assert max(event.cpu_memory_usage for event in profile.events()) < 128


@pytest.mark.parametrize("later", [lambda y: y.add_(1), lambda y: y[:1].zero_(), exp_])
def test_a_later_write_to_the_saved_value_is_noticed(later):
    y = leaf(3, dtype=torch.float64) * 1
    exp_(y)
    later(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_old_value_is_not_used_where_it_was_saved():
    y = leaf(3, dtype=torch.float64).exp()
    both_(y, torch.ones(1, dtype=torch.float64))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
@pytest.mark.parametrize("operator", [exp_, lambda x: both_(x.detach() * 1, x)])
@pytest.mark.parametrize(
    "part",
    [lambda x: x, lambda x: x[1:], lambda x: (x * 1).chunk(2)[0]],
    ids=["leaf", "view", "chunk"],
)
def test_where_torch_refuses_its_own_write_nothing_is_written(part, operator, route):
    target = part(leaf(4, dtype=torch.float64))
    before = target.tolist()
    with pytest.raises(RuntimeError):
        target.mul_(2)
    with route(), pytest.raises(RuntimeError, match="cannot write . while autograd records"):
        operator(target)
    assert target.tolist() == before


@pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
@pytest.mark.parametrize("formula", [lambda grad_x: 2 * grad_x, lambda grad_x, x: grad_x * x])
def test_a_kernel_that_fails_leaves_the_gradient_as_it_was(formula, route):
    operator = Signature(x=WRITTEN).op(next(names))(lambda x: 1 / 0)
    operator.backward(formula)
    y = (x := leaf(2, dtype=torch.float64)) * 5
    with route(), pytest.raises(ZeroDivisionError):
        operator(y)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [5, 5]


@every_way
def test_a_written_argument_that_the_function_leaves_out_is_a_constant(way):
    @Signature(x=Spec(), calls=Spec(writes=True), out=Spec(like="x", allocate=True)).op(
        next(names), tensors=True
    )
    def counting(x, calls, out=None):
        calls += 1
        torch.mul(x, 2, out=out)

    counting.backward(lambda grad_out: (2 * grad_out, None))

    def model(x):
        calls = torch.zeros(())
        return counting(x, calls), calls

    result, calls = way(model)(x := leaf(2))
    assert (calls.item(), calls.requires_grad) == (1, False)
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="have its backward function take grad_calls"):
        counting(x, leaf(1) * 1)


@every_way
def test_an_operator_in_cpp(way, native):
    operator = native.native_negate_
    operator.backward(lambda grad_x, needs_x, S: -grad_x.reshape(S) if needs_x else None)

    def model(x):
        y = x * 2
        operator(y[1:])
        return y

    way(model)(x := leaf(2, 2)).sum().backward()
    assert x.grad.tolist() == [[2, 2], [-2, -2]]


def test_under_torch_func_a_later_write_leaves_the_saved_value():
    def model(x):
        exp_(y := x * 1)
        return y.add_(1).sum()

    assert torch.func.grad(model)(torch.zeros(2)).tolist() == [1, 1]


SAVING = {
    "alone": lambda ops, y: ops.exp_(y),
    "a slice": lambda ops, y: ops.exp_(y[:2]),
    "a list": lambda ops, y: ops.each_([y[:1], y[1:]]),
}


@pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
@pytest.mark.parametrize("write", SAVING.values(), ids=SAVING)
def test_a_saved_new_value_may_be_written_again_where_torch_allows_that(write, route):
    def gradient(ops):
        with torch.autograd.graph.allow_mutation_on_saved_tensors():
            write(ops, y := x * 0.5)
            return torch.autograd.grad(y.add_(1).sum(), x)

    x = leaf(3)
    with route():
        torch.testing.assert_close(gradient(Ours), gradient(Torchs))


@pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
@pytest.mark.parametrize("write", SAVING.values(), ids=SAVING)
def test_a_hook_gets_the_new_value_and_nothing_else(write, route):
    def gradient(ops):
        y, packed = x + 1, []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: packed.append(t.tolist()) or packed[-1], torch.tensor
        ):
            write(ops, y)
        return packed, torch.autograd.grad(y.sum(), x)

    x = leaf(3)
    with route():
        torch.testing.assert_close(gradient(Ours), gradient(Torchs))


def test_an_operator_that_writes_and_returns_a_list():
    signature = Signature(xs=[Spec()], calls=WRITTEN, outs=[Spec(like="xs", allocate=True)])

    @signature.op(name := next(names), tensors=True)
    def squares(xs, calls, outs=None):
        calls += 1
        for x, out in zip(xs, outs, strict=True):
            torch.square(x, out=out)

    @squares.backward
    def _(grad_outs, xs):
        return [2 * x * grad for x, grad in zip(xs, grad_outs, strict=True)], None

    class Model(torch.nn.Module):
        def __init__(self, operator):
            super().__init__()
            self.operator = operator

        def forward(self, x):
            calls = torch.zeros(())
            return sum(self.operator([x, x * 2], calls)) + calls

    x, by_ops = leaf(3, dtype=torch.float64), getattr(torch.ops.small, name.partition("::")[2])
    for model in Model(squares), Model(by_ops):
        exported = torch.export.export(model, (x,)).module()
        for run in *(form(model) for form in FORMS.values()), exported:
            torch.testing.assert_close(
                with_gradient(run, x), with_gradient(lambda x: 5 * x * x + 1, x)
            )


@pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
@pytest.mark.parametrize("kind", ["alone", "with its new value", "a buffer"])
def test_a_saved_input_that_is_also_written_is_refused(kind, route):
    if kind == "a buffer":
        signature = Signature(x=WRITTEN, y=Spec(), z=Spec(), out=Spec(like="z", allocate=True))
        scaled = signature.op(next(names), tensors=True)(
            lambda x, y, z, out: (torch.mul(y, z, out=out), x.add_(1))[0]
        )
        scaled.backward(lambda grad_out, y: (None, None, grad_out * y))

        def model(a):
            return scaled(state := torch.ones(1), state, a).sum()
    else:
        add_square_ = Signature(x=WRITTEN, y=Spec()).op(next(names), tensors=True)(
            lambda x, y: (x.add_(y * y), None)[1]
        )
        if kind == "alone":
            add_square_.backward(lambda grad_x, y: (grad_x, 2 * y * grad_x))
        else:
            add_square_.backward(lambda grad_x, x, y: (grad_x, 2 * y * grad_x))

        def model(a):
            add_square_(p := a * 1, p[:])
            return p.sum()

    with route(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        model(leaf(1)).backward()
    with route(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.func.grad(model)(torch.ones(1))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[1:]], ids=["whole", "a slice"])
def test_a_tensor_that_retains_its_gradient(part, dtype):
    double_ = Signature(x=WRITTEN).op(next(names), tensors=True)(lambda x: (x.mul_(2), None)[1])
    double_.backward(lambda grad_x: 2 * grad_x)

    def outcome(write):
        x = torch.ones(3, dtype=dtype, requires_grad=True)
        (y := x * (3j if dtype.is_complex else 3)).retain_grad()
        write(part(y))
        y.abs().sum().backward()
        return y, y.grad, x.grad

    torch.testing.assert_close(outcome(double_), outcome(lambda y: y.mul_(2)))


@pytest.mark.parametrize("mode", ["real", "fake"])
@pytest.mark.parametrize("model", MODELS)
def test_in_a_graph_from_make_fx(model, mode):
    x = leaf(3, 4, dtype=torch.float64)
    graph = make_fx(lambda x: model(Ours, x), tracing_mode=mode)(x)
    torch.testing.assert_close(
        with_gradient(graph, x), with_gradient(lambda x: model(Torchs, x), x)
    )


def test_a_tuple_for_a_list_under_a_compiled_transform():
    def model(x):
        each_((y := x * 2,))
        return y.sum()

    gradient = FORMS["aot_eager"](torch.func.grad(model))
    assert gradient(torch.zeros(2)).tolist() == [2, 2]


def test_compiled_autograd():
    x = leaf(3)
    with torch._dynamo.config.patch(compiled_autograd=True):
        loss = with_an_output(Ours, x).sum()
        torch.compile(lambda loss: loss.backward(), backend="aot_eager")(loss)
    torch.testing.assert_close(x.grad, torch.autograd.grad(with_an_output(Torchs, x).sum(), x)[0])
