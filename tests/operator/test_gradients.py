"""A backward pass is right, or it raises."""

import contextlib

import numpy as np
import pytest
import torch
from operators import (
    FORMS,
    double,
    leaf,
    names,
    new_double,
    no_fast_path,
    one_to_one,
    square,
    triple_,
)
from torch import ones
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

from torchbridge import Signature, Spec

every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
quick_forms = pytest.mark.parametrize("form", list(FORMS.values())[:3], ids=list(FORMS)[:3])


@Signature(
    x=Spec("float64", ("T", "D")),
    weight=Spec(like="x", shape="D", optional=True),
    out=Spec(like="x", allocate=True),
    rstd=Spec(like="x", shape=("T", 1), allocate=True),
).op("gradients::norm")
def norm(x, weight=None, out=None, rstd=None, *, eps: float = 1e-3):
    rstd.numpy()[:] = (np.mean(x.numpy() ** 2, 1, keepdims=True) + eps) ** -0.5
    out.numpy()[:] = x.numpy() * rstd.numpy() * (weight.numpy() if weight else 1)


@norm.backward
def _(grad_out, x, rstd, *, weight):
    unit, weighted = x * rstd, grad_out if weight is None else grad_out * weight
    along = (weighted * unit).mean(1, keepdim=True)
    return rstd * (weighted - unit * along), (grad_out * unit).sum(0)


@Signature(xs=[Spec("float64")], power=int, outs=[Spec(like="xs", allocate=True)]).op(
    "gradients::raised"
)
def raised(xs, power=2, outs=None):
    for x, out in zip(xs, outs, strict=True):
        out.numpy()[...] = x.numpy() ** power


@raised.backward
def _(grad_outs, xs, power):
    return [power * x ** (power - 1) * g for x, g in zip(xs, grad_outs, strict=True)]


@Signature(x=Spec(), y=Spec(like="x", writes=True)).op("gradients::copy_")
def copy_(x, y):
    y.numpy()[...] = x.numpy()


def reference(x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[1:], weight, 1e-3)


@every_form
def test_a_formula_gives_torchs_gradient(form):
    x, weight = leaf(3, 4, dtype=torch.float64), leaf(4, dtype=torch.float64)
    run = form(lambda x, weight: norm(x, weight))
    for _ in range(2):
        out, rstd = run(x, weight)
        assert not rstd.requires_grad
        torch.testing.assert_close(
            torch.autograd.grad(out.sin().sum(), [x, weight]),
            torch.autograd.grad(reference(x, weight).sin().sum(), [x, weight]),
        )


@pytest.mark.parametrize(
    "operator", [norm, torch.ops.gradients.norm], ids=["function", "torch.ops"]
)
def test_gradcheck(operator):
    x, weight = leaf(3, 4, dtype=torch.float64), leaf(4, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda *args: operator(*args, eps=0.1)[0], (x, weight))
    assert torch.autograd.gradcheck(lambda x: operator(x)[0], (x,))
    assert torch.autograd.gradcheck(lambda w: operator(x.detach(), w)[0], (weight,))


def test_opcheck():
    x, weight = leaf(3, 4, dtype=torch.float64), leaf(4, dtype=torch.float64)
    for operator, args in [
        (torch.ops.gradients.norm, (x, weight)),
        (torch.ops.gradients.raised, ([x, weight], 3)),
    ]:
        assert set(torch.library.opcheck(operator.default, args).values()) == {"SUCCESS"}


@quick_forms
def test_lists(form):
    xs = leaf(2, dtype=torch.float64), leaf(1, 3, dtype=torch.float64)
    run = form(lambda *xs: tuple(raised([*xs, xs[0].detach()], 3)[:2]))
    assert torch.autograd.gradcheck(run, xs, check_undefined_grad=False)


def test_only_what_is_named_is_saved():
    x, saved = leaf(3, 4, dtype=torch.float64), []
    doubled = new_double(gradient=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape), lambda t: t):
        for _ in range(2):
            norm(x), doubled(x.float())
    assert saved == [(3, 4), (3, 1)] * 2


@quick_forms
def test_torch_func(form):
    x, weight = leaf(3, 4, dtype=torch.float64).detach(), leaf(4, dtype=torch.float64).detach()

    def gradients(f):
        return lambda x, w: torch.func.grad(lambda x, w: f(x, w).sin().sum(), (0, 1))(x, w)

    found = form(gradients(lambda x, w: norm(x, w)[0]))(x, weight)
    torch.testing.assert_close(found, gradients(reference)(x, weight))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_and_grad_in_either_order():
    x = torch.arange(6.0).view(2, 3)
    assert torch.func.vmap(torch.func.grad(lambda x: square(x).sum()))(x).equal(2 * x)
    assert torch.func.grad(lambda x: torch.func.vmap(square)(x).sum())(x).equal(2 * x)
    assert torch.func.jacrev(square)(x[0]).equal(torch.diag(2 * x[0]))
    with pytest.raises(RuntimeError, match="small::double has no gradient"):
        torch.func.grad(lambda x: (torch.func.vmap(double)(x) + x).sum())(x)
    with pytest.raises(RuntimeError, match="small::double has no gradient"):
        (torch.func.vmap(double)(x.requires_grad_()) + x).sum().backward()


def test_a_second_derivative_is_right_or_raises():
    x = leaf(3)
    (first,) = torch.autograd.grad(square(x).sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [2] * 3
    x = leaf(3, 4, dtype=torch.float64)
    (first,) = torch.autograd.grad(norm(x)[0].sin().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative.* takes rstd and not grad_rstd"):
        torch.autograd.grad(first.sum(), x)


def no_formula(x):
    return double(x) + x


def passed_output(x):
    return square(x, out=torch.empty_like(x)) + x


def passed_and_read_by_its_own_name(x):
    out = torch.zeros(2, *x.shape)
    square(x, out=out[0])
    return out + x


def in_place(x):
    y = x * 1
    triple_(y)
    return y


def in_a_view(x):
    y = x * 1
    triple_(y[1:])
    return y


def into_a_buffer(x):
    buffer = torch.zeros_like(x)
    copy_(x, buffer)
    return buffer + x


WRONG = {
    no_formula: "small::double has no gradient; declare one with @backward",
    passed_output: "small::square has no gradient where it is passed out; leave that out",
    passed_and_read_by_its_own_name: "where it is passed out",
    in_place: "small::triple_ has no gradient for what it writes to x; declare one with @backward",
    in_a_view: "what it writes to x",
    into_a_buffer: "what it writes to y",
}


@every_form
@pytest.mark.parametrize("function", WRONG)
@pytest.mark.filterwarnings("error:.*autograd")
def test_what_cannot_be_differentiated_runs_forwards_and_raises_backwards(function, form):
    x = leaf(4)
    expected = function(x.detach())
    result = form(function)(x)
    assert result.equal(expected)
    with pytest.raises(RuntimeError, match=WRONG[function]):
        result.sum().backward()


@pytest.mark.parametrize("function", WRONG)
def test_the_same_under_torch_func(function):
    with pytest.raises(RuntimeError, match=WRONG[function]):
        torch.func.grad(lambda x: function(x).sum())(ones(4))


@every_form
def test_a_write_to_an_input_of_the_graph(form):
    y = leaf(4) * 1
    expected = 3 * y.detach()
    form(lambda y: triple_(y))(y)
    assert y.equal(expected)
    with pytest.raises(RuntimeError, match="what it writes to x"):
        y.sum().backward()


@quick_forms
def test_a_backward_pass_that_does_not_reach_the_call_is_right(form):
    def function(x):
        y = x * 5
        before = y.sum()
        triple_(y[:1])
        return before + y[1:].sum(), double(x)

    x = leaf(3)
    form(function)(x)[0].backward()
    assert x.grad.tolist() == [5, 10, 10]


@quick_forms
@pytest.mark.filterwarnings("error:.*autograd")
def test_a_leaf_may_be_written_and_stays_a_leaf(form):
    weight = torch.nn.Parameter(ones(2, 2))
    form(lambda w: triple_(w))(weight)
    weight.sum().backward()
    assert (weight.is_leaf, weight.tolist(), weight.grad.sum()) == (True, [[3, 3], [3, 3]], 4)


def made_for_inference():
    with torch.inference_mode():
        return torch.zeros(2)


UNWRITABLE = {
    "a leaf": lambda: leaf(2),
    "a view of a leaf": lambda: leaf(3)[1:],
    "a chunk": lambda: (leaf(4) * 1).chunk(2)[0],
    "a chunk of a buffer": lambda: torch.zeros(4).chunk(2)[0],
    "an inference tensor": made_for_inference,
}


@pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
@pytest.mark.parametrize("make", UNWRITABLE.values(), ids=UNWRITABLE)
def test_a_write_that_torch_could_not_record_raises_before_it_is_made(make, route):
    target, x = make(), leaf(2) + 5
    before = target.tolist()
    with pytest.raises(RuntimeError):
        make().copy_(x)
    for name, call in ("y", lambda: copy_(x, target)), ("out", lambda: square(x, out=target)):
        with (
            route(),
            pytest.raises(
                RuntimeError,
                match=f"cannot write {name} while autograd records; call it under torch.no_grad",
            ),
        ):
            call()
    assert target.tolist() == before
    with route(), torch.inference_mode() if target.is_inference() else torch.no_grad():
        copy_(x, target)
    assert target.tolist() == x.tolist()


def test_a_wrong_call_leaves_autograd_as_it_was():
    y, x = (source := leaf(2)) * 3, leaf(3)
    with pytest.raises(ValueError, match="y: expected shape"):
        copy_(x, y)
    assert (y._version, torch.autograd.grad(y.sum(), source)[0].tolist()) == (0, [3, 3])


@quick_forms
def test_one_written_tensor_may_take_its_values_from_another(form):
    @Signature(a=Spec(writes=True), b=Spec(like="a", writes=True)).op(next(names), tensors=True)
    def swap_(a, b):
        before = a.clone()
        a.copy_(b), b.copy_(before)

    def function(x, first):
        pair = [x * 1, torch.zeros(2)]
        swap_(*pair[:: 1 if first else -1])
        return pair[1] + x

    for first in False, True:
        with pytest.raises(RuntimeError, match="what it writes to a"):
            form(function)(leaf(2), first).sum().backward()


@every_form
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_write_to_what_was_saved_is_noticed(form, mode):
    def function(w, saved):
        result = (w * saved).sum()
        with mode():
            triple_(saved)
        return result

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        form(function)(leaf(3), ones(3)).backward()


@quick_forms
@pytest.mark.parametrize("function", [double, square, in_place, passed_output])
def test_forward_mode_raises(function, form):
    def under_no_grad(x):
        with torch.no_grad():
            return function(x)

    for f in function, under_no_grad:
        with pytest.raises(RuntimeError, match="has no derivative in forward mode"):
            form(lambda x: torch.func.jvp(f, (x,), (x,)))(ones(3))  # noqa: B023


def test_forward_mode_passes_over_a_call_with_no_tangent():
    constant = ones(3)
    assert (
        torch.func.jvp(lambda x: x * double(constant), (ones(3),), (ones(3),))[1].tolist()
        == [2] * 3
    )


def test_functionalize_hides_no_missing_derivative():
    from torch.func import functionalize, grad, jvp

    def total(x):
        return (double(x) + x).sum()

    x = leaf(2)
    for differentiate in (
        grad(functionalize(total)),
        functionalize(grad(total)),
        lambda x: functionalize(total)(x).backward(),
    ):
        with pytest.raises(RuntimeError, match="Functionalize rule"):  # Torch's, at the call.
            differentiate(x)
    for f in double, square:
        with pytest.raises(RuntimeError, match="Functionalize rule"):
            jvp(functionalize(f), (x,), (x,))
        with pytest.raises(RuntimeError, match="Functionalize rule|no derivative in forward mode"):
            functionalize(jvp)(f, (x,), (x,))
    assert torch.equal(torch.autograd.grad(functionalize(square)(x).sum(), x)[0], 2 * x)


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize("declared", [{}, {"factor": float}], ids=["annotated", "declared"])
def test_a_number_that_is_learned_does_not_lose_its_gradient(declared):
    @Signature(x=Spec(), **declared, out=Spec(like="x", allocate=True)).op(next(names))
    def scale(x, factor: float, out=None):
        out.numpy()[:] = x.numpy() * factor

    scale.backward(lambda grad_out, factor: grad_out * factor)
    factor, x = torch.nn.Parameter(torch.tensor(3.0)), leaf(2)
    for given in x, x.detach():
        y = scale(given, factor)
        assert torch.equal(y, 3 * x)
        with pytest.raises(
            RuntimeError, match=r"takes factor as a plain number.*factor.detach\(\)"
        ):
            (y + factor).sum().backward()
    with pytest.raises(RuntimeError, match="takes factor as a plain number"):
        torch.func.grad(lambda factor: (scale(x, factor) + factor).sum())(factor)
    with pytest.raises(NotImplementedError, match="no derivative in forward mode"):
        torch.func.jvp(lambda factor: scale(x, factor), (factor,), (factor,))
    y = scale(x, constant := factor.detach().clone())
    constant.zero_()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 3]
    of_x = torch.func.grad(lambda x: scale(x, factor.detach()).sum())
    assert of_x(x).tolist() == [3, 3]


@quick_forms
def test_a_later_formula_replaces_the_first(form):
    operator, x = new_double(), leaf(1)
    run = form(lambda x: operator(x))
    run(x)
    for factor in 2, 5:
        operator.backward(lambda grad_out: factor * grad_out)  # noqa: B023
        assert torch.autograd.grad(run(x), x)[0] == torch.autograd.grad(run(x), x)[0] == factor


def test_wrong_formulas():
    for operator, formula, message in [
        (new_double(), lambda grad: None, "'grad' .* names nothing; it may take grad_out, x, out"),
        (new_double(), lambda x: None, "must take grad_out"),
        (new_double(), lambda grad_out, *x: None, r"'\*x'"),
        (triple_, lambda x: None, "must take grad_x"),
    ]:
        with pytest.raises(ValueError, match=message):
            operator.backward(formula)
    for result in (), (None, None), 1.0:
        operator = new_double()
        operator.backward(lambda grad_out: result)  # noqa: B023
        for _ in range(2):
            with pytest.raises(ValueError, match="must return one gradient or None for each of x"):
                operator(leaf(1)).backward()


def test_a_formula_that_forgets_to_return_raises():
    operator, x = new_double(), leaf(1)
    operator.backward(lambda grad_out: (None,))
    operator(x).backward()
    assert x.grad is None
    operator.backward(lambda grad_out: None)
    with pytest.raises(ValueError, match=r"returned nothing; return the gradient of x, or \(None,"):
        operator(x).backward()


def test_a_function_that_takes_tensors_is_not_recorded():
    operator = one_to_one.op(next(names), tensors=True)(lambda x, out: torch.mul(x, 2, out=out))
    operator.backward(lambda grad_out: 2 * grad_out)
    x = leaf(2)
    assert torch.autograd.grad(operator(x).sum(), x)[0].tolist() == [2, 2]


@pytest.mark.parametrize("size", [(), (1,), (3, 4)])
def test_a_tuple_or_a_list_of_numbers_displaces_no_gradient(size):
    declared = Signature(
        x=Spec(), size=tuple[int, ...], y=Spec(like="x"), out=Spec(like="x", allocate=True)
    )

    @declared.op(name := next(names))
    def mix(x, size, y, more: list[float], out=None):
        out.numpy()[:] = 2 * x.numpy() + 5 * y.numpy()

    mix.backward(lambda grad_out: (2 * grad_out, 5 * grad_out))
    by_ops = getattr(torch.ops.small, name.partition("::")[2])
    for f in mix, mix, by_ops, torch.compile(mix, fullgraph=True, backend="aot_eager"):
        x, y = ones(1, requires_grad=True), ones(1, requires_grad=True)
        (f(x, size, y, [1.0, 2.0]) + x + y).backward()
        assert (x.grad, y.grad) == (3, 6)
    assert torch.func.grad(lambda x: mix(x, size, ones(1), []).sum())(ones(1)) == 2


def test_tensors_that_are_only_in_an_optional_list():
    signature = Signature(xs=[Spec(optional=True)], out=Spec("float32", 3, allocate=True))
    first = signature.op("gradients::first", tensors=True)(
        lambda xs, out: torch.mul(xs[0], 2, out=out)
    )
    first.backward(lambda grad_out: [2 * grad_out, None])

    def model(x):
        return (first([x, None]) + x).sum()

    for f in (
        *(form(model) for form in FORMS.values()),
        no_fast_path()(model),
        lambda x: (torch.ops.gradients.first([x, None]) + x).sum(),
    ):
        assert torch.autograd.grad(f(x := leaf(3)), x)[0].tolist() == [3] * 3
    assert torch.func.grad(model)(ones(3)).tolist() == [3] * 3


@quick_forms
@pytest.mark.parametrize("function", [no_formula, lambda view: triple_(view) or view])
def test_a_view_whose_base_is_written_later(function, form):
    def model(x):
        view = (base := torch.zeros(3))[:]
        base.copy_(x)
        return function(view).sum()

    with pytest.raises(RuntimeError, match="has no gradient"):
        form(model)(leaf(3)).backward()


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_graph_that_was_compiled_before_forward_mode_began(backend):
    compiled = torch.compile(lambda x: double(x) + x, backend=backend)
    assert compiled(ones(1)) == 3
    with forward_ad.dual_level():
        assert compiled(ones(1)) == 3
        with pytest.raises(NotImplementedError, match="no derivative in forward mode"):
            compiled(forward_ad.make_dual(ones(1), ones(1)))


@pytest.mark.parametrize("function", [passed_output, in_a_view, into_a_buffer])
def test_a_saved_graph_refuses_the_gradient_of_a_write(function):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    for graph in torch.export.export(Model(), (ones(4),)).module(), make_fx(function)(ones(4)):
        with pytest.raises(RuntimeError, match=WRONG[function]):
            graph(leaf(4)).sum().backward()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_write_to_a_saved_wrapper_subclass_is_noticed(mode):
    saved = TwoTensor(ones(2), ones(2))
    result = (leaf(2) * saved).sum()
    with mode():
        triple_(saved)
    assert saved.a.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()


def test_a_second_derivative_through_a_saved_output_alone_raises():
    @Signature(x=Spec(), out=Spec(like="x", allocate=True), slope=Spec(like="x", allocate=True)).op(
        next(names), tensors=True
    )
    def sine(x, out=None, slope=None):
        torch.sin(x, out=out), torch.cos(x, out=slope)

    sine.backward(lambda grad_out, slope: grad_out * slope)

    def f(x):
        return sine(x)[0] + x * x

    x, grad = torch.tensor(1.0), torch.func.grad
    for second in grad(grad(f)), lambda x: torch.autograd.functional.hessian(f, x):
        with pytest.raises(RuntimeError, match="no second derivative"):
            second(x)
    for first in grad(f), torch.compile(grad(f), fullgraph=True, backend="aot_eager"):
        assert first(x) == x.cos() + 2
    assert torch.func.vmap(grad(f))(x.expand(2)).equal((x.cos() + 2).expand(2))
