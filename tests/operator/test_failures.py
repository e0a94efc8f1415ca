"""An exception, Ctrl-C and a debugger, by every way of calling an operator."""

import contextlib
import os
import sys

import pytest
import torch
from modes import PassingDispatchMode
from operators import names, one_to_one
from support import run_python, run_quietly
from torch import ones

from torchbridge import Signature, Spec


class Mine(Exception):
    pass


@one_to_one.op("small::failing")
def failing(x, kind: str, out=None):
    raise {"mine": Mine, "key": KeyError, "interrupt": KeyboardInterrupt, "runtime": RuntimeError}[
        kind
    ]("why")


@pytest.mark.parametrize("mode", [contextlib.nullcontext, PassingDispatchMode])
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


def test_a_failing_call_runs_once_and_leaves_the_trace_function_alone():
    runs, events = [], []

    def body(x, out):
        runs.append(sys.gettrace())
        raise Mine

    operator = one_to_one.op(name := next(names))(body)

    def tracer(frame, event, _):
        events.append((frame.f_code.co_name, event))
        return tracer

    def later():
        pass

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        for call in operator, getattr(torch.ops.small, name.partition("::")[2]):
            with pytest.raises(Mine):
                call(ones(1))
        later()
    finally:
        sys.settrace(before)
    assert (runs, ("later", "call") in events) == ([tracer] * 2, True)


def test_a_failing_call_at_a_debuggers_prompt(tmp_path):
    (tmp_path / "program.py").write_text(
        """
import io, pdb, sys, torch
from operators import double
def later():
    return "stopped"
commands = "p torch.ops.small.double(torch.ones(1).double())\\nbreak later\\nc\\np 6 * 7\\nc\\n"
pdb.Pdb(stdin=io.StringIO(commands), stdout=sys.stdout, nosigint=True, readrc=False).set_trace()
later()
"""
    )
    shown = run_python(tmp_path / "program.py").stdout
    assert "*** ValueError: x: expected dtype float32" in shown
    assert shown.index('-> return "stopped"') < shown.index("(Pdb) 42\n")


@pytest.mark.skipif(os.name == "nt", reason="needs setitimer")
@pytest.mark.parametrize(
    "call",
    [
        "double(x)",
        "native_double(x)",
        "native_double(sparse)",
        "misused(torch.ones(2).flip(0), 19)",
    ],
)
def test_ctrl_c_in_a_loop_of_failing_calls(call, native):
    found = run_quietly(f"""
        import pathlib, re, signal, time, operators, toolchain, torch
        toolchain.import_library(pathlib.Path({native.__file__!r}))
        x, sparse = torch.ones(1).double(), torch.ones(1).to_sparse()
        def fail(times):
            for _ in range(times):
                try:
                    torch.ops.small.{call}
                except (ValueError, BufferError) as error:
                    assert re.search("expected dtype|sparse|mine", str(error))
        fail(2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        interrupts = 0
        for i in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-3 + i * 7e-6)
                fail(100_000)
            except KeyboardInterrupt:
                interrupts += 1
        print(interrupts)
    """)
    assert found.split() == ["200"]


def test_an_output_that_is_too_large_fails_quietly(capfd):
    operator = Signature(x=Spec(), n=int, out=Spec("int8", "n", allocate=True)).op(next(names))(
        lambda x, n, out: None
    )
    for _ in range(2):
        with pytest.raises(RuntimeError, match="allocate"):
            operator(ones(1), 2**60)
    assert capfd.readouterr().err == ""
