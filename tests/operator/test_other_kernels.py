"""What anyone else registers under an operator's name holds on every route, whenever it comes."""

import pytest
import torch
from operators import calls_by_torch_ops, names, new_double
from support import ROOT
from torch import ones

from torchbridge import Signature, Spec

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.cpu.amp.autocast", "ignore:Warning only once"
)


class Mine(Exception):
    pass


def every_route(operator, name):
    by_ops = getattr(torch.ops.small, name.partition("::")[2])
    return (
        operator,
        by_ops,
        torch.compile(lambda x: operator(x), fullgraph=True, backend="aot_eager"),
    )


def gradient_of(f):
    x = ones(2, requires_grad=True)
    return torch.autograd.grad(f(x).sum(), x)[0].tolist()


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_kernel_and_its_exceptions(calls_before, gradient):
    operator, runs = new_double(gradient, name := next(names)), []
    for _ in range(calls_before):
        [f(ones(2, requires_grad=gradient)) for f in every_route(operator, name)]

    def kernel(x):
        runs.append(x)
        if x.dim() == 2:
            raise Mine
        return x + 7

    library = torch.library.Library("small", "FRAGMENT")
    torch.library.register_kernel(name, "cpu", kernel, lib=library)
    for f in every_route(operator, name):
        assert f(ones(2)).tolist() == f(ones(2, requires_grad=gradient)).tolist() == [8, 8]
        with pytest.raises(Mine):
            f(ones(2, 2))
    assert len(runs) == 9
    del library
    with calls_by_torch_ops() as calls:
        assert (operator(ones(2)).tolist(), calls) == ([2, 2], [])


def test_a_kernel_for_the_schema_that_takes_the_output():
    operator = new_double(name=(name := next(names)))
    operator(ones(1), ones(1))
    torch.library.register_kernel(f"{name}_into", "cpu", lambda x, out: (out.fill_(9), None)[1])
    assert (operator(ones(1), ones(1)), operator(ones(1))) == (9, 2)


def test_a_kernel_for_another_device_leaves_the_fast_path_open():
    operator = new_double(name=(name := next(names)))
    torch.library.register_kernel(name, "cuda", torch.clone)
    with calls_by_torch_ops() as calls:
        assert (operator(ones(1)), calls) == (2, [])


@pytest.mark.parametrize("gradient", [False, True])
def test_a_second_kernel_for_every_device_is_not_passed_over(gradient):
    operator = new_double(gradient, name := next(names))
    operator(ones(2))
    torch.library.register_kernel(name, None, lambda x: x + 7)
    for f in every_route(operator, name):
        with pytest.raises(RuntimeError, match="register that for a type of device"):
            f(ones(2))


def test_a_kernel_from_cpp_that_comes_before_the_first_call(tmp_path):
    from torch.utils import cpp_extension

    operator = new_double(name="from_cpp::double")
    source = str(ROOT / "tests/native/other_kernel.cpp")
    cpp_extension.load(
        "other_kernel", [source], build_directory=str(tmp_path), is_python_module=False
    )
    assert operator(ones(1)) == operator(ones(1)) == 1


AUTOCASTS = {"autocast": lambda: torch.autocast("cpu")}
if hasattr(torch.cpu, "amp"):
    AUTOCASTS["cpu.amp"] = lambda: torch.cpu.amp.autocast()


@pytest.mark.parametrize("autocast", AUTOCASTS.values(), ids=AUTOCASTS)
@pytest.mark.parametrize("gradient", [False, True])
def test_a_rule_for_autocast_that_comes_after_a_call(gradient, autocast):
    operator = new_double(gradient, name := next(names))
    with autocast():
        operator(ones(2)), operator(ones(2))
        torch.library.register_autocast(name, "cpu", torch.float32)
        for f in every_route(operator, name):
            assert f(ones(2).bfloat16()).dtype == torch.float32
    with calls_by_torch_ops() as calls, pytest.raises(ValueError, match="got bfloat16"):
        operator(ones(2).bfloat16())
    assert calls == []


TRANSFORMS = {
    "autograd": lambda f: lambda x: torch.autograd.grad(f(x.requires_grad_()), x)[0],
    "grad": torch.func.grad,
    "jacrev": torch.func.jacrev,
    "compiled grad": lambda f: torch.compile(
        torch.func.grad(f), fullgraph=True, backend="aot_eager"
    ),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_the_backward_function_gets_the_inputs_as_autocast_has_cast_them(transform):
    seen = []
    signature = Signature(x=Spec("float32"), ys=[Spec(like="x")], out=Spec(like="x", allocate=True))

    @signature.op(name := next(names), tensors=True)
    def product(x, ys, out=None):
        torch.mul(x, ys[0], out=out)

    @product.backward
    def _(grad_out, x, ys):
        seen.append((grad_out.dtype, x.dtype, ys[0].dtype))
        return grad_out * ys[0], [grad_out * x]

    torch.library.register_autocast(name, "cpu", torch.float32)
    with torch.autocast("cpu"):
        found = transform(lambda x: product(x, [x]).sum())(torch.tensor([3.0]).bfloat16())
    assert (found.item(), found.dtype, set(seen)) == (6, torch.bfloat16, {(torch.float32,) * 3})


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_same_for_per_sample_gradients():
    operator, seen = new_double(name=(name := next(names))), set()
    operator.backward(lambda grad_out, x: seen.add(x.dtype) or 2 * grad_out)
    torch.library.register_autocast(name, "cpu", torch.float32)
    with torch.autocast("cpu"):
        found = torch.func.vmap(torch.func.grad(operator))(ones(2).bfloat16())
    assert (found.tolist(), seen) == ([2, 2], {torch.float32})


@pytest.mark.parametrize("traces_before", [False, True])
def test_register_autograd(traces_before):
    operator = new_double(name=(name := next(names)))
    operator(ones(2)), operator(ones(2, requires_grad=True))
    if traces_before:
        torch.compile(lambda x: operator(x) + 1, backend="aot_eager")(ones(2, requires_grad=True))
    torch.library.register_autograd(name, lambda ctx, grad: 7 * grad)
    for f in every_route(operator, name) * 2:
        assert gradient_of(f) == [7, 7]


def test_a_gradient_that_a_formula_would_hide_raises_on_every_route():
    operator = new_double(True, name := next(names))
    assert [gradient_of(f) for f in every_route(operator, name)] == [[2, 2]] * 3
    torch.compiler.reset()
    torch.library.register_autograd(name, lambda ctx, grad: 100 * grad)
    for f in *every_route(operator, name), torch.func.grad(lambda x: operator(x).sum()):
        with pytest.raises(RuntimeError, match="one gradient from @backward and another"):
            gradient_of(f)
    assert operator(ones(1)) == 2


def test_a_formula_replaces_an_earlier_gradient():
    operator = new_double(name=(name := next(names)))
    torch.library.register_autograd(name, lambda ctx, grad: 100 * grad)
    function, by_ops, compiled = every_route(operator, name)
    assert gradient_of(compiled) == [100, 100]
    operator.backward(lambda grad_out: 2 * grad_out)
    assert [gradient_of(f) for f in (function, by_ops, compiled)] == [[2, 2]] * 3


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_rule_for_vmap_may_call_the_function(is_compiled):
    operator = new_double(True, name := next(names))
    torch.library.register_vmap(name, lambda info, dims, x: (operator(x), dims[0]))
    add = Signature(x=Spec(writes=True)).op(name := next(names), tensors=True)(
        lambda x: (x.add_(1), None)[1]
    )
    torch.library.register_vmap(name, lambda info, dims, x: (add(x), None))

    def function(x):
        add(step := torch.ones_like(x))
        return operator(x) * step

    batched = torch.vmap(function)
    assert gradient_of(
        torch.compile(batched, fullgraph=True, backend="aot_eager") if is_compiled else batched
    ) == [4, 4]
