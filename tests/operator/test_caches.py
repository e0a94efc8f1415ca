"""Torch's compile caches hit where nothing has changed, and never serve older code."""

import functools
import json
import os
import textwrap
import types

import pytest
import torch
from operators import doubling, names, new_double
from support import run_python
from torch import ones

from torchbridge import Signature, Spec
from torchbridge._operator.definition import definitions
from torchbridge._operator.stamps import stamp_of

PROGRAM = """
    import json, sys, torch, torch._inductor.config
    from torch._dynamo.utils import counters
    from torchbridge import Signature, Spec

    torch._inductor.config.cpp.vec_isa_ok = False  # Finding out takes seconds.
    size, factor, dtype, unrelated = json.loads(sys.argv[1])
    for i in range(unrelated):
        Signature(x=Spec(writes=True)).op(f"unrelated::op{i}")(lambda x: None)

    @Signature(x=Spec(shape="N"), out=Spec(like="x", shape=size, allocate=True)).op("cached::fill")
    def fill(x, out=None):
        out.numpy().fill(1)

    @Signature(x=Spec(), out=Spec(dtype, (), allocate=True)).op("cached::total")
    def total(x, out=None):
        out.numpy().fill(x.numpy().sum())

    def helper(grad):
        return total(grad).float() * factor

    @fill.backward
    def _(grad_out, x):
        return helper(grad_out).expand(x.shape)

    x = torch.zeros(6, requires_grad=True)
    loss = torch.compile(lambda x: (fill(x.sin()) + 1).sum(), dynamic=True, fullgraph=True)(x)
    gradient = torch.autograd.grad(loss, x)[0][0].item()
    aot, inductor = counters["aot_autograd"], counters["inductor"]
    hits = aot["autograd_cache_hit"] > 0 and inductor["fxgraph_cache_miss"] == 0
    print(json.dumps([loss.item(), gradient, hits, torch.compiler.config.cache_key_tag]))
"""


def test_a_training_step_in_later_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", os.fspath(tmp_path))
    for why, arguments, expected in [
        ("the first", ["N//2", 2, "float32", 0], [6, 6, False]),
        ("unrelated operators", ["N//2", 2, "float32", 3], [6, 6, True]),
        ("the backward function's helper", ["N//2", 5, "float32", 0], [6, 15, False]),
        ("the declared size", ["N//3", 5, "float32", 0], [4, 10, False]),
        ("an operator that the backward calls", ["N//3", 5, "int32", 0], [4, 10, False]),
    ]:
        done = run_python("-c", textwrap.dedent(PROGRAM), json.dumps(arguments))
        assert json.loads(done.stdout) == [*expected, ""], why


def filling(name, size):
    signature = Signature(x=Spec(), out=Spec(like="x", shape=size, allocate=True))
    return signature.op(name)(lambda x, out: out.numpy().fill(1))


def test_a_new_declaration_is_compiled_anew_and_nothing_else_is():
    operator, other, graphs = filling(name := next(names), 2), new_double(), []

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    changing = torch.compile(lambda x: operator(x).mean() * len(operator(x)), backend=counting)
    unrelated = torch.compile(lambda x: other(x) + 1, backend=counting)
    assert (changing(ones(1)), unrelated(ones(1)), len(graphs)) == (2, 3, 2)
    filling(name, 3), new_double()
    assert (changing(ones(1)), unrelated(ones(1)), len(graphs)) == (3, 3, 3)


@pytest.mark.parametrize("a_constant", [[1], ones(1)], ids=["hashed", "not hashed"])
def test_so_is_one_that_only_a_backward_function_calls(a_constant):
    operator, inner, x = new_double(), filling(name := next(names), 2), ones((), requires_grad=True)
    operator.backward(lambda grad_out: len(a_constant) * grad_out * len(inner(grad_out)))
    compiled = torch.compile(lambda x: operator(x), backend="aot_eager")
    assert torch.autograd.grad(compiled(x), x)[0] == 2
    filling(name, 3)
    assert torch.autograd.grad(compiled(x), x)[0] == 3


def stamp_with(source, **scope):
    """Of an operator whose backward function is the `f` in that source."""
    scope |= {"__name__": "user", "functools": functools, "torch": torch}
    exec(source, scope)
    new_double(name="stamped::double").backward(scope["f"])
    return stamp_of(definitions["stamped::double"], True)


def module_with(source):
    module = types.ModuleType("user_helpers")
    exec(source, vars(module))
    return module


# What is defined, and then what the backward function returns.
EDITS = {
    "its own constant": ("", "grad_out * {}"),
    "a global": ("K = {}", "grad_out * K"),
    "a helper's default": ("def g(x, k={}): return x * k", "g(grad_out)"),
    "a closure": ("g = (lambda k: lambda x: x * k)({})", "g(grad_out)"),
    "an inner function": ("K = {}", "(lambda: K)() * grad_out"),
    "a tuple": ("T = (1, ({},))", "grad_out * T[1][0]"),
    "math": ("import math", "grad_out * math.sqrt({})"),
    "a set": ("", "grad_out * ('2' in {{'a', 'b', '{}'}})"),
    "recursion": ("def g(n): return g(n - 1) if n else {}", "grad_out * g(2)"),
    "a module's getattr": ("m = module_with('__getattr__ = lambda name: {}')", "m.k"),
    "a dtype": ("D = [0, 0, torch.half, torch.double][{}]", "grad_out.to(D)"),
    "a module's function": ("m = module_with('g = lambda: {}')", "grad_out * m.g()"),
    "an operator's function": ("g = filling('stamped::inner', {})", "g(grad_out)"),
    "torch.ops": ("filling('stamped::inner', {})", "torch.ops.stamped.inner(grad_out)"),
    "a handle": (
        "filling('stamped::inner', {})\ng = torch.ops.stamped.inner.default",
        "g(grad_out)",
    ),
}


@pytest.mark.parametrize(("defined", "result"), EDITS.values(), ids=EDITS)
def test_a_stamp_changes_with_what_the_backward_function_reaches(defined, result):
    source = f"{defined}\ndef f(grad_out): return {result}"
    first, same, edited = (
        stamp_with("\n" * i + source.format(k), module_with=module_with, filling=filling)
        for i, k in enumerate([2, 2, 3])
    )
    assert first == same != edited


# The same for what is not on the short list.
OTHERS = {
    "a dict": ("D = dict(k=[{}])", "grad_out * D['k'][0]"),
    "a tensor": ("K = torch.ones({})", "grad_out * K"),
    "a late import": ("def g():\n import helpers\n return helpers.K", "grad_out * g()"),
    "the environment": ("import os", "grad_out * int(os.getenv('K'))"),
    "a file": ("", "grad_out * int(open('k').read())"),
    "the world's size": ("", "grad_out / torch.distributed.get_world_size()"),
    "a flag of torch's": ("", "grad_out * torch.are_deterministic_algorithms_enabled()"),
    "a partial": ("g = functools.partial(torch.mul, other={})", "g(grad_out)"),
    "a cache": ("@functools.cache\ndef k(): return {}", "grad_out * k()"),
    "a wrapped helper": ("@torch.no_grad()\ndef g(x): return x * {}", "g(grad_out)"),
    "a method": ("class C:\n def g(self): return {}\nc = C()", "grad_out * c.g()"),
    "a static method": ("class C: g = staticmethod(lambda: {})", "grad_out * C.g()"),
    "a property": ("class C: g = property(lambda _: {})\nc = C()", "grad_out * c.g"),
    "an attribute": ("class C: pass\nc = C()\nc.k = {}", "grad_out * c.k"),
    "a dict with attributes": ("class D(dict): __getattr__ = dict.get\nd = D(k={})", "d.k"),
    "a wrapping object": ("class C: pass\nc = functools.update_wrapper(C(), abs)\nc.k = {}", "c.k"),
    "a static call": ("class C: __call__ = staticmethod(lambda: {})\nc = C()", "c()"),
    "what pickle omits": ("class C: __getstate__ = lambda _: None\nc = C()\nc.k = {}", "c.k"),
    "a transform": ("g = torch.vmap(torch.sin, in_dims={})", "g(grad_out)"),
    "an enum": ("import enum\nclass E(enum.Enum): K = {}", "grad_out * E.K.value"),
    "a module that is handed on": ("m = module_with('K = {}')\ng = lambda n: n.K", "g(m)"),
}


@pytest.mark.parametrize(("defined", "result"), OTHERS.values(), ids=OTHERS)
def test_any_other_gradient_is_never_taken_from_the_cache(defined, result):
    source = f"{defined}\ndef f(grad_out): return {result}".format(2)
    assert stamp_with(source, module_with=module_with) != stamp_with(
        source, module_with=module_with
    )


# What is defined, what the backward function multiplies by, and a statement that changes that.
CHANGES = {
    "a global": ("K = 2", "K", "K = 3"),
    "a float": ("K = 2.0", "K", "K = 3.0"),
    "a helper's global": ("K = 2\ndef g(): return K", "g()", "K = 3"),
    "a helper": ("def g(): return 2", "g()", "def g(): return 3"),
    "a default": ("def g(k=2): return k", "g()", "g.__defaults__ = (3,)"),
    "a closure": ("g = (lambda k: lambda: k)(2)", "g()", "g.__closure__[0].cell_contents = 3"),
    "a module's constant": ("m = module_with('K = 2')", "m.K", "m.K = 3"),
    "an attribute": ("class C: pass\nc = C()\nc.k = 2", "c.k", "c.k = 3"),
    "a slot": ("class C: __slots__ = 'k',\nc = C()\nc.k = 2", "c.k", "c.k = 3"),
    "a decorated helper's": ("K = 2\n@torch.no_grad()\ndef g(): return K", "g()", "K = 3"),
    "a partial's": ("K = 2\ng = functools.partial(lambda: K)", "g()", "K = 3"),
    "a method's": ("K = 2\nclass C: g = lambda _: K\nc = C()", "c.g()", "K = 3"),
    "an item": ("D = dict(k=2)", "D['k']", "D['k'] = 3"),
}


@pytest.mark.parametrize(("defined", "factor", "change"), CHANGES.values(), ids=CHANGES)
def test_a_constant_that_changes_after_compiling(defined, factor, change):
    scope = {"__name__": "user", "module_with": module_with, "functools": functools, "torch": torch}
    exec(f"{defined}\ndef f(grad_out): return grad_out * {factor}", scope)
    (operator := new_double()).backward(scope["f"])
    compiled = torch.compile(lambda x: operator(x), fullgraph=True, backend="aot_eager")
    x = ones((), requires_grad=True)
    assert torch.autograd.grad(compiled(x), x)[0] == 2
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(x)
    exec(change, scope)
    assert torch.autograd.grad(compiled(x), x)[0] == 3


def test_nor_is_one_from_torch_library():
    Signature(x=Spec(), out=Spec(like="x", allocate=True)).op(name := next(names))(doubling)
    torch.library.register_autograd(name, lambda ctx, grad: grad)
    assert stamp_of(definitions[name], True) != stamp_of(definitions[name], True)
    assert stamp_of(definitions[name], False) == stamp_of(definitions[name], False)
