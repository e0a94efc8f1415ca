"""What the compiler could do to an operator that eager code would not."""

import textwrap

import numpy as np
import pytest
import torch
from operators import RELEASE, names, one_to_one
from support import run_python

from torchbridge import Signature, Spec


@one_to_one.op("inductor_tests::reverse")
def reverse(x, out=None):
    for i, value in enumerate(x.numpy()[::-1]):
        out.numpy()[i] = value


def test_a_clone_that_keeps_an_input_from_its_output_is_kept():
    def inside(x):
        y = x + 1
        return reverse(y.clone(), out=y)

    assert torch.compile(inside, fullgraph=True)(torch.arange(4.0)).tolist() == [4, 3, 2, 1]
    x = torch.arange(4.0)
    torch.compile(lambda x: reverse(x.clone(), out=x), fullgraph=True)(x)
    assert x.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("copy", [False, True])
def test_a_clone_for_alignment_is_kept_or_the_remedy_works(copy):
    signature = Signature(x=Spec(align=16, copy=copy), out=Spec(like="x", allocate=True))
    operator = signature.op(next(names))(lambda x, out: np.copyto(out.numpy(), x.numpy()))
    try:
        result = torch.compile(lambda x: operator(x[1:].clone()), fullgraph=True)(torch.arange(3.0))
    except ValueError as error:
        assert not copy and "declare copy=True" in str(error)
    else:
        assert result.tolist() == [1, 2]


def custom_op_twin(function, mutates):
    twin = torch.library.custom_op(next(names), function, mutates_args=mutates)
    twin.register_fake(lambda x, *_: None if mutates else torch.empty_like(x))
    return twin


def add_to_both(q: torch.Tensor, k: torch.Tensor) -> None:
    q += 1
    k += 2


def add(x: torch.Tensor) -> None:
    x += 100


def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


WRITTEN = Spec(writes=True)
both_ = Signature(q=WRITTEN, k=WRITTEN).op("inductor_tests::both_", tensors=True)(add_to_both)
add_ = Signature(x=WRITTEN).op("inductor_tests::add_", tensors=True)(add)
add_twin = custom_op_twin(add, ["x"])


@one_to_one.op("inductor_tests::scaled", tensors=True)
def scaled(x, factor: float, out=None):
    torch.mul(x, factor, out=out)


def torchs_fault(condition=True):
    """The test starts to fail once torch has fixed it, so that docs/operators.md can follow."""
    return pytest.mark.xfail(condition, reason="torch's own", strict=True, raises=AssertionError)


@torchs_fault(RELEASE < (2, 13))
@pytest.mark.parametrize(
    "operator", [both_, custom_op_twin(add_to_both, ["q", "k"])], ids=["ours", "custom_op"]
)
def test_two_chunks_that_are_inputs_of_the_graph(operator):
    buffer = torch.arange(0.0, 80, 10).view(2, 4)
    torch.compile(lambda q, k: operator(q, k), fullgraph=True)(*buffer.chunk(2, 1))
    assert buffer.tolist() == [[1, 11, 22, 32], [41, 51, 62, 72]]


PARTS = {
    "a slice": lambda x: x[1:],
    "steps": lambda x: x[1:, ::2],
    "a row": lambda x: x[1],
    "a chunk": lambda x: x.chunk(2)[1],
    "all": lambda x: x,
    "after a write of torch's": lambda x: x[1:].mul_(1),
}


def check_writes_to_layers(operator, part, layers, **options):
    def step(x):
        operator(part(x))
        operator(part(x))

    compiled = torch.compile(step, fullgraph=True, **options)
    for layer in layers:
        cache, expected = torch.zeros(3, 4, 4), torch.zeros(3, 4, 4)
        compiled(cache[layer])
        part(expected[layer]).add_(200)
        assert cache.equal(expected)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("layers", [(1, 0, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_a_write_to_part_of_one_layer_of_a_cache(part, layers, mode):
    with mode():
        check_writes_to_layers(add_, part, layers)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("operator", [add_, pytest.param(add_twin, marks=torchs_fault())])
def test_the_same_without_inductor(operator, dynamic):
    check_writes_to_layers(operator, PARTS["a slice"], (1, 2), backend="aot_eager", dynamic=dynamic)


@torchs_fault()
@pytest.mark.parametrize("operator", [add_, add_twin], ids=["ours", "custom_op"])
def test_without_inductor_a_graph_serves_another_layer(operator):
    check_writes_to_layers(operator, PARTS["a row"], (0, 1), backend="aot_eager")


@pytest.mark.parametrize("copy", [torch.clone, lambda x: x * 1], ids=["clone", "times 1"])
def test_a_write_to_a_copy_of_a_slice(copy):
    def model(x):
        add_(y := copy(x))
        return y * 2

    assert torch.compile(model, fullgraph=True)(torch.arange(6.0)[2:4]).tolist() == [204, 206]


def test_a_write_to_a_slice_that_requires_grad():
    operator = Signature(x=WRITTEN).op(next(names), tensors=True)(add)
    operator.backward(lambda grad_x: grad_x)
    whole = (x := torch.arange(6.0, requires_grad=True)) * 1
    result = torch.compile(lambda part: operator(part) or part * 2, fullgraph=True)(whole[2:4])
    assert (result.tolist(), whole.tolist()) == ([204, 206], [0, 1, 102, 103, 4, 5])
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [0, 0, 2, 2, 0, 0]


def test_a_write_to_part_of_a_whole_input_is_made_in_place():
    addresses, cache = [], torch.zeros(3, 4)
    noting = Signature(x=WRITTEN).op(next(names))(lambda x: addresses.append(x.ptr))
    torch.compile(lambda cache: noting(cache[1]), fullgraph=True)(cache)
    torch.compile(lambda layer: noting(layer), fullgraph=True)(cache[1])
    assert addresses == [cache[1].data_ptr()] * 2


@pytest.mark.parametrize(
    "operator", [scaled, pytest.param(custom_op_twin(scale, []), marks=torchs_fault())]
)
def test_a_float_that_changes_reaches_the_kernel(operator):
    compiled = torch.compile(lambda x, s: operator(x * s, s + 1.0), fullgraph=True)
    assert [compiled(torch.ones(1), s).item() for s in (1.0, 2.0, 3.0, 4.0)] == [2, 6, 12, 20]


@pytest.mark.parametrize("align", [128, 4096])
def test_a_widely_aligned_output_is_as_a_trace_takes_it_to_be(align):
    signature = Signature(x=Spec(), out=Spec(like="x", align=align, allocate=True))
    copied = signature.op(name := next(names), tensors=True)(lambda x, out: out.copy_(x))

    def model(x):
        y = copied(x)
        add_(y[1:, ::2])
        return y

    compiled, x = torch.compile(model, fullgraph=True, backend="aot_eager"), torch.zeros(2, 3)
    results = [compiled(x) for _ in range(20)]
    assert all(one.tolist() == [[0, 0, 0], [100, 0, 100]] for one in results)
    outputs = [copied(x) for _ in range(20)]
    assert {(one.storage_offset(), one.data_ptr() % align) for one in outputs} == {(0, 0)}
    handle = getattr(torch.ops.small, name.partition("::")[2]).default
    assert set(torch.library.opcheck(handle, (x,)).values()) == {"SUCCESS"}


def noisy(writes):
    """Its numbers count its calls, so that a merged or a repeated call shows."""
    calls = []

    def draw(x, out=None):
        calls.append(None)
        (x if writes else out).numpy()[:] = x.numpy() * len(calls)

    signature = Signature(x=WRITTEN) if writes else one_to_one
    body = (lambda x: draw(x)) if writes else draw
    return signature.op(next(names), tags=torch.Tag.nondeterministic_seeded)(body), calls


@pytest.mark.parametrize("requires_grad", [False, True])
def test_two_calls_of_a_random_kernel_are_not_merged(requires_grad):
    noise, _ = noisy(writes=False)
    noise.backward(lambda grad_out, out: grad_out * out)
    x = torch.ones(2, requires_grad=requires_grad)
    result = torch.compile(lambda x: noise(x) + noise(x))(x)
    assert result.tolist() == [3, 3]
    if requires_grad:
        assert torch.autograd.grad(result.sum(), x)[0].tolist() == [3, 3]


def test_a_random_write_is_not_repeated_for_the_backward_pass():
    noise_, calls = noisy(writes=True)
    noise_.backward(lambda grad_x, x: grad_x * x)

    def model(x):
        noise_(y := x * 2)
        return y.square()

    x = torch.ones(2, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0):  # Saves as little as it can.
        result = torch.compile(model)(x)
    assert (torch.autograd.grad(result.sum(), x)[0].tolist(), len(calls)) == ([16, 16], 1)
    with pytest.raises(Exception, match="could repeat a random operator"):
        torch.compile(lambda x: model(x), fullgraph=True)(x)


@pytest.mark.parametrize("writes", [False, True])
def test_a_random_kernel_is_in_the_graph_for_inference(writes):
    noise, calls = noisy(writes)
    with torch.no_grad():
        torch.compile(lambda x: (noise(x), noise(x)), fullgraph=True)(torch.ones(2))
    assert len(calls) == 2


def test_a_write_with_an_output_to_a_slice_of_a_frozen_result():
    signature = Signature(p=WRITTEN, x=Spec(like="p"), out=Spec(like="p", allocate=True))
    add = signature.op(next(names), tensors=True)(
        lambda p, x, out: torch.mul(p.add_(x), 3, out=out)
    )
    add.backward(lambda grad_p, grad_out: (grad_p + 3 * grad_out,) * 2)

    def model(a, x):
        p = a * 2
        return add(p[:, 3:], x), p

    a, x = torch.arange(24.0).view(4, 6), torch.ones(4, 3, requires_grad=True)
    out, p = torch.compile(model, fullgraph=True)(a, x)
    assert out.equal(3 * (2 * a[:, 3:] + 1)) and p.equal(2 * a + (torch.arange(6) >= 3))
    assert torch.autograd.grad(out.sum() + p.sum(), x)[0].equal(4 * x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_checked_write_to_a_slice_of_a_layer_with_dynamic_sizes(backend):
    signature = Signature(x=WRITTEN, y=Spec(like="x"))
    add = signature.op(next(names), tensors=True)(lambda x, y: add_to_both(x, y.clone()))

    def step(layer, y):
        add(layer[:2], y[:2])
        add(layer[:, 3:], y[:, :3])

    cache, expected = torch.zeros(3, 4, 6), torch.zeros(3, 4, 6)
    torch.compile(step, fullgraph=True, dynamic=True, backend=backend)(cache[1], torch.ones(4, 6))
    step(expected[1], torch.ones(4, 6))
    assert cache.equal(expected)


@pytest.mark.parametrize(
    "operator", [add_, pytest.param(add_twin, marks=torchs_fault(RELEASE < (2, 15)))]
)
def test_a_written_clone_survives_a_later_write_to_its_source(operator):
    def model(x):
        operator(y := x.clone())
        x.zero_()
        return y

    assert torch.compile(model, fullgraph=True)(torch.ones(2)).tolist() == [101, 101]


DYNAMIC_PARTS = {
    "a row": lambda x: x[2],
    "part of a row": lambda x: x[1, 1:],
}


@pytest.mark.parametrize("operator", [add_, pytest.param(add_twin, marks=torchs_fault())])
@pytest.mark.parametrize("part", DYNAMIC_PARTS.values(), ids=DYNAMIC_PARTS)
def test_a_write_at_an_offset_that_depends_on_a_size(part, operator):
    def model(cache):
        operator(part(cache)), operator(part(y := cache * 2))
        return y

    cache, expected = torch.zeros(4, 6), torch.zeros(4, 6)
    found = torch.compile(model, fullgraph=True, dynamic=True)(cache)
    assert found.equal(model(expected)) and cache.equal(expected)


def test_a_slice_at_a_dynamic_position_is_written_in_place():
    addresses, cache = [], torch.zeros(3, 8, 4)
    noting = Signature(x=WRITTEN).op(next(names))(lambda x: addresses.append(x.ptr))
    step = torch.compile(
        lambda cache, at: noting(cache[:, at : at + 1]), fullgraph=True, dynamic=True
    )
    step(cache, 2), step(cache, 5)
    assert addresses == [cache[:, 2].data_ptr(), cache[:, 5].data_ptr()]


def add_other(x: torch.Tensor, other: torch.Tensor) -> None:
    x += other


@pytest.mark.parametrize(
    "operator",
    [
        Signature(x=WRITTEN, other=Spec()).op(next(names), tensors=True)(add_other),
        pytest.param(custom_op_twin(add_other, ["x"]), marks=torchs_fault()),
    ],
    ids=["ours", "custom_op"],
)
def test_what_was_computed_before_a_write_keeps_its_values(operator):
    def model(x):
        operator(x, squares := x * x)
        return squares + 1

    x = torch.arange(3.0)
    assert torch.compile(model, fullgraph=True)(x).tolist() == [1, 2, 5]
    assert x.tolist() == [0, 2, 6]


def test_the_same_for_a_slice_with_a_gradient():
    signature = Signature(p=WRITTEN, x=Spec(), out=Spec(like="p", allocate=True))
    add = signature.op(next(names), tensors=True)(lambda p, x, out: out.copy_(p.add_(x)))
    add.backward(lambda grad_p, grad_out: (grad_p + grad_out,) * 2)

    def model(x):
        y = x.sin()
        return add(y[2:], x[:2]), y * 2

    x = torch.randn(4, 6, requires_grad=True)
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(x), model(x))


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_the_same_for_a_dtensor():
    program = """
        import torch, torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        from torch.distributed.tensor.experimental import register_sharding
        from torchbridge import Signature, Spec

        @Signature(x=Spec(writes=True), y=Spec()).op("sharded::add_", tensors=True)
        def add_(x, y):
            x += y

        def model(x):
            add_(x, squares := x * x)
            add_(y := x.clone(), x)
            return squares + y

        register_sharding(torch.ops.sharded.add_.default)(lambda x, y: [([], [Shard(0)] * 2)])
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        x = distribute_tensor(torch.ones(2), init_device_mesh("cpu", (1,)), [Shard(0)])
        assert torch.compile(model, fullgraph=True)(x).full_tensor().tolist() == [5, 5]
        dist.destroy_process_group()
    """
    run_python("-c", textwrap.dedent(program))


@pytest.mark.xfail(RELEASE < (2, 16), reason="torch's own", strict=True)
def test_a_write_beside_a_tensor_of_scales():
    operator = Signature(x=WRITTEN, scales=Spec()).op(next(names), tensors=True)(
        lambda x, scales: add(x)
    )
    x, scales = torch.zeros(2), torch.ones(2).to(torch.float8_e8m0fnu)
    torch.compile(lambda x, scales: operator(x, scales), fullgraph=True)(x, scales)
    assert x.tolist() == [100, 100]


@torchs_fault()
def test_aotinductor_writes_a_part_whose_offset_depends_on_a_size(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            add_((y := x * 2)[1, 1:])
            return y

    sizes = ({1: torch.export.Dim("width", min=3)},)
    program = torch.export.export(Model(), (torch.zeros(3, 4),), dynamic_shapes=sizes)
    path = torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "m.pt2"))
    x = torch.zeros(3, 6)
    assert torch._inductor.aoti_load_package(path)(x).equal(Model()(x))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
def test_torchscript_would_lose_a_write_to_a_list():
    each_ = Signature(xs=[WRITTEN]).op(next(names), tensors=True)(lambda xs: add(xs[0]))
    with pytest.raises(RuntimeError, match="writes a list of tensors.*use torch.export"):
        torch.jit.trace(lambda x: each_([y := x * 1]) or y, torch.ones(2))
