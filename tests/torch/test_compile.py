"""Bare calls inside torch.compile: a graph break, no warning, and eager mode's result."""

import warnings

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
