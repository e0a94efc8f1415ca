"""The exact memory of a torch tensor, or of any other array, for code outside PyTorch."""

import sys as _sys

from . import _floor, _release

_floor.check_torch()

from . import _native

_native.start()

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

_sys.modules[StridedView.__module__] = _sys.modules[__name__]  # See _torchbridge.py.
_C_API = _native.C_API
