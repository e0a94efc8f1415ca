"""Finds the user's own line, for a warning and for an operator's owner."""

import inspect
import warnings
from types import FrameType


def user_frame() -> tuple[FrameType | None, int]:
    """The nearest frame outside this package, and its level as seen from the caller."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=user_frame()[1])
