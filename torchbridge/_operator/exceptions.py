"""Carries an exception from a boxed kernel to the Python code that called the operator.

A kernel can fail only by a C++ exception, and the stable ABI has none that holds a Python one. So
torch raises RuntimeError in the caller's frame. A trace function waits there for that one event,
and raises the real exception, which CPython then lets take its place.
"""

import functools
import inspect
import sys
import weakref
from types import FrameType
from typing import Any


def _ignore(*_: object) -> None:
    pass


def _replace(waiting: list[Any], frame: FrameType, event: str, details: Any) -> Any:
    # The exception's traceback will hold this frame, so nothing here may hold the exception.
    is_torchs = event == "exception" and details[0] is RuntimeError
    if is_torchs and type(waiting[0]).__name__ in str(details[1]):
        raise waiting.pop()
    return _ignore


def _restore(frame: FrameType, of_frame: Any, of_thread: Any) -> None:
    frame.f_trace = of_frame
    sys.settrace(of_thread)


def carry(exception: BaseException, to_python: bool) -> str:
    """Called by the kernel itself. Returns the message for its C++ exception."""
    text = f"{type(exception).__name__}: {exception}".partition("\0")[0]
    message = text.encode(errors="replace").decode()
    if to_python and (caller := getattr(inspect.currentframe(), "f_back", None)):
        hook = functools.partial(_replace, [exception])
        # CPython lets go of it after that event, and if it raised, has first stopped all tracing.
        weakref.finalize(hook, _restore, caller, caller.f_trace, sys.gettrace()).atexit = False
        caller.f_trace = hook
        sys.settrace(_ignore)
    return message
