"""Facts about this installation."""

import os

import torch

from . import _release, _upcalls


def get_include() -> str:
    """The folder of the C and C++ headers, to put on the include path."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def build_info() -> dict[str, str]:
    """The torch release this build targets, the one that is running, and the routes in use."""
    return {
        "version": _release.VERSION,
        "torch_target": "{}.{}".format(*_release.TORCH_TARGET),
        "torch_version": str(torch.__version__),
        **_upcalls.ROUTES,
    }
