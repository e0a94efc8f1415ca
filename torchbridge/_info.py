"""Facts about this installation."""

import os

from . import _names, _native, _release


def get_include() -> str:
    """The folder of the C and C++ headers, to put on the include path."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def build_info() -> dict[str, str]:
    """The torch release this build targets, the one that is running, and the routes in use."""
    return {
        "version": _release.VERSION,
        "torch_target": "{}.{}".format(*_release.TORCH_TARGET),
        "torch_version": _names.release(),
        **_native.routes(),
    }
