"""The buffer protocol by hand, in ctypes: any request, and any format."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_ssize_t, c_void_p


class Buffer(ctypes.Structure):
    _fields_ = [
        *[("buf", c_void_p), ("obj", c_void_p), ("len", c_ssize_t), ("itemsize", c_ssize_t)],
        *[("readonly", c_int), ("ndim", c_int), ("format", c_char_p)],
        *[(name, POINTER(c_ssize_t)) for name in ("shape", "strides", "suboffsets", "internal")],
    ]


def request(exporter, flags):
    buffer = Buffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(exporter), ctypes.byref(buffer), flags)
    axes = [tuple(p[: buffer.ndim]) if p else None for p in (buffer.shape, buffer.strides)]
    found = buffer.buf, buffer.len, buffer.format, *axes
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(buffer))
    return found


_from_buffer = ctypes.PYFUNCTYPE(ctypes.py_object, POINTER(Buffer))(
    ("PyMemoryView_FromBuffer", ctypes.pythonapi)
)


def memoryview_as(vector, spelling):
    """A memoryview of `vector` with the format `spelling`. The caller keeps both alive."""
    return _from_buffer(
        Buffer(vector.ctypes.data, None, vector.nbytes, vector.itemsize, 0, 1, spelling)
    )
