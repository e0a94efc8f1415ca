// __cuda_array_interface__ and __array_interface__ to an Array.
#include "base/arguments.hpp"
#include "base/upcalls.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"

namespace bridge {
namespace {

const Name kCudaInterface("__cuda_array_interface__"), kHostInterface("__array_interface__"),
    kData("data"), kDescr("descr"), kMask("mask"), kOffset("offset"), kTypestr("typestr"),
    kVersion("version"), kKeys("keys");

class Fields {
 public:
  explicit Fields(Ref mapping) : dict_(mapping) {
    if (PyDict_Check(mapping.get())) return;
    if (!optional_attribute(mapping.get(), kKeys)) {
      fail(PyExc_ValueError, "it must be a dict, got %U", type_name(mapping.get()).get());
    }
    dict_ = own(PyDict_New());
    check(PyDict_Update(dict_.get(), mapping.get()));
  }

  // None where it is missing.
  Ref optional(const Name& key) const {
    const Ref value = dict_item(dict_.get(), key);
    return value ? value : none();
  }
  Ref operator[](const Name& key) const {
    Ref value = dict_item(dict_.get(), key);
    if (!value) fail(PyExc_ValueError, "it lacks the key '%s'", key.text());
    return value;
  }

 private:
  Ref dict_;
};

void read_axes_and_dtype(const Fields& fields, Array& out) {
  if (!fields.optional(kMask).is_none()) {
    fail(PyExc_ValueError, "it has a mask, which a view cannot carry; pass the data alone");
  }
  const Ref typestr = fields[kTypestr];
  if (!PyUnicode_Check(typestr.get())) {
    fail(PyExc_ValueError, "typestr must be a string, got %.200R", typestr.get());
  }
  const Ref known = dict_item(upcalls.DTYPE_BY_TYPESTR.get(), typestr.get());
  out.set_dtype(
      dtype_at(known ? known : upcalls.dtype_of_typestr(typestr, fields.optional(kDescr))));
  const Ref strides = fields.optional(kStrides);
  parse_layout(fields[kShape].get(), strides.get(), out.layout.axes);
  if (!strides.is_none()) out.layout.axes.divide_strides(out.layout.itemsize);
}

bool is_pair_like(const Ref& data) { return PyTuple_Check(data.get()) || PyList_Check(data.get()); }

void read_pointer(const Ref& data, bool may_be_none, Array& out) {
  const Ref pair = is_pair_like(data) ? own(PySequence_Tuple(data.get())) : Ref();
  if (!pair || Py_SIZE(pair.get()) != 2) {
    fail(PyExc_ValueError, "data must be a pointer and a read-only flag, got %.200R", data.get());
  }
  PyObject* pointer = PyTuple_GetItem(pair.get(), 0);
  out.layout.data =
      may_be_none && pointer == Py_None ? 0 : parse_pointer(pointer, "the data pointer");
  out.readonly = parse_flag(PyTuple_GetItem(pair.get(), 1), "the read-only flag");
}

void read_in_buffer(PyObject* object, const Fields& fields, Array& out) {
  const Ref data = fields.optional(kData), skip = fields.optional(kOffset);
  Array whole;
  describe_bytes(data.is_none() ? object : data.get(), whole);
  const int64_t offset = skip.is_none() ? 0 : parse_int64(skip.get(), "offset");
  const int64_t size = whole.layout.size();
  if (offset < 0 || offset > size)
    fail(PyExc_ValueError, "its offset lies outside its data buffer");
  read_axes_and_dtype(fields, out);
  out.layout.data = whole.layout.data + offset;
  const Extent extent = out.layout.check_foreign();
  if (extent.low < -offset || extent.high > size - offset) {
    reject("the array interface's shape, strides and offset reach outside its data buffer");
  }
  out.readonly = whole.readonly;
  out.anchor.hold(pack(object, whole.anchor.holder().get()));
}

// Returns the producer's stream.
Stream read_cuda(const Fields& fields, Array& out) {
  const int64_t version = parse_int64(fields[kVersion].get(), "version");
  if (version != 2 && version != 3) {
    fail(PyExc_ValueError, "it has version %lld, and only 2 and 3 are known",
         static_cast<long long>(version));
  }
  // Version 2 names no stream, so its work is taken to be on the legacy default stream.
  Stream producer = cuda::kLegacyDefault;
  if (version == 3) {
    const Ref stream = fields.optional(kStream);
    producer = stream.is_none() ? kNoStream : parse_cuda_handle(stream.get());
  }
  read_pointer(fields[kData], true, out);
  read_axes_and_dtype(fields, out);
  return producer;
}

// A wrong value in an interface is the array's fault, and not the caller's.
template <class Read>
bool read_interface(PyObject* object, const Name& name, Read read) {
  const Ref mapping = optional_attribute(object, name);
  if (!mapping) return false;
  try {
    read(mapping);
    return true;
  } catch (const PythonError&) {
    if (!PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_TypeError) &&
        !PyErr_ExceptionMatches(PyExc_SyntaxError) && !PyErr_ExceptionMatches(PyExc_LookupError)) {
      throw;
    }
  }
  const Ref reason = take_exception();
  fail(PyExc_BufferError, "cannot read %U.%s: %S", type_name(object).get(), name.text(),
       reason.get());
}

}  // namespace

bool describe_cuda_interface(PyObject* object, StreamRequest& stream, Array& out) {
  Stream producer = kNoStream;
  const auto read = [&](const Ref& mapping) { producer = read_cuda(Fields(mapping), out); };
  if (!read_interface(object, kCudaInterface, read)) return false;
  Layout& layout = out.layout;
  if (layout.check_foreign().empty()) {
    layout.device = current_device(dl::kCuda);
  } else {
    const cuda::Place place = cuda::locate(layout.data);
    layout.device = place.device;
    layout.data = place.data;
  }
  out.anchor.hold(pack(object));
  if (is_host(layout.device)) {
    // The host may read pinned memory at once, so only a wait on the host makes it ready.
    if (stream.wants_ordering() && producer != kNoStream) {
      cuda::HostWait(layout.device.id, producer).synchronize();
    }
    layout.device.id = 0;
  } else {
    out.streams.producer = producer;
    out.streams.owners = Ref::share(object);
  }
  return true;
}

bool describe_host_interface(PyObject* object, Array& out) {
  return read_interface(object, kHostInterface, [&](const Ref& mapping) {
    const Fields fields(mapping);
    const Ref data = fields.optional(kData);
    if (!is_pair_like(data)) return read_in_buffer(object, fields, out);
    read_pointer(data, false, out);
    read_axes_and_dtype(fields, out);
    out.layout.check_foreign();
    // The dict may be all that keeps the memory, as for a NumPy scalar.
    out.anchor.hold(pack(object, mapping.get()));
  });
}

Stream stream_in_interface(PyObject* object) {
  Stream stream = kNoStream;
  const int status = status_of([&] {
    const Ref mapping = optional_attribute(object, kCudaInterface);
    const Ref named = mapping ? Fields(mapping).optional(kStream) : none();
    if (!named.is_none()) stream = parse_cuda_handle(named.get());
  });
  // The interface may refuse a dtype that DLPack carries.
  if (status) clear_ordinary_error();
  return stream;
}

}  // namespace bridge
