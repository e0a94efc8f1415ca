"""All that the extension takes from Python. csrc/base/upcalls.hpp lists the same names."""

import sys
from ctypes import c_void_p as VOID_POINTER

from numpy import bool_ as NUMPY_BOOL

from . import _native
from ._arrays import dtype_of_array, dtype_of_typestr, refuse_masked, says_read_only
from ._copies import copy_bytes, copy_tensor
from ._devices import current_index, empty, exchange_device, parse_device, start_device
from ._dispatch import kernel_of, reads_quietly, record_stream, retype, without_names
from ._driver import driver_function
from ._dtypes import (
    DTYPE_BY_SPELLING,
    DTYPE_BY_TYPESTR,
    DTYPES,
    numpy_dtype,
    parse_dtype,
    sample_tensor,
)
from ._refusals import explain_refusal, is_hollow
from ._signature.from_c import declare_from_c
from ._streams import lasting_stream, native_handle, wait_through_torch
from ._tracing import TRACERS, is_tracing

ROUTES = _native.start(sys.modules[__name__])
