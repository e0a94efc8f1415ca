"""A call with no gradient raises: at once if it would write, or else in the backward pass."""

import contextlib
import gc
import textwrap
import weakref

import pytest
import torch
from operators import FORMS, double, leaf, names, no_fast_path, square, triple_
from support import run_python
from torch import ones
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx

from torchbridge import Signature, Spec

every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
quick_forms = pytest.mark.parametrize("form", list(FORMS.values())[:3], ids=list(FORMS)[:3])
every_route = pytest.mark.parametrize("route", [contextlib.nullcontext, no_fast_path])
NO_GRADIENT = "small::double has no gradient; declare one with @backward"


@Signature(x=Spec(), y=Spec(like="x", writes=True)).op("refusals::copy_")
def copy_(x, y):
    y.numpy()[...] = x.numpy()


def exported(function, **options):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Model(), (ones(4),), **options).module()


# Each is traced with an input that does not require grad.
GRAPHS = {
    "export": exported,
    "strict export": lambda f: exported(f, strict=True),
    "make_fx": lambda f: make_fx(f)(ones(4)),
    "fx": lambda f: torch.fx.symbolic_trace(f),
}
if hasattr(torch.jit, "trace"):
    GRAPHS["torchscript"] = lambda f: torch.jit.trace(f, ones(4))
WAYS = FORMS | GRAPHS | {"torch.ops": no_fast_path()}


def no_formula(x):
    return double(x) + x


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.filterwarnings("error:.*autograd")
def test_a_call_that_only_returns_runs_forwards_and_raises_backwards(way):
    result = way(no_formula)(x := leaf(4))
    torch.testing.assert_close(result, 3 * x)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        result.sum().backward()


def test_the_same_by_torch_ops_and_under_torch_func():
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        (torch.ops.small.double(x := leaf(2)) + x).sum().backward()
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        torch.func.grad(lambda x: no_formula(x).sum())(ones(4))


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_the_same_for_a_dtensor():
    program = """
        import pytest, torch, torch.distributed as dist
        from operators import double, leaf
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        from torch.distributed.tensor.experimental import register_sharding
        register_sharding(torch.ops.small.double.default)(lambda x: [([Shard(0)], [Shard(0)])])
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        x = distribute_tensor(leaf(2), init_device_mesh("cpu", (1,)), [Shard(0)])
        result = double(x).sum()
        with pytest.raises(RuntimeError, match="small::double has no gradient"):
            result.backward()
        dist.destroy_process_group()
    """
    run_python("-c", textwrap.dedent(program))


@every_form
def test_a_backward_pass_that_brings_it_no_gradient_is_right(form):
    x = leaf(3)
    form(lambda x: ((x * 5).sum(), double(x)))(x)[0].backward()
    form(lambda x: (0 * double(x) + x).sum())(x).backward()
    assert x.grad.tolist() == [6, 6, 6]


@every_route
@pytest.mark.parametrize(
    "differentiate",
    [
        lambda x: functional.jvp(no_formula, x, x),
        lambda x: functional.hessian(lambda x: (double(x) - 2).square().sum(), x),
        lambda x: functional.hvp(lambda x: (double(x) - 2).square().sum(), x, x),
        torch.func.jacrev(torch.func.grad(lambda x: (double(x) - 2).square().sum())),
    ],
    ids=["jvp", "hessian", "hvp", "torch.func"],
)
def test_a_derivative_of_a_gradient_of_zero_raises(differentiate, route):
    with route(), pytest.raises(RuntimeError, match=NO_GRADIENT):
        differentiate(ones(1))


@quick_forms
def test_a_view_whose_base_is_written_later(form):
    def model(x):
        view = (base := torch.zeros(3))[:]
        base.copy_(x)
        return no_formula(view).sum()

    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        form(model)(leaf(3)).backward()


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


WRITES = {
    passed_output: "small::square cannot write out .* no gradient if you pass out=",
    passed_and_read_by_its_own_name: "small::square cannot write out",
    in_place: r"small::triple_ cannot write x while .*torch.no_grad\(\).*detach\(\).*@backward",
    in_a_view: "small::triple_ cannot write x",
    into_a_buffer: "refusals::copy_ cannot write y",
}


@pytest.mark.parametrize("way", [one for one in WAYS if one != "fx"])
@pytest.mark.parametrize("function", WRITES)
def test_a_write_raises_at_the_call_and_runs_where_autograd_does_not_record(function, way):
    run, x = WAYS[way](function), leaf(4)
    with pytest.raises(RuntimeError, match=WRITES[function]):
        run(x)
    expected = function(x.detach())
    torch.testing.assert_close(run(x.detach()), expected)
    with torch.no_grad():
        torch.testing.assert_close(run(x), expected)


@pytest.mark.parametrize("function", WRITES)
def test_a_write_raises_under_torch_func(function):
    with pytest.raises(RuntimeError, match=WRITES[function]):
        torch.func.grad(lambda x: function(x).sum())(ones(4))


def made_for_inference():
    with torch.inference_mode():
        return torch.zeros(2)


TARGETS = {
    "a buffer": lambda: torch.zeros(2),
    "a result": lambda: leaf(2) * 1,
    "a leaf": lambda: leaf(2),
    "a view of a leaf": lambda: leaf(3)[1:],
    "a chunk": lambda: (leaf(4) * 1).chunk(2)[0],
    "an inference tensor": made_for_inference,
}


@every_route
@pytest.mark.parametrize("make", TARGETS.values(), ids=TARGETS)
def test_a_refused_write_changes_nothing(make, route):
    def state():
        version = None if target.is_inference() else target._version
        return target.tolist(), target.requires_grad, target.grad_fn, version

    target, x = make(), leaf(2) + 5
    before = state()
    for call in (
        lambda: copy_(x, target),
        lambda: square(x, out=target),
        lambda: torch.ops.refusals.copy_(x, target),
        lambda: torch.ops.small.square_into(x, target),
    ):
        with route(), pytest.raises(RuntimeError, match="cannot write .+ while autograd records"):
            call()
    assert state() == before
    with route(), torch.inference_mode() if target.is_inference() else torch.no_grad():
        copy_(x, target)
    assert target.tolist() == x.tolist()


@every_route
def test_a_buffer_in_a_training_loop_keeps_no_graph(route):
    weight, state, activations = leaf(2), torch.zeros(2), []
    for _ in range(3):
        activations.append(weakref.ref(activation := weight.exp()))
        with route():
            copy_(activation.detach(), state)
        (activation * state).sum().backward()
    del activation
    gc.collect()
    assert not state.requires_grad and [one() for one in activations] == [None] * 3


@every_form
def test_integers_may_be_written(form):
    @Signature(x=Spec(), count=Spec("int64", (), writes=True)).op(next(names), tensors=True)
    def count_(x, count):
        count += x.numel()

    def model(x, count):
        count_(x, count)
        return x.sum() * 2

    form(model)(x := leaf(3), count := torch.tensor(1)).backward()
    assert (count.item(), x.grad.tolist()) == (4, [2, 2, 2])


def test_a_wrong_call_is_told_as_such():
    with pytest.raises(ValueError, match="y: expected shape"):
        copy_(leaf(3), torch.zeros(2))


@quick_forms
@pytest.mark.parametrize("function", [double, square, in_place, passed_output])
def test_forward_mode_raises(function, form):
    def under_no_grad(x):
        with torch.no_grad():
            return function(x)

    for f in function, under_no_grad:
        with pytest.raises(RuntimeError, match="has no derivative in forward mode"):
            form(lambda x: torch.func.jvp(f, (x,), (x,)))(ones(3))  # noqa: B023


@pytest.mark.parametrize("name", ["double", "square"])
@pytest.mark.parametrize("way", [lambda f: f, *GRAPHS.values()], ids=["torch.ops", *GRAPHS])
def test_so_it_does_by_torch_ops_and_in_a_graph(way, name):
    run = way(lambda x: getattr(torch.ops.small, name)(x) + x)
    with pytest.raises(RuntimeError, match="has no derivative in forward mode"):
        torch.func.jvp(run, (ones(4),), (ones(4),))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="derivative in forward mode"):
        run(forward_ad.make_dual(ones(4), ones(4)))


def test_forward_mode_passes_over_a_call_with_no_tangent():
    constant = ones(3)
    assert (
        torch.func.jvp(lambda x: x * double(constant), (ones(3),), (ones(3),))[1].tolist()
        == [2] * 3
    )


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_graph_that_was_compiled_before_forward_mode_began(backend):
    compiled = torch.compile(lambda x: double(x) + x, backend=backend)
    assert compiled(ones(1)) == 3
    with forward_ad.dual_level():
        assert compiled(ones(1)) == 3
        with pytest.raises(NotImplementedError, match="no derivative in forward mode"):
            compiled(forward_ad.make_dual(ones(1), ones(1)))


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
        with pytest.raises(RuntimeError, match=f"Functionalize rule|{NO_GRADIENT}"):
            differentiate(x)
    for f in double, square:
        with pytest.raises(RuntimeError, match="Functionalize rule|no derivative in forward mode"):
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
