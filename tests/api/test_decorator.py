import copy
import functools
import gc
import inspect
import itertools
import pickle
import subprocess
import sys
import typing
import weakref
from unittest import mock

import cloudpickle
import numpy as np
import pytest
import torch
from support import ONLY_A_LOCAL
from torch import ones

from torchbridge import Signature, Spec, StridedView

doubling = Signature(x=Spec(shape=("*B", "N")), out=Spec(like="x", allocate=True))


@doubling
def double(x: "StridedView", out=None, *, N) -> None:
    out.numpy()[:] = N * x.numpy()


def plain(value):
    return value.exporting_obj if isinstance(value, StridedView) else value


@pytest.mark.parametrize(
    "parameters",
    [
        "x, s, y",
        "s, /, x, y=None",
        "x, s=5, y=None, /",
        "x, /, *rest, y=None, **more",
        "*, y, x, s=5",
        "s=5, x=b'default', *rest, y=None",
        "x, y=None, stream=None, **more",
    ],
)
@pytest.mark.parametrize(
    "wrap", [lambda function: function, torch.no_grad()], ids=["plain", "wrapped"]
)
def test_every_way_of_calling_is_as_without_the_decorator(parameters, wrap):
    function = wrap(eval(f"lambda {parameters}: locals()"))
    decorated = Signature(y=Spec(optional=True), x=Spec())(function)
    values = {"x": ones(1), "y": ones(2), "s": ones(3), "other": ones(4)}
    keywords = [names for count in range(4) for names in itertools.permutations(values, count)]
    counts = range(3 if "stream" in parameters else 5)
    worked = 0
    for count, names in itertools.product(counts, keywords):
        args, kwargs = [ones(5) for _ in range(count)], {name: values[name] for name in names}
        try:
            expected = function(*args, **kwargs)
        except TypeError:
            with pytest.raises(TypeError):
                decorated(*args, **kwargs)
            continue
        found = decorated(*args, **kwargs)
        assert type(found["x"]) is StridedView
        assert repr({name: plain(found[name]) for name in expected}) == repr(expected)
        worked += 1
    assert worked


def test_dimensions_fill_keyword_only_parameters_with_no_default():
    signature = Signature(
        x=Spec(shape=("*B", "M", "N"), strides=(..., "ld", 1)), y=Spec(shape="K", optional=True)
    )

    @signature
    def kernel(x, y=None, M=None, *, B, ld, K, N=4, other):
        return B, ld, K, M, N, other

    x = ones(2, 3, 8)[..., :4]
    assert kernel(x, other=1) == ((2,), 8, None, 3, 4, 1)
    assert kernel(x, ones(7), other=1)[:3] == ((2,), 8, 7)
    assert list(inspect.signature(kernel).parameters) == ["x", "y", "M", "N", "other"]
    with pytest.raises(TypeError, match="other"):
        kernel(x)


@pytest.mark.parametrize("rest", ["", ", **more"])
def test_a_caller_may_repeat_a_dimension_but_not_overrule_it(rest):
    signature = Signature(x=Spec(shape=("*B", "N"), writes=True), y=Spec(shape="K", optional=True))
    kernel = signature(eval(f"lambda x, y=None, *, B, N, K{rest}: (B, N, K)"))
    x = ones(2, 4)
    assert kernel(x, N=np.int64(4), B=[2]) == ((2,), 4, None)
    assert kernel(x, K=5) == ((2,), 4, 5)  # No array has it.
    version = x._version
    for wrong, message in [
        ({"N": 1000001}, r"N = 4 \(from x\), but the call passes N=1000001; leave it out"),
        ({"B": (2, 1)}, r"B = \(2,\) \(from x\), but the call passes B=\(2, 1\)"),
        ({"N": "4"}, "N must be an integer"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel(x, **wrong)
    assert x._version == version


def test_a_parameter_after_an_output_is_still_required():
    kernel = doubling(lambda x, out, scale: scale)
    assert kernel(ones(2), scale=3) == kernel(ones(2), None, 3) == 3
    with pytest.raises(TypeError, match="missing the argument 'scale'"):
        kernel(ones(2))


def test_a_wrapper_gets_only_what_the_caller_passed_and_the_arrays():
    def launch(x, out, block, warps=4, *, N):
        return block, warps, N

    @functools.wraps(launch)
    def tuned(*args, **kwargs):
        return launch(*args, block=128, warps=8, **kwargs)

    assert doubling(tuned)(ones(3)) == (128, 8, 3)


def test_outputs_are_returned_in_place_of_none():
    x, out = ones(3, 2), np.zeros((3, 2), "f4")
    assert double(x).tolist() == double(x=x, out=None).tolist() == [[2, 2]] * 3
    assert double(x, out) is out
    two = Signature(a=Spec("int8", 1, allocate=True), b=Spec("int8", 2, allocate=True))
    for function in (lambda b, a: None, lambda a, b, /: a.release(), lambda *, a, b: None):
        assert [tensor.shape for tensor in two(function)()] == [(1,), (2,)]
    assert two(lambda a, b: 0)() == 0
    assert Signature(x=Spec(writes=True))(lambda x: None)(x) is None


def test_methods_of_every_kind():
    class Layer(torch.nn.Module):
        @doubling
        def forward(self, x, out, *, N):
            return self, N

        @classmethod
        @doubling
        def of_the_class(cls, x, out, *, N):
            return cls, N

        @staticmethod
        @doubling
        def static(x, out, *, N):
            return N

    layer, x = Layer(), ones(3)
    assert layer(x) == layer.forward(x=x) == Layer.forward(layer, x) == (layer, 3)
    assert Layer.of_the_class(x) == layer.of_the_class(x) == (Layer, 3)
    assert Layer.static(x) == layer.static(x) == 3
    assert list(inspect.signature(layer.forward).parameters) == ["x", "out"]


def test_any_callable_can_be_decorated():
    class Launcher:
        def __call__(self, x, scale=1):
            return scale * x.size

    signature = Signature(x=Spec())
    partial = functools.partial(Launcher(), scale=2)
    forms = Launcher(), Launcher().__call__, partial, signature(partial)
    assert [signature(form)(ones(3)) for form in forms] == [3, 3, 6, 6]


def test_it_behaves_as_a_function():
    assert (double.__name__, double.__module__) == ("double", __name__)
    assert "double" in repr(double) and inspect.isfunction(double)
    assert inspect.getfullargspec(double).args == ["x", "out"]
    assert "N * x.numpy()" in inspect.getsource(double)
    assert typing.get_type_hints(double)["x"] is StridedView
    assert copy.deepcopy(double) is copy.copy(double) is weakref.ref(double)() is double
    assert pickle.loads(pickle.dumps(double)) is double
    assert double.__call__(ones(2)).tolist() == [2, 2]


def test_annotations_can_be_evaluated():
    def kernel(x: "StridedView"): ...

    found = inspect.signature(Signature(x=Spec())(kernel), eval_str=True)
    assert found.parameters["x"].annotation is StridedView


@pytest.mark.parametrize("rest", ["", ", **more"])
def test_it_can_be_sent_by_value(rest):
    kernel = doubling(eval(f"lambda x, out, scale=2, *, N{rest}: scale * N", {}))
    program = "import pickle, sys, torch; print(pickle.load(sys.stdin.buffer)(torch.ones(3)))"
    done = subprocess.run(
        [sys.executable, "-c", program], input=cloudpickle.dumps(kernel), capture_output=True
    )
    assert (done.stdout.strip(), done.stderr) == (b"6", b"")


def test_mock_takes_a_method_for_a_method():
    class Layer:
        @doubling
        def run(self, x, out=None): ...

    layer = Layer()
    with mock.patch.object(Layer, "run", autospec=True) as fake:
        layer.run(1)
        with pytest.raises(TypeError):
            layer.run()
    fake.assert_called_once_with(layer, 1)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "wrap", [lambda function: function, torch.no_grad()], ids=["plain", "wrapped"]
)
def test_compiled_code_calls_methods_and_modules_as_eager_code_does(wrap):
    filling = Signature(x=Spec(writes=True), y=Spec(optional=True))

    class Layer(torch.nn.Module):
        @filling
        @wrap
        def fill(self, x, y=None):
            x.numpy()[:] = 7

        @doubling
        @wrap
        def forward(self, x, out=None, *, N):
            out.numpy()[:] = N * x.numpy()

    def model(x, y):
        layer.fill(x, y)
        return layer(x) + y

    layer, x, y = Layer(), torch.zeros(2), ones(2)
    torch.compiler.reset()
    assert torch.compile(model, backend="eager")(x, y).tolist() == [15, 15]
    assert (x.tolist(), y.tolist()) == ([7, 7], [1, 1])
    assert torch.compile(layer, backend="eager")(y).tolist() == [2, 2]


@pytest.mark.parametrize("rest", ["", ", **more"])
def test_the_compiler_leaves_the_checks_alone_and_compiles_what_is_around_them(rest):
    body = eval(f"lambda x{rest}: x.ptr")
    kernel, graphs = Signature(x=Spec(writes=True))(body), []
    frozen = np.ones(2)
    frozen.flags.writeable = False
    arrays = [*(ones([2] * rank) for rank in range(10)), frozen]
    array_at = torch.compiler.disable(lambda i: arrays[i])

    def each():
        for i in range(len(arrays)):
            kernel(array_at(i))

    def around(x):
        y = x * 2
        kernel(y)
        return y + 1

    torch.compiler.reset()
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        pytest.raises(ValueError, match="read-only"),
    ):
        torch.compile(each, backend="eager")()
    torch.compile(around, backend=lambda graph, _: graphs.append(graph) or graph)(ones(2))
    assert len(graphs) == 2


@pytest.mark.parametrize(
    "other", ["*stream", "**stream", "declared=1", "__function=1", "_" * 9 + "=1"]
)
def test_a_parameter_may_have_any_name(other):
    assert Signature(x=Spec())(eval(f"lambda x, {other}: x.size"))(ones(3)) == 3


def test_a_view_may_outlive_the_call():
    kept = Signature(x=Spec())(lambda x: x)(torch.arange(3))
    assert kept.numpy().tolist() == [0, 1, 2]


def test_a_failing_body_leaks_nothing():
    made = []

    @doubling
    def fail(x, out):
        made.append(weakref.ref(out.exporting_obj))
        raise KeyError("from the body")

    x = ones(3)
    with pytest.raises(KeyError, match="from the body"):
        fail(x)
    gc.collect()
    assert (made[0](), sys.getrefcount(x)) == (None, ONLY_A_LOCAL)


def test_a_recursive_function_is_stopped_and_collected():
    def make():
        @Signature(x=Spec())
        def forever(x):
            return forever(x)

        with pytest.raises(RecursionError):
            forever(ones(1))
        return weakref.ref(forever)

    alive = make()
    gc.collect()
    assert alive() is None


def test_a_body_that_would_run_later_is_refused():
    async def coroutine(x): ...

    for function in (coroutine, lambda x: (yield)):
        with pytest.raises(ValueError, match="generator or coroutine"):
            Signature(x=Spec())(function)
