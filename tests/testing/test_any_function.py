"""With no declaration, a function is held to torch's own conventions."""

import copy
import ctypes
import functools
import os
import sysconfig
import threading
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from operators import names
from support import ROOT
from torch import Tensor, nn, randn

from torchbridge import Signature, Spec
from torchbridge.testing import check


def memory(tensor, extra=0):
    """As a kernel sees it: floats from its address on, whatever its strides."""
    count = tensor.numel() + extra
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(tensor.data_ptr()))


def doubled(x, extra=0, allocate=torch.empty_like):
    x = x.contiguous()
    out = allocate(x)
    memory(out, extra)[:] = np.resize(2 * memory(x), x.numel() + extra)
    return out


def fails(message, function, *examples, **options):
    with pytest.raises(AssertionError, match=f"(?s)^{message}"):
        check(function, *examples or [randn(3, 5)], **options)


def function_of(forward, backward):
    def with_ctx(ctx, x):
        ctx.save_for_backward(x)
        return forward(x)

    methods = {"forward": with_ctx, "backward": lambda ctx, g: backward(g, *ctx.saved_tensors)}
    return type("Mine", (torch.autograd.Function,), methods)


def custom_op(forward, backward=None):
    def body(x: Tensor) -> Tensor:
        return forward(x)

    made = torch.library.custom_op(next(names), body, mutates_args=())
    made.register_fake(lambda x: x.new_empty(x.shape))
    if backward:
        made.register_autograd(lambda ctx, g: backward(g, None))
    return made


def handle_of(made):
    return getattr(torch.ops.small, repr(made).split("::")[1].rstrip(")>"))


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


KINDS = {
    "a Function": function_of,
    "its apply": lambda *both: function_of(*both).apply,
    "a custom_op": custom_op,
    "torch.ops": lambda *both: handle_of(custom_op(*both)),
    "an overload": lambda *both: handle_of(custom_op(*both)).default,
    "a module": lambda *both: Wrapper(function_of(*both).apply),
    "a method": lambda *both: Wrapper(function_of(*both).apply).forward,
    "a partial": lambda *both: functools.partial(function_of(*both).apply),
    "tensors=True": lambda *both: Signature(x=Spec())(
        lambda x: function_of(*both).apply(x), tensors=True
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_callable(kind):
    make, twice = KINDS[kind], lambda x: 2 * x
    right = make(doubled, lambda g, x: doubled(g))
    report = check(right, randn(3, 5), reference=twice, skip="compile")
    assert (
        " ".join(report.ran) == "layout bounds unwritten inputs overflow reference values gradient"
    )
    overrun = r"bounds: .* 1 element past the end of the tensor from empty_like\(\).* test_any_func"
    fails(overrun, make(lambda x: doubled(x, 1), lambda g, x: 2 * g))
    fails(overrun, make(doubled, lambda g, x: doubled(g, 1)))
    fails(
        r"unwritten: .* the gradient of .*\[2, 4\]",
        make(doubled, lambda g, x: doubled(g, -1)),
    )
    fails("gradient: .* wrong gradient", make(doubled, lambda g, x: 3 * g), reference=twice)


ALLOCATORS = {
    "empty": lambda x: torch.empty(x.shape),
    "new_empty": lambda x: x.new_empty(x.shape),
    "empty_strided": lambda x: torch.empty_strided(x.shape, x.stride()),
    "zeros": lambda x: torch.zeros(x.shape),
    "zeros_like": torch.zeros_like,
    "full": lambda x: torch.full(x.shape, 1.0),
    "clone": torch.clone,
    "mul": lambda x: x * 1,
    "sort": lambda x: x.sort().values,
}


@pytest.mark.parametrize("name", ALLOCATORS)
def test_each_allocation_has_guards(name):
    function = functools.partial(doubled, allocate=ALLOCATORS[name])
    assert "bounds" in check(function, randn(3, 5)).ran
    fails(rf"bounds: .* 500 elements past .* {name}\(\)", lambda x: function(x, 500))


def test_a_tensor_that_is_freed_on_the_way():
    fails("bounds: .* past the end", lambda x: [doubled(x, 1).sum() + x * k for k in range(3)])


def test_a_declared_functions_own_allocations():
    signature = Signature(x=Spec("float32"), out=Spec(like="x", allocate=True))
    for decorate in signature, signature.op(next(names)):
        function = decorate(
            lambda x, out: out.to_torch().copy_(doubled(x.to_torch(), 1)) is None or None
        )
        fails(r"bounds: .* empty_like\(\)", function)


def test_an_operator_that_allocates_in_cpp(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}")
    from torch.utils import cpp_extension

    source = str(ROOT / "tests/native/allocating_operator.cpp")
    cpp_extension.load(
        "allocating", [source], build_directory=str(tmp_path), is_python_module=False
    )
    operator, x = torch.ops.allocating.ones_like, randn(3, 5)
    assert "unwritten" in check(operator, (x, 0), skip="compile").ran
    fails(r"bounds: .* empty_like\(\) in allocating::ones_like", operator, (x, 1))
    fails(r"unwritten: .* the result\[2, 4\]", operator, (x, -1))


def test_what_it_allocates_is_as_torchs_own():
    def function(x):
        made = torch.empty_like(x.t())
        assert (made.storage_offset(), made._is_view(), made.stride()) == (0, False, (1, 5))
        assert made.untyped_storage().nbytes() == made.nbytes
        return torch.add(x.detach(), 1, out=torch.empty(0))

    assert (
        check(function, randn(3, 5), skip="layout overflow bounds").notes[0].startswith("the res")
    )


def test_a_function_that_resizes_its_own_tensor_runs_with_fewer_guards():
    report = check(lambda x: torch.empty(1).resize_(x.shape).copy_(x), randn(3, 5))
    assert "what it allocates has no guards" in str(report)
    assert "layout" in report.ran and "unwritten" not in report.ran


def test_an_error_from_unwritten_memory_is_no_refusal():
    fails("unwritten: .* IndexError", lambda x: x[torch.empty(2, dtype=torch.long)])


def test_a_layout_gives_the_same_result_or_an_exception():
    def careful(x):
        assert x.stride(1) == 1, "rows must be packed"
        return x * 2

    text = str(check(careful, randn(3, 5)))
    assert "it refuses x as every second element; in Fortran order" in text
    assert "AssertionError: rows must be packed" in text
    fails(r"layout: .* x as a slice.*contiguous\(\)", lambda x: torch.from_numpy(memory(x) * 2))


def test_a_function_that_takes_only_the_examples_layout():
    def by_columns(x):
        assert x.stride(0) == 1
        return x * 2

    assert "layout" in check(by_columns, randn(5, 3).t()).ran


def test_nothing_touches_the_whole_of_a_huge_stride():
    for function in copy.deepcopy, lambda x: x.slice_scatter(x[:1], 0, 0, 1):
        report = check(lambda x: function(x.detach()), randn(3, 5))  # noqa: B023
        assert "would touch all of that memory" in str(report)


def write_quietly(x, out):
    out.numpy()[...] = x.numpy()


def test_an_argument_changes_only_if_something_says_so():
    example = randn(3, 5), randn(3, 5)
    fails(r"inputs: .* writes out\[0, 0\].*writes=\['out'\]", write_quietly, example)
    for writes in [1], [-1], ["out"], "out", 1, (np.int64(1),):
        assert (
            "reference"
            in check(write_quietly, example, writes=writes, reference=lambda x, out: x).ran
        )

    def announced(x, out):
        write_quietly(x, out)
        torch.autograd.graph.increment_version(out)

    assert "inputs" in check(announced, example, reference=lambda x, out: out.copy_(x)).ran
    fails(r"reference: .* out\[0, 0\]", announced, example, reference=lambda x, out: 2 * x)
    assert "gradient" in check(torch.Tensor.mul_, example, reference=torch.mul).ran


def test_a_schema_says_so_and_an_operator_needs_no_gradient():
    library, name = torch.library.Library("small", "FRAGMENT"), next(names).split("::")[1]
    library.define(f"{name}(Tensor x, Tensor(a!) out) -> ()")
    library.impl(name, lambda x, out: write_quietly(x.detach(), out.detach()), "CPU")
    library.define(f"{name}_new(Tensor x) -> Tensor")
    library.impl(f"{name}_new", doubled, "CPU")
    example, operator = (randn(3, 5), randn(3, 5)), getattr(torch.ops.small, name)
    report = check(operator, example)
    assert "compile" in report.ran and report.not_run["gradient"] == "no result requires grad"
    assert "inputs" in check(lambda *args: operator(*args), example).ran
    operator = getattr(torch.ops.small, f"{name}_new")
    assert "autograd kernel" in check(operator, randn(3), skip="compile").not_run["gradient"]
    fails("compile: .* test_faketensor.*fake kernel", operator)


def test_opcheck_runs_for_any_operator():
    made = custom_op(doubled, lambda g, x: 2 * g)
    assert "compile" in check(made, randn(3, 5)).ran
    made.register_fake(lambda x: x.new_empty(1))
    fails("compile: .* test_faketensor", made)
    assert "compile" in check(torch.ops.aten.sin.default, randn(3)).ran
    assert "several overloads" in check(torch.ops.aten.sin, randn(3)).not_run["compile"]


def test_the_backward_pass_changes_nothing():
    fails("inputs: .* incoming gradient", function_of(doubled, lambda g, x: g.mul_(2)))

    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.exp())
            return x.exp()

        @staticmethod
        def backward(ctx, g):
            return ctx.saved_tensors[0].data.mul_(g)

    fails(r"inputs: .* saved tensor 0\[0, 0\] in its backward", Exp)


def test_where_there_is_no_gradient_the_report_says_so():
    assert check(doubled, randn(3)).not_run["gradient"] == "no result requires grad"
    assert (
        check(lambda x: (doubled(x), x), randn(3)).not_run["gradient"] == "no result requires grad"
    )
    assert "numpy()" in check(lambda x: x.numpy() * 2, randn(3)).not_run["gradient"]
    assert "no autograd formula" in check(custom_op(doubled), randn(3)).not_run["gradient"]
    fails("gradient: .* raises ZeroDivisionError", function_of(doubled, lambda g, x: 1 / 0))


def test_an_input_may_lack_a_gradient_only_if_it_has_no_slope():
    example = randn(30, 5), randn(30, 5)
    assert "gradient" in check(lambda x, y: x * (y > x), example).ran
    fails("gradient: .* no gradient for y", lambda x, y: x * y.detach(), example)
    report = check(F.nll_loss, (randn(3, 5), torch.tensor([0, 1, 4]), torch.rand(5)))
    assert "gradient" in report.ran and "it refuses a gradient for weight" in str(report)


def test_a_kernel_that_knows_only_float32_is_not_held_to_float64():
    report = check(function_of(doubled, lambda g, x: doubled(g)), randn(3, 5))
    assert "values were not checked" in report.not_run["gradient"]


def test_a_result_that_the_reference_leaves_out_gets_no_gradient():
    class Norm(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (2 * x, x.sum()))
        backward = staticmethod(lambda ctx, g, _: 2 * g)

    fails("gradient: .* mark it as not differentiable", Norm)
    assert "gradient" in check(Norm, randn(3, 5), reference=lambda x: (2 * x, None)).ran


@dataclass(frozen=True)
class Pair:
    first: object
    second: object


class Named(NamedTuple):
    first: object
    second: object


@pytest.mark.parametrize(
    "pack", [Pair, Named, lambda a, b: {"second": b, "first": a}, lambda *both: [*both]]
)
def test_results_and_arguments_in_any_container(pack):
    def function(given, read=torch.clone):
        x = given.first if hasattr(given, "first") else given["first" if "first" in given else 0]
        return pack(x.sum().item(), pack(read(x), "text"))

    example = (pack(randn(3, 5), 7),)
    assert {"layout", "reference"} <= set(check(function, example, reference=function).ran)
    packed = functools.partial(function, read=lambda x: torch.from_numpy(memory(x) * 1))
    fails(r"layout: .* the result\S+(first'?|0)\]?\[5\]", packed, example)


def test_a_reference_may_use_other_containers():
    report = check(lambda x: Pair(x * 2, [x * 3]), randn(3), reference=lambda x: (x * 2, x * 3))
    assert {"reference", "gradient"} <= set(report.ran)


def test_what_compares_nothing_is_not_claimed():
    report = check(lambda x: object(), randn(3, 5))
    assert report.ran == ("bounds", "inputs")
    assert report.not_run["layout"] == "it returns nothing that can be compared"


def test_one_tensor_that_is_passed_twice_stays_one():
    x, seen = randn(3), set()
    check(lambda a, b: seen.add(a is b) or write_quietly(a * 2, b), (x, x), writes="b")
    assert seen == {True}


def test_random_numbers_are_no_false_alarm():
    report = check(F.dropout, randn(30, 5))
    assert report.not_run["layout"] == "it draws random numbers" and "bounds" in report.ran
    report = check(lambda x: x.uniform_(generator=torch.Generator()), randn(30, 5))
    assert report.not_run["layout"] == "it draws random numbers"


def test_a_gradient_that_cancels_is_no_false_alarm():
    assert "gradient" in check(F.instance_norm, randn(2, 3, 9).bfloat16(), skip="layout").ran


def test_a_compiled_function_runs_eagerly_and_can_still_be_compiled():
    graphs = []
    backend = lambda graph, _: graphs.append(1) or graph  # noqa: E731
    function = torch.compile(lambda x: x * 2, backend=backend, fullgraph=True)
    assert "layout" in check(function, randn(3, 5)).ran and not graphs
    function(randn(2, 2))
    assert graphs


def test_an_output_that_the_example_leaves_empty():
    def copy_most(x, out, count):
        out.numpy()[:count] = x.numpy()[:count]

    def example(N):
        return randn(N), torch.empty(N)

    options = {"writes": ["out"], "reference": lambda x, out: x}
    assert "unwritten" in check(lambda x, out: copy_most(x, out, None), example, **options).ran
    fails(r"unwritten: .* out\[64\]", lambda x, out: copy_most(x, out, 64), example, **options)
    fails("unwritten: .* reads out before", lambda x, out: out.add_(x), example)


def test_an_optimizers_step():
    def step(weights, rate=0.1):
        with torch.no_grad():
            torch._foreach_add_(weights, [one.grad * one.scale for one in weights], alpha=-rate)

    weight = nn.Parameter(randn(3, 5))
    weight.grad, weight.scale = randn(3, 5), 2
    assert "reference" in check(step, ([weight],), reference=step).ran
    fails("reference: ", step, ([weight],), reference=lambda weights: step(weights, 1))


def test_tensors_inside_any_object():
    cache = SimpleNamespace(layers=[SimpleNamespace(keys=torch.zeros(3))], lock=threading.Lock())
    assert check(lambda x, cache: cache.layers[0].keys.copy_(x) * 2, (randn(3), cache))
    assert not cache.layers[0].keys.any() and not cache.layers[0].keys.requires_grad
    fails(
        r"inputs: .* cache.layers\[0\].keys",
        lambda x, cache: write_quietly(x, cache.layers[0].keys),
        (randn(3), cache),
    )


def test_a_result_that_is_missing():
    for function, reference in [
        (lambda x: (x, None), lambda x: (x, x)),
        (lambda x: {"a": x}, lambda x: {"a": x, "b": x}),
    ]:
        with pytest.raises(ValueError, match="the reference returned 2 results"):
            check(function, randn(3), reference=reference)


def test_results_that_are_all_nan_show_nothing():
    function = lambda x: x.log().sum()  # noqa: E731
    assert {"reference", "gradient"} <= check(
        function, -torch.ones(3), reference=function
    ).not_run.keys()


def test_under_autocast():
    function = torch.autocast("cpu")(lambda a, b: a @ b)
    report = check(
        function, (randn(8, 16), randn(16, 8)), reference=lambda a, b: a.double() @ b.double()
    )
    assert "gradient" in report.ran


class Scale(nn.Module):
    def __init__(self, size, is_wrong=False):
        super().__init__()
        self.weight, self.is_wrong = nn.Parameter(randn(size)), is_wrong
        self.register_buffer("seen", torch.zeros(()))
        self.calls, self.library = [], ctypes

    def forward(self, x):
        self.seen += 1
        self.calls.append(len(self.calls))
        slope = 2 * self.weight - self.weight.detach() if self.is_wrong else self.weight
        return x * slope


def test_a_modules_parameters_are_inputs():
    right, wrong = Scale(5), Scale(5, is_wrong=True)
    fails(r"gradient: .* self.weight\[0\]", wrong)
    references = lambda m: (lambda x: x * m.weight, lambda x, weight: x * weight, Scale(5))  # noqa: E731
    for reference in references(right):
        assert "gradient" in check(right, randn(3, 5), reference=reference).ran
    for reference in references(wrong):
        fails("gradient: .* compared with the reference's", wrong, reference=reference)
    fails(
        r"gradient: .*module.weight",
        lambda module, x: module(x),
        lambda T, D: (Scale(D, True), randn(T, D)),
    )
    for module in right, wrong:
        assert (module.seen, module.calls, module.weight.grad) == (0, [], None)
        assert isinstance(module.weight, nn.Parameter)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(3), nn.GELU()),
        lambda: nn.LSTM(5, 2),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(5, 2)),
        lambda: nn.TransformerEncoderLayer(5, 1, 4, dropout=0),
    ],
)
def test_torchs_modules(make):
    module = make()
    before = copy.deepcopy(module.state_dict())
    assert "gradient" in check(module, randn(2, 3, 5), skip="layout overflow").ran
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
