import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from capsules import consume, deleter_call
from support import run_python, run_quietly

from torchbridge import from_blob, to_torch, view


@pytest.mark.parametrize("max_version", [None, (1, 3)])
@pytest.mark.parametrize(
    "source", [view, lambda t: view(t.numpy()), lambda t: view(to_torch(view(t)))]
)
def test_a_native_thread_runs_the_deleter(source, max_version, probe):
    memory, freed = np.ones(4), []
    t = from_blob(memory.ctypes.data, 4, dtype=torch.float64, deleter=freed.append)
    header = consume(source(t).__dlpack__(max_version=max_version))
    del t
    assert not freed
    probe.on_thread(*deleter_call(header))
    assert freed == [memory.ctypes.data]


def test_exit_with_everything_alive_and_deleters_racing_it(probe):
    program = f"""
        import numpy as np, pathlib, torch, torchbridge as tb
        from capsules import consume, deleter_call
        from toolchain import import_library
        probe = import_library(pathlib.Path({str(Path(probe.__file__))!r}))
        def export():
            return deleter_call(consume(tb.view(torch.ones(4)).__dlpack__()))
        a = np.ones(4)
        v = tb.view(torch.ones(4))
        alive = [v, v.numpy(), v.__dlpack__(), memoryview(v), v.to_torch(), tb.to_torch(a),
                 torch.from_dlpack(v), tb.from_blob(a.ctypes.data, 4, dtype="float64", deleter=abs)]
        alive.append(alive)
        probe.after_exit(*export())
        for delay in range(1, 600_000, 2000):
            probe.on_thread(*export(), delay)
            probe.on_thread(*probe.acquire(np.ones(4), 0)[1], delay)
        print("leaving")
    """
    assert run_quietly(program) == "leaving\n"


@pytest.mark.parametrize(
    "work", ["signature.bind(tensor, Slow())", "tb.view(np.ones(2).view(Dying))"]
)
def test_exit_while_a_daemon_thread_is_inside(work):
    program = f"""
        import sys, threading, types, numpy as np, torch, torchbridge as tb
        inside, tensor = threading.Event(), torch.ones(2)
        signature = tb.Signature(a=tb.Spec(), b=tb.Spec())
        # A wait for a held lock, since on Windows time.sleep() fails during finalization.
        held = threading.Lock()
        held.acquire()
        def linger(self, wait=held.acquire):
            inside.set()
            wait(timeout=0.7)
        Slow = type("Slow", (), dict(__dlpack__=linger, __dlpack_device__=linger))
        Dying = type("Dying", (np.ndarray,), dict(__del__=linger))
        # Keeps the interpreter in its finalization until the thread has woken.
        Stall = type("Stall", (), dict(__del__=lambda self, wait=held.acquire: wait(timeout=1.5)))
        sys.modules["stall"] = types.ModuleType("stall")
        sys.modules["stall"].stall = Stall()
        threading.Thread(target=lambda: {work}, daemon=True).start()
        inside.wait()
        print("leaving")
    """
    assert run_quietly(program) == "leaving\n"


@pytest.mark.parametrize("work", ["tb.view(t)", "tb.view(z, readonly=True)", "output.bind(t)"])
def test_exit_while_daemon_threads_are_inside_torch(work):
    """Some of torch's functions let go of the GIL, and take it back in a destructor."""
    program = f"""
        import sys, threading, types, torch, torchbridge as tb
        t, z, started = torch.ones(2), torch.ones(2).cfloat(), threading.Barrier(5)
        output = tb.Signature(x=tb.Spec(), out=tb.Spec(like="x", allocate=True))
        def spin():
            started.wait()
            while True:
                {work}
        held = threading.Lock()
        held.acquire()
        Stall = type("Stall", (), dict(__del__=lambda self, wait=held.acquire: wait(timeout=0.2)))
        sys.modules["stall"] = types.ModuleType("stall")
        sys.modules["stall"].stall = Stall()
        for _ in range(4):
            threading.Thread(target=spin, daemon=True).start()
        started.wait()
        held.acquire(timeout=0.1)
        print("leaving")
    """
    assert run_quietly(program) == "leaving\n"


@pytest.mark.skipif(sys.platform != "linux", reason="calls std::terminate by its Linux name")
def test_a_real_failure_at_exit_still_aborts():
    program = (
        "import atexit, ctypes; atexit.register(ctypes.CDLL('libstdc++.so.6')._ZSt9terminatev);"
        "import torchbridge"
    )
    assert run_python("-c", program, check=False).returncode == -signal.SIGABRT
