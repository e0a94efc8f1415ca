"""To the compiler and to the rest of the process, an operator is what a custom_op is."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from operators import double, names, new_double, square, triple_
from support import run_python
from torch import ones

import torchbridge
from torchbridge import Signature, Spec


class Graphs(list):
    """A backend that notes each graph's calls."""

    def __call__(self, graph, inputs):
        self.append([str(node.target) for node in graph.graph.nodes if node.op == "call_function"])
        return graph


def test_nothing_global_changes(monkeypatch):
    def forbidden(*_):
        raise AssertionError("an operator touched the process's state")

    before = torch.compiler.config.cache_key_tag, torch.compiler.config.save_config()
    monkeypatch.setattr(torch.compiler, "reset", forbidden)
    monkeypatch.setattr(sys, "settrace", forbidden)
    name = next(names)
    for _ in range(2):
        operator = new_double(True, name)
        for f in operator, getattr(torch.ops.small, name.partition("::")[2]):
            f(ones(2, device="meta", requires_grad=True))
            torch.compile(lambda x: f(x), backend="aot_eager")(ones(2, requires_grad=True))  # noqa: B023
            with pytest.raises(ValueError, match="dtype"):
                f(ones(2).double())
    assert (torch.compiler.config.cache_key_tag, torch.compiler.config.save_config()) == before


def test_a_traced_name_is_registered_again_while_other_threads_run_compiled_code():
    graphs, stop, results = Graphs(), threading.Event(), set()
    unrelated = torch.compile(lambda x: x + 1, backend=graphs)
    unrelated(ones(1))

    def work():
        while not stop.is_set():
            results.add(unrelated(ones(1)).item())

    operator = new_double(name=(name := next(names)))
    torch.compile(lambda x: operator(x), backend="eager")(ones(1))
    threads = [threading.Thread(target=work) for _ in range(2)]
    [thread.start() for thread in threads]
    for _ in range(5):
        new_double(True, name)(ones(1, device="meta"))
    stop.set()
    [thread.join() for thread in threads]
    assert (results, len(graphs)) == ({2}, 1)


def test_a_backend_sees_the_operator_in_a_training_graph(native):
    graphs, x = Graphs(), torch.arange(3.0, requires_grad=True)
    compiled = torch.compile(
        lambda x: native.native_square(square(x)), fullgraph=True, backend=graphs
    )
    assert torch.autograd.grad(compiled(x).sum(), x)[0].tolist() == [0, 4, 32]
    (calls,) = graphs
    assert [one for one in calls if "stamp" not in one] == [
        "small.square.default",
        "small.native_square.default",
    ]


def test_each_operator_in_a_graph_has_its_own_stamp():
    stamps = []

    def backend(graph, inputs):
        stamps.extend(one.args[1] for one in graph.graph.nodes if "stamp" in str(one.target))
        return graph

    torch.compile(lambda x: square(double(square(x))), fullgraph=True, backend=backend)(ones(1))
    assert stamps[0] == stamps[2] != stamps[1]


def test_an_exported_graph_has_only_the_operators():
    class Model(torch.nn.Module):
        def forward(self, x):
            triple_(y := square(x))
            return double(y)

    for strict in False, True:
        graph = torch.export.export(Model(), (ones(2),), strict=strict).graph
        calls = [str(node.target) for node in graph.nodes if node.op == "call_function"]
        assert calls == [f"small.{name}.default" for name in ("square", "triple_", "double")]


@pytest.mark.parametrize("forward_is_compiled", [False, True])
def test_compiled_autograd_makes_one_graph_with_the_operator(forward_is_compiled):
    @Signature(x=Spec(), out=Spec(like="x", allocate=True), aside=Spec(like="x", allocate=True)).op(
        next(names)
    )
    def scaled(x, factor: float, out=None, aside=None):
        out.numpy()[:], aside.numpy()[:] = factor * x.numpy() ** 2, x.numpy()

    scaled.backward(lambda grad_out, aside, factor: double(grad_out * aside * factor))
    graphs, x = Graphs(), torch.arange(3.0, requires_grad=True)
    forward = torch.compile(scaled, backend="aot_eager") if forward_is_compiled else scaled
    with torch._dynamo.compiled_autograd._enable(torch.compile(fullgraph=True, backend=graphs)):
        forward(x, 5.0)[0].sum().backward()
    assert (x.grad.tolist(), len(graphs)) == ([0, 10, 20], 1)
    assert "small.double.default" in graphs[0]


@pytest.mark.parametrize("is_operator", [False, True])
def test_over_a_function_that_is_itself_compiled(is_operator):
    signature = Signature(x=Spec("float32"), out=Spec(like="x", allocate=True, fill=0))
    decorate = signature.op(next(names), tensors=True) if is_operator else signature(tensors=True)

    @decorate
    @torch.compile(backend="eager")
    def add(x, out=None):
        out.add_(x)

    compiled = torch.compile(
        lambda x, out: add(x, out) + 0, fullgraph=is_operator, backend="aot_eager"
    )
    assert add(ones(1), torch.full((1,), 7.0)) == compiled(ones(1), torch.full((1,), 7.0)) == 1
    with pytest.raises((ValueError, RuntimeError), match="expected dtype float32"):
        compiled(ones(1).double(), ones(1).double())


def test_symbolic_trace_of_two_outputs():
    signature = Signature(
        x=Spec(), a=Spec(like="x", allocate=True, fill=2), b=Spec(like="x", allocate=True, fill=5)
    )
    both = signature.op(next(names))(lambda x, a, b: None)

    def model(x, given):
        a, b = both(x)
        c, d = both(x, b=given)
        return a + b + c * d + given

    assert torch.fx.symbolic_trace(model)(ones(1), ones(1)) == 22


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_size_from_data_is_a_plain_graph_break(requires_grad):
    @Signature(x=Spec(shape="N"), out=Spec(like="x", shape="kept<=N", allocate=True)).op(
        next(names)
    )
    def positive(x, out=None):
        found = np.compress(x.numpy() > 0, x.numpy())
        out.numpy()[: len(found)] = found
        return len(found)

    positive.backward(lambda grad_out, x: torch.zeros_like(x).masked_scatter(x > 0, grad_out))

    def model(x):
        return positive(x - 1) * 2

    graphs, frames = Graphs(), []
    with torch._dynamo.convert_frame.register_bytecode_hook(lambda old, new: frames.append(old)):
        x = torch.arange(4.0, requires_grad=requires_grad)
        assert torch.compile(model, backend=graphs)(x).tolist() == [2, 4]
    package = Path(torchbridge.__file__).parent
    ours = [
        one.co_name
        for one in frames
        if package in Path(one.co_filename).parents or "torchbridge:" in one.co_filename
    ]
    # That one keeps Dynamo out of the function, and is compiled once for all operators.
    assert ([name for name in ours if "run_uncompiled" not in name], len(graphs)) == ([], 2)


def test_a_trace_does_no_more_work_among_many_operators():
    def calls_to_trace():
        torch.compiler.reset()
        count, package = 0, str(Path(torchbridge.__file__).parent)

        def note(frame, event, _):
            nonlocal count
            count += frame.f_code.co_filename.startswith(package)

        x = ones(2, requires_grad=True)
        sys.setprofile(note)
        try:
            square(x.to("meta"))
            torch.compile(lambda x: square(x), backend="aot_eager")(x)
        finally:
            sys.setprofile(None)
        return count

    calls_to_trace()
    before = calls_to_trace()
    [new_double(True) for _ in range(50)]
    assert 0 < calls_to_trace() == before


def test_saved_compiled_code_that_writes_runs_in_a_new_process(tmp_path):
    program = f"""
import sys, torch, torch._inductor.config
from torchbridge import Signature, Spec

torch._inductor.config.cpp.vec_isa_ok = False
torch._dynamo.config.enable_aot_compile = True
path = {str(tmp_path / "saved")!r}

@Signature(x=Spec(writes=True), y=Spec(like="x")).op("saved::add")
def add(x, y):
    x.numpy()[:] += y.numpy()

def model(x, y):
    add(x, y)
    return x * 2

arguments = torch.ones(2), torch.full((2,), 100.0)
if sys.argv[1] == "save":
    torch.compile(model, fullgraph=True).aot_compile((arguments, {{}})).save_compiled_function(path)
else:
    with open(path, "rb") as file:
        print(torch.compiler.load_compiled_function(file, f_globals=globals())(*arguments).tolist())
"""
    (script := tmp_path / "program.py").write_text(program)
    run_python(script, "save")
    assert run_python(script, "load").stdout.strip() == "[202.0, 202.0]"
