import inspect
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from operators import names
from torch import ones
from torch.fx.experimental.proxy_tensor import make_fx

import torchbridge
from torchbridge import Signature, Spec

ops = torch.ops.declared
fresh_names = (f"declared::op{i}" for i in itertools.count())
one_to_one = Signature(x=Spec(), out=Spec(like="x", allocate=True))


@Signature(
    "N % 2 == 0",
    x=Spec("float32", (..., "N")),
    bias=Spec(like="x", shape="N//2", optional=True),
    out=Spec(like="x", shape=(..., "N//2"), allocate=True, restrict=True),
).op("declared::fold")
def fold(x, scale: "float" = 1.0, out=None, *, bias=None, negate: bool = False, N) -> None:
    """Adds the two halves."""
    total = scale * np.add(*np.split(x.numpy(), [N // 2], -1)) + (bias.numpy() if bias else 0)
    out.numpy()[:] = -total if negate else total


@Signature(
    low=Spec(like="x", allocate=True),
    x=Spec("float32", "N"),
    calls=Spec("int64", (), writes=True),
    where=Spec("bool", "N", allocate=True),
).op("declared::clip")
def clip(low, x, /, limit: float, calls, where, stream=None):
    low.numpy()[:], where.numpy()[:] = np.minimum(x.numpy(), limit), x.numpy() > limit
    calls.numpy()[...] += 1


@Signature(x=Spec(writes=True)).op("declared::add_")
def add_(x, amount: int):
    x.numpy()[:] += amount


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("fold", "(Tensor x, float scale=1., Tensor? bias=None, *, bool negate=False) -> Tensor"),
        ("clip", "(Tensor x, float limit, Tensor(a2!) calls) -> (Tensor, Tensor)"),
        ("add_", "(Tensor(a0!) x, SymInt amount) -> ()"),
        (
            "clip_into",
            "(Tensor(a0!) low, Tensor x, float limit, Tensor(a3!) calls, Tensor(a4!) where) -> ()",
        ),
    ],
)
def test_the_schema(name, schema):
    assert str(getattr(ops, name).default._schema) == f"declared::{name}{schema}"


def test_it_keeps_the_functions_description():
    assert (fold.__name__, fold.__doc__) == ("fold", "Adds the two halves.")
    assert list(inspect.signature(fold).parameters) == ["x", "scale", "out", "bias", "negate"]


def every_call(x):
    out, calls = torch.zeros(2), torch.zeros((), dtype=torch.int64)
    low, where = torch.zeros(4), torch.zeros(4, dtype=torch.bool)
    results = [fold(x), fold(x, 2), fold(x=x, negate=True), fold(x, 1.0, None, bias=x[2:])]
    results += [fold(x, 3.0, out), out, fold(x, out=torch.zeros(2), bias=x[:2])]
    results += [*clip(None, x, 1.5, calls), *clip(low, x, 0.5, where=where, calls=calls), low]
    y = x.clone()
    add_(y[1:], 2)
    return [*results, calls, y, ops.fold(x, bias=x[:2])]


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_every_way_of_calling(backend):
    run = torch.compile(every_call, fullgraph=True, backend=backend) if backend else every_call
    assert [result.tolist() for result in run(torch.arange(4.0))] == [
        *([2, 4], [4, 8], [-2, -4], [4, 7], [6, 12], [6, 12], [2, 5]),
        *([0, 1, 1.5, 1.5], [0, 0, 1, 1], [0, 0.5, 0.5, 0.5], [0, 1, 1, 1], [0, 0.5, 0.5, 0.5]),
        *(2, [0, 3, 4, 5], [2, 5]),
    ]


def test_a_passed_output_is_returned_and_marked():
    out = torch.zeros(2)
    assert fold(ones(4), out=out) is out
    assert out._version > 0


def test_wrong_calls():
    x, calls = ones(4), torch.tensor(0)
    for call, error, message in [
        (lambda: fold(ones(3)), ValueError, r"N % 2 == 0 does not hold: N = 3 \(from x\)"),
        (lambda: fold(x, out=x[:2]), ValueError, "out: .* overlap x"),
        (lambda: fold(x, 1.0, None, x), TypeError, "takes from 1 to 3 positional"),
        (lambda: fold(x, x=x), TypeError, "multiple values"),
        (lambda: fold(x, size=1), TypeError, "unexpected keyword argument 'size'"),
        (lambda: clip(None, x, 1.0), TypeError, "missing the argument 'calls'"),
        (lambda: fold(x.numpy()), RuntimeError, "Tensor"),
        (lambda: clip(ones(3), x, 1.0, calls), ValueError, "low: expected shape"),
        (lambda: clip(None, x, 1.0, calls, stream=5), ValueError, "current stream"),
        (lambda: fold(ones((), device="meta")), ValueError, "x: expected rank 1 or more"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert calls == calls._version == 0


def test_a_compiled_call_is_checked_too():
    compiled = torch.compile(lambda x: fold(x), fullgraph=True, dynamic=True, backend="aot_eager")
    assert compiled(ones(4)).tolist() == [2, 2]
    with pytest.raises(ValueError, match="N = 7"):
        compiled(ones(7))


def test_wrong_declarations():
    def returns(x, out) -> int: ...
    def unknown_type(x, out, option: dict): ...

    for name, signature, function, message in [
        ("norm", one_to_one, None, "has the form"),
        (returns, one_to_one, None, "has the form"),
        ("declared::bad", one_to_one, lambda x, eps, out: None, "needs a type for eps"),
        ("declared::bad", one_to_one, lambda x, out, *rest: None, r"cannot take \*rest"),
        ("declared::bad", one_to_one, lambda x, out, stream: None, "stream=None"),
        ("declared::bad", one_to_one, returns, "must return None"),
        ("declared::bad", one_to_one, unknown_type, "option has unsupported type"),
        ("declared::bad", Signature(x=Spec()), lambda x: None, "no effect"),
    ]:
        with pytest.raises(ValueError, match=message):
            signature.op(name)(function)
    assert not hasattr(ops, "bad")


LAYOUTS = [
    {},
    {"contiguous": "F"},
    {"contiguous": torch.channels_last},
    {"strides": (..., "ld", 1)},
    {"strides": (..., "own", 1)},
    {"strides": (..., "(W+7)//8*8", 1)},
    {"strides": (..., 1, None)},
    {"strides": (1, ...)},
    {"strides": ("*S", "ld", 1)},
    {"shape": (..., "2*W", 3), "strides": (..., "ld+3", None)},
]


@pytest.mark.parametrize("fields", LAYOUTS, ids=str)
def test_fake_outputs_are_laid_out_as_real_ones(fields):
    signature = Signature(
        x=Spec(shape=(..., "W"), strides=("*S", "ld", 1)),
        second=Spec("int8", like="out", allocate=True),
        out=Spec(like="x", allocate=True, **fields),
    )
    operator = signature.op(next(fresh_names))(lambda x, second, out: None)

    def described(outputs):
        return [(out.shape, out.stride(), out.dtype) for out in outputs]

    @settings(max_examples=40)
    @given(st.tuples(*[st.integers(0, 3)] * 4), st.integers(0, 2))
    def check(shape, padding):
        x = torch.empty(*shape[:3], shape[3] + padding)[..., : shape[3]]
        meta = torch.empty_strided(x.shape, x.stride(), device="meta")
        assert described(operator(meta)) == described(operator(x))

    check()


def test_sizes_stay_symbolic():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda x: fold(x) + 1, fullgraph=True, dynamic=True, backend=backend)
    for shape in [(3, 8), (5, 12), (9, 6)]:
        assert compiled(ones(shape)).equal(torch.full((shape[0], shape[1] // 2), 3.0))
    assert len(graphs) == 1


def test_a_size_that_depends_on_data():
    rows = Signature(x=Spec(shape=("T", "D"), strides=("ld", 1)), out=Spec(like="x", allocate=True))
    copy = rows.op(next(fresh_names))(lambda x, out: np.copyto(out.numpy(), x.numpy()))

    class Model(torch.nn.Module):
        def forward(self, x):
            return copy(x[x[:, 0] > 0])

    exported = torch.export.export(Model(), (ones(3, 2),)).module()
    for x in (torch.eye(3, 2), torch.zeros(3, 2), ones(3, 2)):
        assert exported(x).equal(x[x[:, 0] > 0])


def test_a_tracer_records_the_operator_and_does_not_warn(recwarn):
    graph = make_fx(lambda x: fold(x))(ones(4))
    assert graph(torch.arange(4.0)).tolist() == [2, 4]
    assert not [warning for warning in recwarn if "pointer" in str(warning.message)]


def test_many_operators_are_each_compiled_directly():
    for value in range(12):
        fill = one_to_one.op(next(fresh_names))(lambda x, out: out.numpy().fill(7))
        assert torch.compile(fill, fullgraph=True, backend="eager")(ones(value + 1))[value] == 7


def test_dynamo_compiles_none_of_our_frames_and_no_operators_body():
    signature = Signature(x=Spec(writes=True), out=Spec(like="x", allocate=True, align=4096))

    def function(x):
        y = fold(x)
        torch._dynamo.graph_break()
        integers = torchbridge.view(y).view(dtype="int32")
        signature.bind(integers)
        return fold(y, out=torch.zeros(1))

    compiled = []
    with torch._dynamo.convert_frame.register_bytecode_hook(lambda old, new: compiled.append(old)):
        assert torch.compile(function, backend="eager")(ones(4)).tolist() == [4]
    package = Path(torchbridge.__file__).parent
    assert "function" in [code.co_name for code in compiled]
    assert [
        c for c in compiled if c.co_name == "fold" or package in Path(c.co_filename).parents
    ] == []


def test_the_body_stays_uncompiled_when_its_caller_runs_eagerly(recwarn, capfd):
    seen = []

    @one_to_one.op("declared::watched")
    def watched(x, out):
        seen.append(torch.compiler.is_dynamo_compiling())
        np.copyto(out.numpy(), x.numpy())

    @torch.compiler.disable(recursive=False)
    def given_up_on(x):
        ops.watched_into(ops.watched(x + 1), x)
        return watched(x)

    compiled = torch.compile(lambda x: given_up_on(x * 2), backend="eager")
    for rank in range(3):
        assert compiled(ones([2] * rank)).equal(torch.full([2] * rank, 3.0))
    assert seen == [False] * 9
    assert [warning for warning in recwarn if warning.category is UserWarning] == []
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
def test_a_tensor_with_a_pending_negation_can_be_written(mode):
    @Signature(x=Spec(), ys=[Spec(like="x", writes=True)], out=Spec(like="x", allocate=True)).op(
        "lazy::add"
    )
    def add(x, ys, out=None):
        out.numpy()[...] = x.numpy()
        for y in ys:
            y.numpy()[...] += x.numpy()

    for lazy in torch.conj, lambda z: z.conj().imag, torch._neg_view:
        for passes_out in False, True, True:
            with mode():
                x, y, z, out = (lazy(torch.tensor([k + 2j * k])) for k in range(1, 5))
                expected = x.tolist(), (x + y).tolist(), (x + z).tolist()
                found = add(x, [y, z], out if passes_out else None)
            assert (found.tolist(), y.tolist(), z.tolist()) == expected
            assert (found is out) == passes_out


def test_in_an_optional_list_where_torch_does_not_look_it_is_refused(native):
    @Signature(xs=[Spec(optional=True)], out=Spec("complex64", 1, allocate=True)).op("lazy::first")
    def first(xs, out=None):
        out.numpy()[:] = xs[0].numpy()

    z = torch.tensor([1 + 2j, 3 + 4j]).conj()
    for f in first, torch.ops.lazy.first:
        for lazy in z[:1], z[:1].imag:
            with pytest.raises(BufferError, match=r"^xs\[0\]: .* bit set.*call resolve_"):
                f([lazy, None])
    for f in native.tally, torch.ops.small.tally:
        with pytest.raises(BufferError, match=r"^more\[0\]: .*resolve_neg"):
            f(ones(1), None, None, [], False, [z.imag])


@pytest.mark.parametrize("name", ["words::from", "words::self"])
def test_a_name_that_generated_code_cannot_have_warns(name):
    with pytest.warns(UserWarning, match="cannot be written in the code"):
        Signature(x=Spec(writes=True)).op(name)


@pytest.mark.parametrize("randomness", ["error", "same", "different"])
def test_under_vmap_a_random_kernel_needs_a_rule(randomness):
    @one_to_one.op(name := next(names), tags="nondeterministic_seeded")
    def noise(x, out=None):
        out.numpy()[:] = np.random.rand(*x.shape)

    def under_vmap(function):
        return torch.func.vmap(function, randomness=randomness)(torch.ones(4, 2))

    def unbatched(x):
        return x * noise(torch.ones(2))

    for function in noise, unbatched:
        with pytest.raises(
            RuntimeError, match="draws random numbers.* torch.library.register_vmap"
        ):
            under_vmap(function)
    torch.library.register_vmap(name, lambda info, dims, x: (noise(x), dims[0]))
    if randomness != "error":
        assert len(under_vmap(noise).unique()) == 8
    if randomness == "different":
        inner = torch.func.vmap(lambda row, x: row * noise(x), (0, None), randomness=randomness)
        with pytest.raises(RuntimeError, match="once for the whole batch"):
            under_vmap(lambda x: inner(torch.ones(3), x))
    if randomness == "same":
        assert len(under_vmap(unbatched).unique()) == 2
    else:
        with pytest.raises(RuntimeError, match="once for the whole batch|randomness error mode"):
            under_vmap(unbatched)
