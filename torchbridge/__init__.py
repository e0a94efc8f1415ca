"""The exact memory of a torch tensor, or of any other array, for code outside PyTorch."""

from . import _torch_floor  # noqa: F401

# isort: split
from . import _native, _release
from ._blob import from_blob
from ._info import build_info, get_include
from ._native import BoundArguments, to_torch, view
from ._signature import Signature, Spec
from ._view import StridedView

__all__ = [
    "BoundArguments",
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

_C_API = _native.C_API
