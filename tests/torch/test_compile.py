"""Bare calls inside torch.compile: a graph break, no warning, and eager mode's result."""

import warnings

import numpy as np
import pytest
import torch

from torchbridge import Signature, Spec, from_blob, to_torch, view

signature = Signature(x=Spec("float32", "N", writes=True))


@signature
def add_one(x):
    x.numpy()[:] += 1


def write(y):
    with view(y) as v:
        v.numpy()[0] = 9
        v.mark_modified()


USES = {
    "shape": lambda y: view(y).shape,
    "readonly": lambda y: view(y, readonly=True).strides,
    "write": write,
    "round trip": lambda y: view(y).to_torch().tolist(),
    "copy": lambda y: to_torch(view(y).view(shape=(3, 1)), copy=True).tolist(),
    "from_blob": lambda y: from_blob(view(y).ptr, 3, dtype="float32", owner=y).tolist(),
    "bind": lambda y: signature.bind(y).dims,
    "decorated": add_one,
}


@pytest.mark.parametrize("use", USES)
def test_a_clean_graph_break(use, capfd):
    def function(x):
        y = x * 2
        found = USES[use](y)
        return y + 1, found

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in (torch.ones(3), torch.arange(3.0)):
            (result, found), (expected, expected_found) = compiled(x), function(x)
            assert (result.tolist(), found) == (expected.tolist(), expected_found)
    assert len(graphs) >= 2
    assert [str(w.message) for w in caught if issubclass(w.category, UserWarning)] == []
    assert capfd.readouterr().err == ""


def test_the_pointer_is_the_real_tensors():
    def function(x):
        y = x * 2
        return y, view(y).ptr

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager")
    results = [compiled(torch.ones(3)) for _ in range(3)]
    assert [ptr for _, ptr in results] == [y.data_ptr() for y, _ in results]


# Compiled code takes a NumPy array for memory of its own, so it may reorder a write to the array
# and a read of the tensor. Each of these keeps the two apart.
def in_a_with_block(y):
    with view(y) as v:
        array = v.numpy()
        y.add_(1)
        array[0] = 0


def before_mark_modified(y):
    y.add_(1)
    v = view(y)
    v.numpy()[0] = 0
    v.mark_modified()


@torch.compiler.disable
def left_uncompiled(y):
    array = np.asarray(view(y))
    y.add_(1)
    array[0] = np.asarray(view(y, readonly=True))[1] * 2


def as_a_tensor(y):
    alias = to_torch(y)
    y.add_(1)
    alias[0] = 0


def as_a_memoryview(y):
    memory = memoryview(view(y))
    y.add_(1)
    memory[0] = 0


def from_a_copy(y):
    total = float(np.array(view(y, readonly=True)).sum())
    y.add_(total)


@Signature(x=Spec(), out=Spec(writes=True))
def kernel(x, out):
    source, target = x.numpy(), out.numpy()
    target[0] = 7
    target[1] = np.abs(source[0])


def in_a_decorated_function(y):
    kernel(view(y, readonly=True), y)


@torch.library.custom_op("torchbridge_tests::double_the_first", mutates_args=["y"])
def as_an_operator(y: torch.Tensor) -> None:
    view(y).numpy()[0] = np.asarray(view(y, readonly=True))[0] * 2


@pytest.mark.parametrize(
    "form",
    [
        in_a_with_block,
        before_mark_modified,
        left_uncompiled,
        as_a_tensor,
        as_a_memoryview,
        from_a_copy,
        in_a_decorated_function,
        as_an_operator,
    ],
    ids=lambda form: getattr(form, "__name__", "as_an_operator"),
)
def test_a_safe_form_of_numpy_gives_eagers_result(form):
    def function(x):
        y = x * 2
        form(y)
        return y + 1

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager")
    for x in (torch.ones(3), torch.arange(1.0, 4.0)):
        assert compiled(x).tolist() == function(x).tolist() != (x * 2 + 1).tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, torch.no_grad()], ids=["plain", "wrapped"])
def test_dynamo_stays_out_of_a_decorated_function(wrap):
    seen, graphs = [], []

    @Signature(x=Spec(contiguous=True, copy=True), out=Spec(like="x", allocate=True, fill=1))
    @wrap
    def body(x, out):
        seen.append(torch.compiler.is_compiling())
        out.numpy()[:] += np.sin(x.numpy())

    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: body(x), backend=lambda graph, _: graphs.append(graph) or graph
    )
    for x in torch.zeros(4)[::2], np.zeros(4)[::-1], torch.zeros(2, requires_grad=True):
        assert set(compiled(x).tolist()) == {1}
    assert (seen, graphs) == ([False] * 3, [])
