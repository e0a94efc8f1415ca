"""The exact memory of a torch tensor, or of any other array, for code outside PyTorch."""

import sys as _sys

from . import _torch_floor  # noqa: F401

# isort: split
from . import _native, _release
from ._info import build_info, get_include
from ._native import BoundArguments, from_blob, to_torch, view
from ._signature.signature import Signature
from ._signature.spec import AxisLike, DTypeLike, ShapeLike, Spec
from ._view import StridedView

__all__ = [
    "AxisLike",
    "BoundArguments",
    "DTypeLike",
    "ShapeLike",
    "Signature",
    "Spec",
    "StridedView",
    "build_info",
    "from_blob",
    "get_include",
    "to_torch",
    "view",
]
__version__ = _release.VERSION

_sys.modules[StridedView.__module__] = _sys.modules[__name__]  # See csrc/core/view_object.cpp.
_C_API = _native.C_API
