"""In each context, the fast path and torch.ops both give what torch's own operators would.

So does a twin that torch.library.custom_op makes, wherever that can.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
from operators import calls_by_torch_ops, double, lasting_library, no_fast_path, square, triple_
from torch import ones
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)


class Mine(Exception):
    pass


class Weight(torch.nn.Parameter):
    pass


@torch.library.custom_op("small::twin_double", mutates_args=())
def twin_double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


@torch.library.custom_op("small::twin_square", mutates_args=())
def twin_square(x: torch.Tensor) -> torch.Tensor:
    return x * x


twin_double.register_fake(torch.empty_like)
twin_square.register_fake(torch.empty_like)
twin_square.register_autograd(
    lambda ctx, grad: 2 * ctx.saved_tensors[0] * grad,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def writing(write):
    def function(x):
        write(y := x.clone())
        return y

    return function


def passing_out(operator):
    return lambda x: operator(x, out=torch.empty_like(x))


REFERENCES = {
    "allocates": lambda x: 2 * x,
    "writes": lambda x: 3 * x,
    "is passed its output": lambda x: 2 * x,
    "has a gradient": lambda x: x * x,
}
OURS = [(kind, language) for kind in REFERENCES for language in ("Python", "C++")]
CASES = [*OURS, ("allocates", "custom_op"), ("has a gradient", "custom_op")]


@pytest.fixture(scope="module")
def functions(native):
    rows = {
        "Python": (double, writing(triple_), passing_out(double), square),
        "C++": (
            native.native_double,
            writing(native.native_triple_),
            passing_out(native.native_double),
            native.native_square,
        ),
        "custom_op": (twin_double, None, None, twin_square),
    }
    return {language: dict(zip(REFERENCES, row, strict=True)) for language, row in rows.items()}


def is_reference(f):
    return f in REFERENCES.values()


def in_context(make):
    def run(f, x):
        with make():
            return f(x)

    return run


def assert_seen_once(f, names):
    assert len([name for name in names if "small" in name]) == (not is_reference(f))


def under_mode(base, method, fails=False):
    def run(f, x):
        seen = []

        def handle(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            if fails and "small" in str(func):
                raise Mine("from the mode")
            return func(*args, **kwargs or {})

        with type("Mode", (base,), {method: handle})():
            result = f(x)
        assert_seen_once(f, seen)
        assert [name for name in seen if "torchbridge" in name] == []
        return result

    return run


def with_function_subclass(f, x):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return super().__torch_function__(func, types, args, kwargs)

    result = f(x.as_subclass(Watched))
    assert type(result) is Watched
    assert_seen_once(f, seen)
    return result.as_subclass(torch.Tensor)


def profiled(start):
    def run(f, x):
        profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        with start(profile):
            result = f(x)
        names = [event.name for event in profile.events() if "::" in event.name]
        assert any("small::" in name for name in names) != is_reference(f)
        assert [name for name in names if "torchbridge" in name] == []
        return result

    return run


@contextlib.contextmanager
def by_hand(profile):
    profile.start()
    yield
    profile.stop()


def traced_by(tracer):
    def run(f, x):
        graph = tracer(lambda x: f(x), x.detach())
        assert ("small" in graph.code) != is_reference(f)
        return graph(x.detach() + 1)

    return run


def faked(f, x):
    with FakeTensorMode() as mode:
        return torch.Size(f(mode.from_tensor(x)).shape)


def dual(f, x):
    with forward_ad.dual_level():
        return f(forward_ad.make_dual(x, x))


def dual_by_hand(f, x):
    forward_ad.enter_dual_level()
    try:
        return f(forward_ad.make_dual(x, x))
    finally:
        forward_ad.exit_dual_level()


def on_a_thread(f, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f, x).result()


def hooked(f, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t + 1, lambda t: t - 1):
        return f(x)


class Context(NamedTuple):
    """Unless it `raises`, the result and its gradient are those of the reference.

    The gradient of a kind that has none is an error, and so is its write while autograd `records`.
    """

    run: Callable
    raises: Callable = lambda kind, records: None  # Gives a type and a message.
    is_fast: bool = False
    has_twin: bool = True
    records: bool = True  # The call reaches autograd, with a tensor that requires grad if `x` does.

    def error(self, kind, requires_grad):
        is_refused = kind in WRITING and requires_grad and self.records
        if is_refused and self.raises is not NO_FORWARD_MODE:
            return RuntimeError, "cannot write .* while autograd records"
        return self.raises(kind, requires_grad)


def always(error, message):
    return lambda kind, records: (error, message)


def without_a_gradient(kind, records):
    return None if kind == "has a gradient" else (RuntimeError, "has no gradient")


def under_functionalize(kind, records):
    """Torch functionalizes no operator that writes."""
    return (RuntimeError, "(?i)functionaliz") if kind in WRITING else None


def under_vmap(kind, records):
    return (RuntimeError, "Batching rule not implemented") if kind in WRITING else None


WRITING = "writes", "is passed its output"
FROM_THE_MODE = always(Mine, "from the mode")
NO_FORWARD_MODE = always(NotImplementedError, "has no derivative in forward mode")
CONTEXTS = {
    "plain": Context(lambda f, x: f(x), is_fast=True),
    "no_grad": Context(in_context(torch.no_grad), is_fast=True, records=False),
    "inference_mode": Context(in_context(torch.inference_mode), is_fast=True, records=False),
    "autocast": Context(in_context(lambda: torch.autocast("cpu")), is_fast=True),
    "anomaly detection": Context(in_context(torch.autograd.detect_anomaly), is_fast=True),
    "Parameter": Context(lambda f, x: f(torch.nn.Parameter(x, False)), is_fast=True, records=False),
    "Parameter subclass": Context(lambda f, x: f(Weight(x, False)), is_fast=True, records=False),
    "thread": Context(on_a_thread, is_fast=True),
    "saved tensor hooks": Context(hooked, is_fast=True),
    "checkpoint": Context(
        lambda f, x: checkpoint(lambda x: f(x.sin()), x, use_reentrant=False), is_fast=True
    ),
    "reentrant checkpoint": Context(
        lambda f, x: checkpoint(f, x, use_reentrant=True), is_fast=True, records=False
    ),
    "a default device": Context(in_context(lambda: torch.device("meta"))),
    "function mode": Context(under_mode(TorchFunctionMode, "__torch_function__")),
    "dispatch mode": Context(under_mode(TorchDispatchMode, "__torch_dispatch__")),
    "function mode that raises": Context(
        under_mode(TorchFunctionMode, "__torch_function__", True), FROM_THE_MODE, records=False
    ),
    "dispatch mode that raises": Context(
        under_mode(TorchDispatchMode, "__torch_dispatch__", True), FROM_THE_MODE
    ),
    "function subclass": Context(with_function_subclass),
    "dispatch subclass": Context(
        lambda f, x: f(TwoTensor(x.detach(), x.detach() + 1)).b, records=False
    ),
    "fake": Context(faked),
    "meta": Context(lambda f, x: f(x.to("meta")).shape),
    "negated": Context(lambda f, x: f(torch.complex(x, x).conj().imag), is_fast=None),
    "zero tensor": Context(
        lambda f, x: f(torch._efficientzerotensor(3)) + 0, is_fast=None, records=False
    ),
    # From torch 2.14, a profile has no event for a custom_op.
    "profiler": Context(profiled(lambda profile: profile), has_twin=False),
    "profiler by hand": Context(profiled(by_hand), has_twin=False),
    "make_fx": Context(traced_by(lambda f, x: make_fx(f)(x)), records=False),
    "pre-dispatch": Context(
        traced_by(lambda f, x: make_fx(f, pre_dispatch=True)(x)), records=False
    ),
    "vmap": Context(lambda f, x: torch.func.vmap(f)(x[:, None]), under_vmap, records=False),
    "functionalize": Context(
        lambda f, x: torch.func.functionalize(f)(x), under_functionalize, records=False
    ),
    # There a custom_op raises for every kind, or loses the tangent.
    "grad": Context(
        lambda f, x: torch.func.grad(lambda x: (f(x) + x).sum())(x.detach()),
        without_a_gradient,
        has_twin=False,
    ),
    "jvp": Context(lambda f, x: torch.func.jvp(f, (x,), (x,)), NO_FORWARD_MODE, has_twin=False),
    "dual": Context(dual, NO_FORWARD_MODE, has_twin=False),
    "dual by hand": Context(dual_by_hand, NO_FORWARD_MODE, has_twin=False),
}
if hasattr(torch.jit, "trace"):
    CONTEXTS["jit.trace"] = Context(traced_by(torch.jit.trace), records=False)
ROUTES = {"either": contextlib.nullcontext, "torch.ops": no_fast_path}


def leaf(requires_grad):
    return torch.arange(1.0, 4.0).requires_grad_(requires_grad)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("name", "kind", "language"),
    [(name, *case) for name in CONTEXTS for case in (CASES if CONTEXTS[name].has_twin else OURS)],
)
def test_the_outcome(name, kind, language, requires_grad, functions):
    context, f = CONTEXTS[name], functions[language][kind]
    for route in ROUTES.values():
        x, source = leaf(requires_grad), leaf(requires_grad)
        error = context.error(kind, requires_grad)
        if error and (language != "custom_op" or name != "functionalize"):
            with route(), pytest.raises(error[0], match=error[1]):
                context.run(f, x)
            continue
        expected = context.run(REFERENCES[kind], source)
        with route():
            found = context.run(f, x)
        assert (type(found), x._version) == (type(expected), 0)
        if isinstance(expected, torch.Size):
            assert found == expected
            continue
        assert found.tolist() == expected.tolist()
        assert (found.requires_grad, found.is_inference()) == (
            expected.requires_grad,
            expected.is_inference(),
        )
        if expected.requires_grad and kind == "has a gradient":
            found.sum().backward(), expected.sum().backward()
            torch.testing.assert_close(x.grad, source.grad)
        elif expected.requires_grad:
            with pytest.raises(RuntimeError, match="has no gradient|no autograd formula"):
                found.sum().backward()


@pytest.mark.parametrize(
    ("name", "kind", "language", "requires_grad"),
    [
        (name, kind, language, requires_grad)
        for name, context in CONTEXTS.items()
        for kind, language in OURS
        for requires_grad in (False, True)
        # A clone of a negated tensor, or of a zero tensor, is a plain one.
        if not context.error(kind, requires_grad) and (context.is_fast, kind) != (None, "writes")
    ],
)
def test_the_route(name, kind, language, requires_grad, functions):
    context = CONTEXTS[name]
    with calls_by_torch_ops() as calls:
        context.run(functions[language][kind], leaf(requires_grad))
    assert any("small::" in one for one in calls) != bool(context.is_fast)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ones(3).double(), ValueError, "^x: expected dtype float32, got float64"),
        (lambda: ones(3).to_sparse(), BufferError, "^x: .*sparse.*to_dense"),
        (lambda: (x := ones(3), x.untyped_storage().resize_(0))[0], BufferError, "^x: .*freed"),
    ],
    ids=["a wrong dtype", "sparse", "freed storage"],
)
def test_a_refusal_has_one_message_on_every_route(make, error, message, native, quiet):
    x = make()
    for f in double, native.native_double:
        with pytest.raises(error, match=message) as fast:
            f(x)
        with no_fast_path(), pytest.raises(error) as slow:
            f(x)
        assert (slow.type, str(slow.value)) == (fast.type, str(fast.value))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (forward_ad, "_current_level"),
        (torch.autograd.profiler, "_is_profiler_enabled"),
        (torch.library, "_impls"),
    ],
)
def test_without_a_private_value_a_call_goes_to_torch_ops(module, name, monkeypatch):
    x = leaf(True)
    square(x)
    with calls_by_torch_ops() as calls, monkeypatch.context() as patch:
        patch.delattr(module, name)
        y = square(x)
    assert (calls, y.tolist()) == (["small::square"], [1, 4, 9])
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 4, 6]


def test_the_private_values_mean_what_we_think():
    assert forward_ad._current_level == -1
    with forward_ad.dual_level():
        assert forward_ad._current_level == 0
    assert (
        torch.func.jvp(lambda x: x * (forward_ad._current_level + 5), (ones(1),), (ones(1),))[0]
        == 5
    )

    profiler = torch.autograd.profiler
    assert profiler._is_profiler_enabled is False
    for make in torch.profiler.profile, profiler.profile, profiler.emit_itt:
        with make(
            **{"activities": [torch.profiler.ProfilerActivity.CPU]}
            if make is torch.profiler.profile
            else {}
        ):
            assert profiler._is_profiler_enabled is True
        assert profiler._is_profiler_enabled is False

    before, library = set(torch.library._impls), lasting_library("meaning")
    library.define("f(Tensor x) -> Tensor")
    torch.library.register_kernel("meaning::f", "cpu", torch.clone, lib=library)
    torch.library.register_kernel("meaning::f", None, torch.clone, lib=library)
    torch.library.register_autocast("meaning::f", "cpu", torch.float32, lib=library)
    torch.library.register_autograd("meaning::f", lambda ctx, grad: grad, lib=library)
    keys = "CPU", "CompositeExplicitAutograd", "AutocastCPU", "Autograd"
    assert torch.library._impls - before == {f"meaning/f/{key}" for key in keys}
