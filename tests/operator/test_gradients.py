"""The gradient that a backward function gives."""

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

    @mix.backward
    def _(grad_out, size, more):
        assert (size, type(size), type(more)) == (torch.Size(size), tuple, list)
        return 2 * grad_out, 5 * grad_out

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
