"""from_blob either raises or runs its deleter, whatever becomes of the call's result."""

import functools
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_quietly

from torchbridge import from_blob

memory = np.ones(4, np.float32)
ADDRESS = memory.ctypes.data


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("error", ["KeyboardInterrupt", "TimeoutError"])
def test_a_signal_as_the_call_returns(error):
    program = f"""
        import signal, numpy as np
        from torchbridge import from_blob
        memory = np.ones(4, np.float32)
        address, freed, kept = memory.ctypes.data, [], []
        free, armed, interrupted = freed.append, False, 0
        def handle(*_):
            global armed
            if armed:
                armed = False
                raise {error}
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        for _ in range(200_000):
            try:
                armed = True
                tensor = from_blob(address, 4, dtype="float32", deleter=free)
                armed = False
                kept.append(tensor)
            except {error}:
                interrupted += 1
            if interrupted == 200:
                break
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(interrupted > 0, len(freed))
    """
    assert run_quietly(program) == "True 0\n"


def drop_while_unwinding(freed):
    def fail():
        raise GeneratorExit

    with pytest.raises(GeneratorExit):
        (from_blob(ADDRESS, 4, dtype="float32", deleter=freed.append), fail())


@pytest.mark.parametrize("thread", ["main", "worker"])
def test_a_tensor_that_arrived_is_freed_by_a_later_exception(thread):
    freed = []
    if thread == "main":
        drop_while_unwinding(freed)
    else:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(drop_while_unwinding, freed).result()
    assert freed == [ADDRESS]


def one_then_an_error():
    yield ADDRESS
    raise TypeError


@pytest.mark.parametrize(
    "consume",
    [
        lambda make: sum(map(make, [ADDRESS]), None),
        lambda make: "".join(map(make, [ADDRESS])),
        lambda make: list(map(make, one_then_an_error())),
        lambda make: [*map(make, one_then_an_error())],
        lambda make: {*map(make, one_then_an_error())},
        lambda make: [].extend(map(make, one_then_an_error())),
    ],
)
def test_a_tensor_that_reached_a_caller_in_c_is_freed_when_that_fails(consume):
    freed = []
    with pytest.raises(TypeError):
        consume(functools.partial(from_blob, shape=4, dtype="float32", deleter=freed.append))
    assert freed == [ADDRESS]


def test_a_caller_in_c_that_fails_on_the_next_one():
    freed = []
    make = functools.partial(from_blob, shape=4, dtype="float32", deleter=freed.append)
    with pytest.raises(ValueError, match="null"):
        list(map(make, [ADDRESS, 0]))
    assert freed == [ADDRESS]
