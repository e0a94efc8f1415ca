"""Nobody can tell the short way from torch.ops."""
# ruff: noqa: B023

import contextlib
import gc
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
import torch
from operators import (
    HAS_SHORT_WAY,
    double,
    names,
    new_double,
    one_to_one,
    short_way_shut,
    square,
    triple_,
    watching_the_long_way,
)
from torch import ones
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from torchbridge import Signature, Spec, view

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)


ON_CPU = [torch.profiler.ProfilerActivity.CPU]


class Mine(Exception):
    pass


class Weight(torch.nn.Parameter):
    pass


def written(x, write=triple_):
    y = x.clone()
    write(y)
    return y


KINDS = {
    "allocates": double,
    "writes": written,
    "is passed its output": lambda x: double(x, out=torch.empty_like(x)),
    "has a gradient": square,
}


@pytest.fixture(scope="module")
def kinds(native):
    return KINDS | {
        "allocates, in C++": native.native_double,
        "writes, in C++": lambda x: written(x, native.native_triple_),
        "has a gradient, in C++": native.native_square,
    }


def in_context(make):
    def run(f, x):
        with make():
            return f(x)

    return run


def under_mode(base, method, fails=False):
    def run(f, x):
        seen = []

        def handle(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            if fails and "small" in str(func):
                raise Mine
            return func(*args, **kwargs or {})

        with type("Mode", (base,), {method: handle})():
            return f(x), seen

    return run


def with_function_subclass(f, x):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return super().__torch_function__(func, types, args, kwargs)

    result = f(x.as_subclass(Watched))
    return (
        type(result).__name__,
        [one for one in seen if "small" in one],
        result.as_subclass(torch.Tensor),
    )


def faked(f, x):
    with FakeTensorMode() as mode:
        return f(mode.from_tensor(x)).shape


def profiled(f, x):
    with torch.profiler.profile(activities=ON_CPU, record_shapes=True) as profile:
        f(x)
    return [(event.name, event.input_shapes) for event in profile.events()]


def profiled_by_hand(f, x):
    profile = torch.profiler.profile(activities=ON_CPU)
    profile.start()
    f(x)
    profile.stop()
    return [event.name for event in profile.events() if event.name.startswith("small::")]


def dual(f, x):
    with forward_ad.dual_level():
        return f(forward_ad.make_dual(x, x))


def on_a_thread(f, x):
    results = []
    thread = threading.Thread(target=lambda: results.append(f(x)))
    thread.start()
    thread.join()
    return results


def hooked(f, x):
    seen = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: seen.append(t.shape) or t, lambda t: t):
        return f(x), seen


CONTEXTS = {
    "plain": lambda f, x: f(x),
    "no_grad": in_context(torch.no_grad),
    "inference_mode": in_context(torch.inference_mode),
    "autocast": in_context(lambda: torch.autocast("cpu")),
    "anomaly detection": in_context(torch.autograd.detect_anomaly),
    "a default device": in_context(lambda: torch.device("meta")),
    "function mode": under_mode(TorchFunctionMode, "__torch_function__"),
    "dispatch mode": under_mode(TorchDispatchMode, "__torch_dispatch__"),
    "function mode that raises": under_mode(TorchFunctionMode, "__torch_function__", True),
    "dispatch mode that raises": under_mode(TorchDispatchMode, "__torch_dispatch__", True),
    "function subclass": with_function_subclass,
    "dispatch subclass": lambda f, x: f(TwoTensor(x.detach(), x.detach() + 1)).b,
    "Parameter": lambda f, x: f(torch.nn.Parameter(x, x.requires_grad)),
    "Parameter subclass": lambda f, x: f(Weight(x, x.requires_grad)),
    "fake": faked,
    "meta": lambda f, x: f(x.to("meta")).shape,
    "negated": lambda f, x: f(torch.complex(x, x).conj().imag),
    "sparse": lambda f, x: f(x.to_sparse()),
    "nested": lambda f, x: f(torch.nested.as_nested_tensor([x, x[:1]])),
    "zero tensor": lambda f, x: f(torch._efficientzerotensor(3)),
    "wrong dtype": lambda f, x: f(x.double()),
    "make_fx": lambda f, x: make_fx(lambda x: f(x))(x).code,
    "pre-dispatch": lambda f, x: make_fx(lambda x: f(x), pre_dispatch=True)(x).code,
    "jit.trace": lambda f, x: torch.jit.trace(lambda x: f(x), x, check_trace=False)(x + 1),
    "jit.trace, checked": lambda f, x: torch.jit.trace(lambda x: f(x), x)(x + 1),
    "vmap": lambda f, x: torch.func.vmap(f)(x[:, None]),
    "grad": lambda f, x: torch.func.grad(lambda x: (f(x) + x).sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "dual": dual,
    "checkpoint": lambda f, x: checkpoint(lambda x: f(x.sin()), x, use_reentrant=False),
    "reentrant checkpoint": lambda f, x: checkpoint(f, x, use_reentrant=True),
    "saved tensor hooks": hooked,
    "profiler": profiled,
    "profiler by hand": profiled_by_hand,
    "thread": on_a_thread,
}


def described(value, x):
    if isinstance(value, list | tuple):
        return [described(item, x) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    facts = type(value), value.tolist(), value.stride(), value.is_inference() or value._version
    if not value.requires_grad:
        return facts
    x.grad = None
    return *facts, outcome(lambda: value.sum().backward() or described(x.grad, x))


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error).partition("\n")[0]


@pytest.mark.parametrize("records", [True, False])
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "kind", [*KINDS, "allocates, in C++", "writes, in C++", "has a gradient, in C++"]
)
@pytest.mark.parametrize("context", CONTEXTS)
def test_both_ways_behave_alike(context, kind, requires_grad, records, kinds):
    @torch.set_grad_enabled(records)
    def run():
        x = torch.arange(1.0, 4.0).requires_grad_(requires_grad)
        return outcome(lambda: described(CONTEXTS[context](kinds[kind], x), x)), x._version

    run()  # The first call decides on the short way.
    either = run()
    with short_way_shut():
        assert run() == either


@pytest.mark.parametrize("context", CONTEXTS)
def test_with_no_gradient_the_function_is_as_torch_ops(context):
    if context in ("jvp", "dual", "grad"):  # There torch.ops is wrong, and the function raises.
        with pytest.raises(RuntimeError, match="small::double has no"):
            CONTEXTS[context](double, ones(3))
        return
    x = torch.arange(3.0)
    ours, theirs = (
        outcome(lambda: described(CONTEXTS[context](f, x), x))
        for f in (double, torch.ops.small.double.default)
    )
    assert ours == theirs


@pytest.mark.skipif(not HAS_SHORT_WAY, reason="free-threaded Python has no short way")
@pytest.mark.parametrize(
    "context",
    ["plain", "no_grad", "inference_mode", "autocast", "Parameter", "Parameter subclass", "thread"],
)
def test_the_short_way_is_taken(context, kinds):
    torch.compile(lambda x: x + 1, backend="eager")(ones(1))  # Dynamo holds on to much of torch.
    for kind, f in kinds.items():
        x = ones(3, requires_grad="has a gradient" in kind)
        CONTEXTS[context](f, x)
        with watching_the_long_way() as calls:
            CONTEXTS[context](f, x)
        assert calls == [], kind


@one_to_one.op("small::failing")
def failing(x, kind: str, out=None):
    raise {"mine": Mine, "key": KeyError, "interrupt": KeyboardInterrupt, "runtime": RuntimeError}[
        kind
    ]("why")


class Passes(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [contextlib.nullcontext, Passes])
@pytest.mark.parametrize("kind", ["mine", "key", "interrupt", "runtime"])
def test_an_exception_keeps_its_type_and_traceback_by_every_way(kind, mode, capfd):
    op = torch.ops.small.failing
    kernel = torch.library.get_kernel(op.default, "CPU")
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    for call in [
        *(failing, failing, op, op.default),
        lambda *args: op.default.redispatch(keys, *args),
        lambda *args: kernel.call_boxed(keys, *args),
        lambda *args: failing(*args, out=ones(2)),
        lambda x, kind: failing(x.requires_grad_(), kind),
    ]:
        with pytest.raises(BaseException, match="why") as caught, mode():
            call(ones(2), kind)
        assert kind in type(caught.value).__name__.lower()
        assert (caught.value.args, caught.traceback[-1].name) == (("why",), "failing")
    assert capfd.readouterr().err == ""


def test_a_debugger_outlives_an_exception():
    def tracer(*_):
        return tracer

    before = sys.gettrace()
    for trace in tracer, None:
        sys.settrace(trace)
        try:
            with pytest.raises(Mine):
                torch.ops.small.failing(ones(1), "mine")
            assert sys.gettrace() is trace
        finally:
            sys.settrace(before)


@pytest.mark.parametrize("calls_before", [0, 2])
def test_someone_elses_kernel_is_honoured_with_its_exceptions(calls_before):
    operator = new_double(name=(name := next(names)))
    for _ in range(calls_before):
        operator(ones(2))

    def kernel(x):
        if x.dim() == 2:
            raise Mine
        return x + 7

    torch.library.register_kernel(name, "cpu", kernel)
    for _ in range(2):
        assert operator(ones(2)).tolist() == [8, 8]
        with pytest.raises(Mine):
            operator(ones(2, 2))


@pytest.mark.parametrize("gradient", [False, True])
def test_a_rule_for_autocast_is_honoured(gradient):
    operator = new_double(gradient, name := next(names))
    operator(ones(2)), operator(ones(2))
    torch.library.register_autocast(name, "cpu", torch.float32)
    for _ in range(2):
        with torch.autocast("cpu"):
            assert operator(ones(2).bfloat16()).dtype == torch.float32


def test_every_type_of_argument_arrives_alike():
    seen = []

    def function(
        x,
        out,
        count: int,
        scale: float,
        flag: bool,
        text: str,
        sizes: list[int],
        reals: list[float],
        flags: list[bool],
        maybe: int | None,
        more: list[int] | None,
        *,
        note: str | None = "a, b",
    ):
        seen.append(repr((count, scale, flag, text, sizes, reals, flags, maybe, more, note)))

    def exotic(
        x, out, number: int | float | bool, device: torch.device, dtype: torch.dtype = torch.int8
    ):
        seen.append(repr((number, device, dtype)))

    for body, calls in [
        (
            function,
            [
                (-(2**63), 1, True, "é\0", (1, 2), [1, 0.5], [True], None, None),
                (np.int64(3), np.float64(0.5), False, "", [], (), [], 0, [4]),
                (2**63, 1, True, "", [], [], [], None, None),
                (1.5, 1, True, "", [], [], [], None, None),
            ],
        ),
        (exotic, [(1, torch.device("cpu")), (0.5, torch.device("meta"), torch.qint8)]),
    ]:
        operator = one_to_one.op(name := next(names))(body)
        library = torch.library.Library("plain", "FRAGMENT")
        bare = name.partition("::")[2]
        library.define(str(getattr(torch.ops.small, bare).default._schema).partition("::")[2])
        library.impl(bare, lambda x, *rest, **named: body(x, None, *rest, **named) or x, "CPU")
        for args in calls * 2:
            ours = outcome(lambda: operator(ones(1), None, *args) is None or seen.pop())
            theirs = outcome(
                lambda: getattr(torch.ops.plain, bare)(ones(1), *args) is None or seen.pop()
            )
            assert ours == theirs if isinstance(theirs, str) else ours[0] is theirs[0]


@pytest.mark.parametrize("gradient", [False, True])
def test_a_view_that_is_kept_owns_its_memory_and_knows_its_tensor(gradient):
    kept = []
    operator = one_to_one.op(next(names))(lambda x, out: kept.extend([x, x.numpy(), view(x), out]))
    if gradient:
        operator.backward(lambda grad_out: grad_out)
    for _ in range(3):
        x = torch.full((100_000,), 5.0)
        out = operator(x)
        first, array, second, output = kept
        assert (first.exporting_obj is x, output.exporting_obj is out) == (True, True)
        first.mark_modified()
        assert x._version == 1
        x.data = ones(1)
        torch.zeros(100_000)
        assert first.numpy()[-1] == array[-1] == second.numpy()[-1] == 5
        kept.clear()


def test_no_call_keeps_anything():
    listed = Signature(xs=[Spec(optional=True)], k=int | None, out=Spec("int8", 1, allocate=True))
    many = listed.op(next(names))(lambda xs, k, out: None)
    for way in contextlib.nullcontext, short_way_shut:
        x = ones(3)
        before = sys.getrefcount(x), x._use_count()
        with way(), warnings.catch_warnings():
            for _ in range(3):
                outputs = [
                    weakref.ref(out) for out in (double(x), square(x), many([x, None], 5, None))
                ]
                triple_(x)
                outcome(lambda: failing(x, "mine"))
                outcome(lambda: torch.ops.small.failing(x, "mine"))
        gc.collect()
        assert (sys.getrefcount(x), x._use_count()) == before
        assert [out() for out in outputs] == [None] * 3


def test_an_output_that_is_too_large_fails_quietly(capfd):
    operator = Signature(x=Spec(), n=int, out=Spec("int8", "n", allocate=True)).op(next(names))(
        lambda x, n, out: None
    )
    for _ in range(2):
        with pytest.raises(RuntimeError, match="allocate"):
            operator(ones(1), 2**60)
    assert capfd.readouterr().err == ""
