"""DLPack by hand, in ctypes: producers with any header, and a reader of exports."""

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Legacy(ctypes.Structure):
    name = b"dltensor"
    _fields_ = [("tensor", Tensor), ("context", c_void_p), ("deleter", Deleter)]


class Versioned(ctypes.Structure):
    name = b"dltensor_versioned"
    _fields_ = [
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    ]


def _python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = _python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
name_of = _python_api("PyCapsule_GetName", c_char_p, py_object)
pointer_in = _python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_set_name = _python_api("PyCapsule_SetName", c_int, py_object, c_char_p)
_decref = _python_api("Py_DecRef", None, py_object)
_USED = {kind: b"used_" + kind.name for kind in (Legacy, Versioned)}


def header_of(capsule):
    kind = Versioned if name_of(capsule) == Versioned.name else Legacy
    header = kind.from_address(pointer_in(capsule, kind.name))
    header.capsule = capsule
    return header


def consume(capsule):
    """The header, whose deleter the caller must now run."""
    header = header_of(capsule)
    _set_name(capsule, _USED[type(header)])
    return header


def axes_of(tensor):
    return tuple(tensor.shape[: tensor.ndim]), tuple(tensor.strides[: tensor.ndim])


def int64s(values):
    return None if values is None else (c_int64 * len(values))(*values)


# A header must outlive its consumer, which a test may drop later than it drops the producer.
_in_use = {}


@Deleter
def _count_deletion(address):
    producer, _ = _in_use.pop(address)
    producer.deleted += 1


class Producer:
    """Exports any header, valid or not. By default, float32 values 0, 1, 2, ... on the CPU."""

    def __init__(self, shape=(4,), strides=None, *, legacy=False, major=1, flags=0, **fields):
        self.memory = (ctypes.c_float * 256)(*range(256))
        self.address = ctypes.addressof(self.memory)
        self.axes = int64s(shape), int64s(strides)
        defaults = {"data": self.address, "device_type": 1, "code": 2, "bits": 32, "lanes": 1}
        defaults |= {"ndim": len(shape or ()), "shape": self.axes[0], "strides": self.axes[1]}
        self.tensor = Tensor(**defaults | fields)
        self.version = None if legacy else (major, 3)
        self.flags, self.deleted, self.requests = flags, 0, []

    def header(self):
        if self.version:
            header = Versioned(*self.version, None, _count_deletion, self.flags, self.tensor)
        else:
            header = Legacy(self.tensor, None, _count_deletion)
        _in_use[ctypes.addressof(header)] = self, header
        return header

    def capsule(self):
        header = self.header()
        return new_capsule(ctypes.addressof(header), header.name, None)

    def __dlpack__(self, **request):
        self.requests.append(request)
        return self.capsule()

    def __dlpack_device__(self):
        return self.tensor.device_type, self.tensor.device_id


class Lender:
    """Owns float32 `values` itself, and exports headers that do not, as ONNX Runtime does."""

    def __init__(self, values, **header):
        self.values = values
        self.producer = Producer(values.shape, data=values.ctypes.data, **header)

    def header(self):
        return self.producer.header()

    def __dlpack__(self, **request):
        return self.producer.__dlpack__(**request)

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()


SetError = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
ExportOwned = ctypes.PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))
CurrentStream = ctypes.PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))


class Table(ctypes.Structure):
    name = b"dlpack_exchange_api"
    _fields_ = [
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous", c_void_p),
        # Called without the GIL, as a kernel would.
        (
            "allocate",
            ctypes.CFUNCTYPE(c_int, POINTER(Tensor), POINTER(c_void_p), c_void_p, SetError),
        ),
        ("export_owned", ExportOwned),
        ("import_owned", ctypes.PYFUNCTYPE(c_int, c_void_p, POINTER(py_object))),
        ("export_borrowed", ctypes.PYFUNCTYPE(c_int, py_object, POINTER(Tensor))),
        ("current_stream", CurrentStream),
    ]

    def own(self, array):
        out = c_void_p()
        self.export_owned(array, out)
        return Versioned.from_address(out.value)

    def adopt(self, header):
        out = py_object()
        self.import_owned(ctypes.addressof(header), out)
        adopted = out.value
        _decref(adopted)
        return adopted

    def borrow(self, array):
        out = Tensor()
        self.export_borrowed(array, out)
        return out

    def stream(self, device_type, device_id):
        out = c_void_p(7)
        self.current_stream(device_type, device_id, out)
        return out.value


def with_table(*majors, base=Producer):
    """A producer type whose tables, newest first, have these major versions."""

    def export(producer, out):
        out[0] = ctypes.addressof(producer.header())
        return 0

    tables = [Table(major, 0, export_owned=ExportOwned(export)) for major in majors]
    for table, older in zip(tables, [*tables[1:], tables[-1]], strict=True):
        table.previous = ctypes.addressof(older)
        table.current_stream = CurrentStream(lambda *_: 0)
    capsule = new_capsule(ctypes.addressof(tables[0]), Table.name, None)
    return type("Tabled", (base,), {"__dlpack_c_exchange_api__": capsule, "tables": tables})


def table_of(array):
    return Table.from_address(pointer_in(type(array).__dlpack_c_exchange_api__, Table.name))


def delete(header):
    header.deleter(ctypes.addressof(header))


def deleter_call(header):
    """The deleter's address and its argument, for a native thread."""
    return ctypes.cast(header.deleter, c_void_p).value, ctypes.addressof(header)
