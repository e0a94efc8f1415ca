"""Refuses a torch that is too old, before the extension fails to load with a linker's message."""

from . import _names
from ._release import OLDEST_TORCH, TORCH_TARGET, VERSION


def check_torch() -> None:
    if _names.release_number() >= TORCH_TARGET:
        if reason := _names.complaint("the import"):
            raise ImportError(reason)
        return
    needed, oldest = (f"{major}.{minor}" for major, minor in (TORCH_TARGET, OLDEST_TORCH))
    remedy = "upgrade torch"
    if TORCH_TARGET != OLDEST_TORCH:
        remedy += (
            f", or install the default wheel, torchbridge-{VERSION} with no '+torch' label,"
            f" which runs on torch {oldest} and later"
        )
    raise ImportError(
        f"this torchbridge needs torch {needed} or later, and found {_names.release()}; {remedy}"
    )
