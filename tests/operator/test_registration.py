"""Names, devices, tags and what the function returns."""

import itertools
import math
import re
import sys
import threading

import numpy as np
import pytest
import torch
from operators import RELEASE, double, doubling, lasting_library, names, new_double, one_to_one
from support import run_python, run_quietly
from torch import ones

from torchbridge import Signature, Spec

two_outputs = Signature(x=Spec(), a=Spec(like="x", allocate=True), b=Spec(like="x", allocate=True))


def is_defined(name):
    return hasattr(torch.ops.small, name.partition("::")[2])


@pytest.mark.parametrize("order", [1, -1])
def test_two_operators_cannot_share_a_name(order):
    name = next(names)
    first, second = [name, f"{name}_into"][::order]
    operator = new_double(name=first)
    with pytest.raises(ValueError, match=f"would both define {name}_into; choose another name"):
        new_double(name=second)
    assert operator(ones(1), out=ones(1)) == operator(ones(1)) == 2


def test_a_refusal_by_torch_leaves_nothing():
    name, library = next(names), lasting_library("small")
    library.define(f"{name.partition('::')[2]}_into_some() -> ()")
    with pytest.raises(RuntimeError, match="multiple times") as kept:
        two_outputs.op(name)(lambda x, a, b: None)
    assert (is_defined(name), is_defined(f"{name}_into"), bool(kept.tb)) == (False, False, True)
    assert new_double(name=name)(ones(1)) == 2


def test_a_refusal_leaves_the_exception_that_is_being_handled():
    name = next(names)
    lasting_library("small").define(f"{name.partition('::')[2]}_into() -> ()")
    try:
        raise KeyError
    except KeyError as handled:
        with pytest.raises(RuntimeError, match="multiple times"):
            new_double(name=name)
        assert handled.__traceback__ is not None


def test_an_interrupt_anywhere_leaves_it_whole_or_absent(capfd):
    new_double()
    seen, kept = set(), []
    for step in itertools.count(0, 4):
        name, lines = next(names), set()

        def trace(frame, event, _):
            if not frame.f_code.co_filename.endswith(
                ("definition.py", "registration.py", "library.py")
            ):
                return None
            lines.add((frame.f_code, frame.f_lineno))  # noqa: B023
            if len(lines) > step:  # noqa: B023
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            new_double(name=name)
            break
        except KeyboardInterrupt as error:
            kept.append(error)  # As a notebook does.
        finally:
            sys.settrace(None)
        seen.add(is_whole := is_defined(name))
        assert is_defined(f"{name}_into") == is_whole
        if is_whole:
            assert getattr(torch.ops.small, name.partition("::")[2])(ones(1)) == 2
            assert new_double(name=name)(ones(1), out=ones(1)) == 2
        else:
            assert two_outputs.op(name)(lambda x, a, b: b.numpy().fill(3))(ones(1))[1] == 3
    assert (seen, capfd.readouterr().err) == ({False, True}, "")


def test_threads_may_register_one_name_at_once():
    shared, barrier, results = [next(names) for _ in range(20)], threading.Barrier(4), []

    def work():
        for name in shared:
            barrier.wait(60)
            results.append(new_double(name=name)(ones(1)).item())

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results == [2] * 80


def on(device, name, size):
    signature = Signature(x=Spec(device=device), out=Spec(like="x", shape=size, allocate=True))
    return signature.op(name)(lambda x, out: None)


def test_each_device_has_its_own_kernel_and_declaration():
    name = next(names)
    on(None, name, 1), on("cpu", name, 2), on("cuda", name, 3)
    operator = on("cpu", name, 4)
    with torch._subclasses.FakeTensorMode():
        assert [len(operator(torch.empty(1, device=d))) for d in ("cpu", "cuda", "meta")] == [
            4,
            3,
            1,
        ]
    assert len(operator(ones(1))) == len(operator(ones(1))) == 4
    if torch.cuda.is_available():
        assert len(operator(torch.empty(1, device="cuda"))) == 3
    assert len(on(None, name, 5)(ones(1))) == 5
    with pytest.raises(ValueError, match="x: expected device cuda"):
        on("cuda", next(names), 1)(ones(1))


def sized(name, size, device=None):
    signature = Signature(x=Spec(device=device), out=Spec(like="x", shape=size, allocate=True))
    return signature.op(name)(lambda x, out: out.numpy().fill(size))


def test_a_redefinition_replaces_the_body_and_the_declaration_and_drops_the_gradient():
    first, x = sized(name := next(names), 1, "cpu"), ones((), requires_grad=True)
    first.backward(lambda grad_out: grad_out.sum())
    compiled = torch.compile(lambda x: first(x), backend="aot_eager")
    sized(name, 3, "cuda")  # Only another device.
    for f in first, compiled:
        assert torch.autograd.grad(f(x).sum(), x) == (1,)
    second = sized(name, 2, "cpu")
    assert getattr(torch.ops.small, name.partition("::")[2])(x).tolist() == [2, 2]
    assert second(x.to("meta")).shape == (2,)
    for f in first, second, compiled:
        assert f(x).tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="has no gradient"):
            f(x).sum().backward()
    second.backward(lambda grad_out: 5 * grad_out.sum())
    for f in first, second, compiled:
        assert torch.autograd.grad(f(x).sum(), x) == (10,)


def test_a_redefinition_may_change_the_schema_where_torch_allows():
    def scaled(x, factor: float, out=None):
        out.numpy()[:] = x.numpy() * factor

    def define(function):
        return one_to_one.op("small::changing")(function)

    first, x = define(doubling), ones(1)
    handle, compiled = (
        torch.ops.small.changing.default,
        torch.compile(lambda x: first(x), backend="eager"),
    )
    assert first(x) == handle(x) == compiled(x) == 2
    if RELEASE < (2, 14):
        with pytest.raises(ValueError, match="already an operator with the schema.*restart Python"):
            define(scaled)
        assert first(x) == 2
        return
    second = define(scaled)
    assert second(x, 3) == torch.ops.small.changing(x, 3) == second(x, 3, ones(1)) == 3
    assert torch.compile(second, fullgraph=True, backend="aot_eager")(x, 4.0) == 4
    for stale in first, compiled:
        with pytest.raises(RuntimeError, match="registered again with another schema"):
            stale(x)
    with pytest.raises(RuntimeError):
        handle(x)


@pytest.mark.skipif(RELEASE < (2, 14), reason="a schema cannot change")
@pytest.mark.xfail(reason="torch's own", strict=True, raises=AssertionError)
def test_a_call_by_torch_ops_outlives_its_schema():
    """Torch reads the new schema as the call returns. That may crash, so it has its own process."""
    run_quietly("""
        import threading, torch
        from operators import one_to_one
        from torchbridge import Signature, Spec
        inside, changed = threading.Event(), threading.Event()
        one_to_one.op("racing::f")(lambda x, out: (inside.set(), changed.wait(), None)[-1])
        thread = threading.Thread(target=torch.ops.racing.f, args=[torch.ones(1)])
        thread.start()
        inside.wait()
        Signature(x=Spec(writes=True)).op("racing::f")(lambda x: None)
        changed.set()
    """)


def test_torch_can_go_through_all_operators_after_a_redefinition():
    """Inductor does so as it is imported, and export for its decompositions."""
    new_double(name=(name := next(names)))
    assert new_double(name=name)(ones(1)) == 2
    assert torch.ops.aten.linear.default in {**torch.export.default_decompositions()}


def test_each_device_must_have_the_same_schema():
    def another(x, eps: float, out): ...

    sized(name := next(names), 1, "cpu")
    with pytest.raises(ValueError, match="give each device the same"):
        Signature(x=Spec(device="cuda"), out=Spec(like="x", allocate=True)).op(name)(another)


OWNED = """
import torch
from torchbridge import Signature, Spec

@Signature(x=Spec(), out=Spec(like="x", allocate=True)).op("owned::by_python")
def fill(x, out=None):
    out.numpy().fill(len(__name__))
"""


def test_a_name_has_one_owner(tmp_path):
    (tmp_path / "another.py").write_text(OWNED)
    (tmp_path / "script.py").write_text(
        OWNED
        + """
if __name__ == "__main__":
    import importlib, script
    importlib.reload(script)
    try:
        import another
    except ValueError as error:
        print(error)
    print(fill(torch.ones(1)).item())
"""
    )
    refusal, result = run_python(tmp_path / "script.py").stdout.splitlines()
    assert re.search("already an operator of .*script.py, so .*another.py cannot register", refusal)
    assert float(result) == len("script")
    cells = {"__name__": "notebook"}
    for _ in range(2):
        exec(OWNED, cells)
    assert cells["fill"](ones(1)) == len("notebook")


def test_tags():
    def tags_of(tags, name=None):
        name = name or next(names)
        one_to_one.op(name, tags=tags)(doubling)
        bare = name.partition("::")[2]
        first, second = (getattr(torch.ops.small, bare + s).default.tags for s in ("", "_into"))
        assert first == second
        return {tag.name for tag in first} - {"pt2_compliant_tag"}

    unsafe = torch.Tag.cudagraph_unsafe
    for tags in unsafe, [unsafe], "cudagraph_unsafe", iter({unsafe}):
        assert tags_of(tags) == {"cudagraph_unsafe", "needs_exact_strides"}
    name = next(names)
    assert tags_of("flexible_layout", name) == {"flexible_layout"}
    if RELEASE >= (2, 14):
        assert tags_of(unsafe, name) == {"cudagraph_unsafe", "needs_exact_strides"}
        assert tags_of((), name) == {"needs_exact_strides"}
    else:
        assert tags_of((), name) == {"flexible_layout"}
        with pytest.raises(ValueError, match="other tags"):
            tags_of(unsafe, name)
    with pytest.raises(ValueError, match="'random' is not a tag"):
        tags_of("random")


@pytest.mark.parametrize("result", [lambda x: ones(1), lambda x: 0, lambda x: x.exporting_obj])
def test_a_function_that_returns_something_else_is_refused(result):
    operator = one_to_one.op(next(names))(lambda x, out: result(x))
    for out in None, None, ones(1):
        with pytest.raises(ValueError, match="must write the outputs .* and return None"):
            operator(ones(1), out)


def test_a_function_may_return_its_own_outputs():
    operator = two_outputs.op(next(names))(
        lambda x, a, b: (a.exporting_obj, b.exporting_obj.fill_(3))
    )
    assert operator(ones(1))[1] == operator(ones(1))[1] == 3


def test_a_tensor_with_no_spec_is_refused():
    def function(x, out, others: list[torch.Tensor]):
        out.numpy()[:] = sum(others)

    with pytest.raises(ValueError, match=r"declare it in the signature, as others=\[Spec"):
        one_to_one.op(next(names))(function)


def test_a_meta_input_cannot_fill_a_real_output():
    with pytest.raises(ValueError, match="out: it is on cpu, but x is on the meta device"):
        double(ones(1, device="meta"), out=ones(1))


def test_a_default_that_no_schema_can_spell():
    def clamp(x, limit: float = math.inf, out=None):
        np.minimum(x.numpy(), limit, out=out.numpy())

    operator = one_to_one.op(next(names))(clamp)
    for run in operator, operator, torch.compile(operator, fullgraph=True, backend="aot_eager"):
        assert (run(ones(1)), run(ones(1), 0.5)) == (1, 0.5)


@pytest.mark.parametrize(("k", "flag"), [(2.0, True), (2, "no"), (None, True)])
def test_a_declared_scalar_is_refused_as_by_the_decorator(k, flag):
    signature = Signature(x=Spec(writes=True), k=int, flag=bool)
    messages = set()
    for decorator in signature, signature.op(next(names)):
        with pytest.raises(ValueError) as caught:
            decorator(lambda x, k, flag: None)(ones(1), k, flag)
        messages.add(str(caught.value))
    assert len(messages) == 1


ANNOTATED = """
from __future__ import annotations
from typing import Optional
import functools, torch

def plain(x, out, n: Optional[int] = None):
    out.numpy()[:] = n or 1

class Launcher:
    def __call__(self, x, out, n: Optional[int] = None):
        plain(x, out, n)

FORMS = torch.no_grad()(plain), functools.partial(plain), Launcher(), Launcher().__call__
"""


def test_postponed_annotations_are_found_under_any_wrapper():
    exec(ANNOTATED, scope := {})
    for function in scope["FORMS"]:
        assert one_to_one.op(next(names))(function)(ones(1), n=3) == 3


def test_a_redefinition_drops_a_gradient_from_torch_library_too():
    new_double(name=(name := next(names)))
    torch.library.register_autograd(name, lambda ctx, grad: 2 * grad)
    operator, x = new_double(name=name), ones(1, requires_grad=True)
    with pytest.raises(RuntimeError, match="has no gradient"):
        operator(x).backward()
    operator.backward(lambda grad_out: 5 * grad_out)
    assert torch.autograd.grad(operator(x), x)[0] == 5


def test_torch_func_passes_a_call_whose_gradient_was_dropped():
    new_double(name=(name := next(names)))
    torch.library.register_autograd(name, lambda ctx, grad: 2 * grad)
    operator = new_double(name=name)
    assert torch.func.grad(lambda x: (x.sum(), operator(x)), has_aux=True)(ones(1)) == (1, 2)
