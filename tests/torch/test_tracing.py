"""A tracer cannot see a kernel's work, so a traced call raises or warns, and names the remedy."""

import contextlib
import io
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from modes import Plain, in_every_mode
from operators import lasting_library
from torch.fx.experimental.proxy_tensor import make_fx

from torchbridge import Signature, Spec, to_torch, view

signature = Signature(x=Spec("float32", "N", writes=True))
reading = Signature(x=Spec())


@signature
def add_one(x):
    x.numpy()[:] += 1


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def jit(name):
    if not hasattr(torch.jit, name):
        pytest.skip(f"this torch has no torch.jit.{name}")
    return getattr(torch.jit, name)


def legacy_onnx(function, x):
    # The export traces first, and only then needs the onnx package and a translation of each node.
    with contextlib.suppress(torch.onnx.OnnxExporterError):
        torch.onnx.export(Module(function), (x,), io.BytesIO(), dynamo=False)


REPLAYABLE = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "make_fx before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "jit.trace": lambda function, x: jit("trace")(function, x, check_trace=False),
    "jit.trace_module": lambda function, x: jit("trace_module")(
        Module(function), {"forward": x}, check_trace=False
    ),
}
TRACERS = REPLAYABLE | {"legacy ONNX": legacy_onnx}
USES = {
    "view": lambda y, _: view(y),
    "read-only view": lambda y, _: view(y, readonly=True),
    "subclass": lambda y, _: view(y.as_subclass(Plain)),
    "round trip": lambda y, _: view(y).to_torch() * 2,
    "bind": lambda y, _: reading.bind(y),
    "decorator": lambda y, _: reading(lambda x: x.numpy().sum())(y),
    "C borrow": lambda y, probe: probe.describe(y, 0),
    "C acquire": lambda y, probe: probe.on_thread(*probe.acquire(y, probe.READONLY)[1]),
}
allocating = Signature(x=Spec(), out=Spec(like="x", allocate=True))
CHANGES = {
    "bind that writes": lambda y, _: signature.bind(y),
    "bind that allocates": lambda y, _: allocating.bind(y),
    "decorator that writes": lambda y, _: add_one(y),
    "decorator that allocates": lambda y, _: allocating(lambda x, out: None)(y),
    "decorator with tensors": lambda y, _: allocating(lambda x, out: None, tensors=True)(y),
    "a tensor for a result": lambda y, _: reading(lambda x: torch.empty(1))(y),
    "a write through a view": lambda y, _: add_one(view(y)),
    "mark_modified": lambda y, _: view(y).mark_modified(),
    "C write": lambda y, probe: probe.describe(y, probe.WRITES),
}


@contextlib.contextmanager
def our_warnings():
    """A list that, at the end, holds the user warnings that name the remedy."""
    found = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield found
    found += [
        str(w.message)
        for w in caught
        if issubclass(w.category, UserWarning) and "operator" in str(w.message)
    ]


def around(use, calls):
    def function(x):
        y = x * 2
        use(y)
        calls.append(use)
        return y + 1

    return function


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_call_warns_and_still_runs(tracer, use, probe):
    calls = []
    with our_warnings() as found:
        TRACERS[tracer](around(lambda y: USES[use](y, probe), calls), torch.ones(3))
    assert calls
    assert found


@pytest.mark.parametrize("use", CHANGES)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_call_that_writes_or_allocates_raises(tracer, use, probe):
    t = torch.ones(3)
    with our_warnings(), pytest.raises(RuntimeError, match="would leave out .* Signature.op"):
        TRACERS[tracer](around(lambda _: CHANGES[use](t, probe), []), torch.ones(3))
    assert (t.tolist(), t._version) == ([1, 1, 1], 0)


@pytest.mark.parametrize("tracer", REPLAYABLE)
def test_a_call_with_no_tensor_is_no_part_of_the_trace(tracer):
    array = np.zeros(3, np.float32)
    TRACERS[tracer](around(lambda _: add_one(array), []), torch.ones(3))
    assert array.tolist() == [1, 1, 1]


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("tracer", REPLAYABLE)
def test_to_torch_is_traced_or_warns(tracer, copy):
    # TorchScript cannot hold every operator that a copy may use, and then fails after the warning.
    with our_warnings() as found, contextlib.suppress(RuntimeError):
        graph = TRACERS[tracer](lambda x: to_torch(x * 2, copy=copy) + 1, torch.ones(3))
    assert found or graph(torch.arange(3.0)).tolist() == [1, 3, 5]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("tracer", TRACERS)
def test_the_warning_can_be_made_an_error(tracer, use, probe):
    t, outcomes = torch.ones(3), []

    def refused(_):
        before = sys.getrefcount(t)
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "(?s).*operator", UserWarning)
            with pytest.raises(UserWarning):
                USES[use](t, probe)
        # The tracer itself holds a tensor that an operator has used.
        outcomes.append((t._version, 0 if use == "subclass" else sys.getrefcount(t) - before))

    with our_warnings():
        TRACERS[tracer](around(refused, []), torch.ones(3))
    assert set(outcomes) == {(0, 0)}


@torch.library.custom_op("torchbridge_tests::plus_one", mutates_args=())
def plus_one(x: torch.Tensor) -> torch.Tensor:
    out = x.clone()
    add_one(out)
    return out


plus_one.register_fake(torch.empty_like)


@pytest.mark.parametrize("tracer", REPLAYABLE)
def test_the_remedy_keeps_the_kernel_in_the_graph(tracer):
    with our_warnings() as found:
        graph = TRACERS[tracer](lambda x: plus_one(x * 2), torch.ones(3))
        assert graph(torch.arange(3.0)).tolist() == [1, 3, 5]
    assert found == []


@pytest.mark.parametrize("tracer", TRACERS)
def test_nothing_warns_inside_an_operator(tracer, probe):
    calls = []

    def kernel(x):
        for use in (USES | CHANGES).values():
            use(x.clone(), probe)
        calls.append(x)
        return x.clone()

    library = lasting_library("torchbridge_tests")
    name = f"every_use_{list(TRACERS).index(tracer)}"
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, kernel, "CPU")
    operator = getattr(torch.ops.torchbridge_tests, name)
    with our_warnings() as found:
        TRACERS[tracer](lambda x: operator(x), torch.ones(3))
    assert calls
    assert found == []


@in_every_mode
def test_a_mode_is_not_a_tracer(mode, probe):
    t = torch.ones(3)
    with our_warnings() as found, mode():
        for use in (USES | CHANGES).values():
            use(t, probe)
    assert found == []


# Tracing before dispatch is left out, since torch turns that on for every thread.
@pytest.mark.parametrize("tracer", [name for name in TRACERS if "before dispatch" not in name])
def test_nothing_warns_after_a_trace_or_on_another_thread(tracer, probe):
    def use_all():
        for use in (USES | CHANGES).values():
            use(torch.ones(3), probe)

    def fail(y):
        raise KeyError("the trace failed")

    with our_warnings() as found, ThreadPoolExecutor(1) as pool:
        TRACERS[tracer](around(lambda y: pool.submit(use_all).result(), []), torch.ones(3))
        use_all()
        with pytest.raises(KeyError):
            TRACERS[tracer](around(fail, []), torch.ones(3))
        use_all()
    assert found == []


@pytest.mark.parametrize(
    "trace",
    [
        lambda function, x: make_fx(function, tracing_mode="fake")(x),
        lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
        lambda function, x: torch.export.export(Module(function), (x,), strict=False),
    ],
    ids=["fake", "symbolic", "export"],
)
def test_a_tracer_without_data_is_refused(trace):
    with our_warnings(), pytest.raises(BufferError, match="custom_op|operator"):
        trace(around(add_one, []), torch.ones(3))
