// The buffer protocol, in and out.
#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include "core/view_object.hpp"
#include "protocols/exports.hpp"
#include "protocols/sources.hpp"

namespace bridge {
namespace {

static_assert(sizeof(Py_ssize_t) == sizeof(int64_t));

// What an exported buffer owns, so that it outlives the view's release().
struct Exported {
  Ref holder;
  std::vector<Py_ssize_t> shape_then_strides;
};

bool requests(int flags, int mask) { return (flags & mask) == mask; }

void check_contiguity(const Layout& layout, int flags) {
  const bool c = layout.is_c_contiguous(), f = layout.is_f_contiguous();
  const char* wanted = nullptr;
  if (!c && (requests(flags, PyBUF_C_CONTIGUOUS) || !requests(flags, PyBUF_STRIDES))) {
    wanted = "C-contiguous";
  } else if (!f && requests(flags, PyBUF_F_CONTIGUOUS)) {
    wanted = "Fortran-contiguous";
  } else if (!c && !f && requests(flags, PyBUF_ANY_CONTIGUOUS)) {
    wanted = "contiguous";
  }
  if (wanted) {
    fail(PyExc_BufferError,
         "the consumer needs %s memory and this view is not; view a copy that is", wanted);
  }
}

// CPython judges contiguity by every stride, even one that is never taken.
void canonicalize_strides(const Layout& layout, int flags, Py_ssize_t* strides) {
  const bool c = layout.is_c_contiguous() && !requests(flags, PyBUF_F_CONTIGUOUS);
  if (!c && !layout.is_f_contiguous()) return;
  Py_ssize_t stride = 1;
  for (int step = 0, ndim = layout.axes.ndim(); step < ndim; ++step) {
    const int axis = axis_by_speed(c ? Order::kC : Order::kFortran, ndim, step);
    strides[axis] = stride;
    stride *= std::max<int64_t>(layout.axes.shape()[axis], 1);
  }
}

// Python 3.14 has letters of its own for complex numbers, and a long double may be only a double.
const char* usual_spelling(const char* code, Py_ssize_t itemsize) {
  const std::string_view text = code;
  if (text == "F") return "Zf";
  if (text == "D" || text == "G" || text == "Zg")
    return text == "D" || itemsize == 16 ? "Zd" : "Zg";
  return text == "g" && itemsize == 8 ? "d" : code;
}

const DType& dtype_of_buffer(const Py_buffer& buffer) {
  const char* format = buffer.format ? buffer.format : "B";
  const char* code = format;
  if (*code && std::strchr("@=<>!", *code)) ++code;
  const bool swapped = code != format && std::strchr(PY_LITTLE_ENDIAN ? ">!" : "<", *format);
  if (swapped && buffer.itemsize > 1) {
    reject("the buffer is not in native byte order (it is %s-endian); swap its bytes first",
           PY_LITTLE_ENDIAN ? "big" : "little");
  }
  const DType* dtype;
  // An integer code's width depends on the prefix and the platform, so the itemsize decides.
  // ctypes also writes "B" for a whole structure.
  const char* integers = buffer.itemsize == 1 ? "bBc" : "hilqnHILQNP";
  if (std::strlen(code) == 1 && std::strchr(integers, *code) && buffer.itemsize <= 8) {
    const uint8_t kind = std::strchr("bhilqn", *code) ? dl::kInt : dl::kUInt;
    const dl::DataType integer = {kind, static_cast<uint8_t>(8 * buffer.itemsize), 1};
    dtype = dtype_of_dlpack(integer.packed());
  } else {
    dtype = dtype_of_format(usual_spelling(code, buffer.itemsize));
  }
  if (!dtype || dtype->itemsize != buffer.itemsize) {
    reject("the buffer's format '%.80s' is not a number type; cast it to bytes or pick one field",
           format);
  }
  return *dtype;
}

// An object's buffer, which `out` then keeps exported.
class Imported : Immovable {
 public:
  Imported(PyObject* object, int flags, Array& out) {
    // A memoryview holds the export in a form that the garbage collector can see through.
    PyObject* exported = PyMemoryView_FromObject(object);
    if (!exported && PyErr_ExceptionMatches(PyExc_ValueError)) {
      fail_from_pending(PyExc_BufferError, "the object gives no buffer");
    }
    const Ref memory = own(exported);
    // In a tuple, since an ndarray's base that is a memoryview invites a release().
    out.anchor.hold(pack(with_buffer_below(memory).get()));
    check(PyObject_GetBuffer(memory.get(), &buffer, flags));
    out.readonly = buffer.readonly;
    out.layout.data = reinterpret_cast<uintptr_t>(buffer.buf);
  }
  ~Imported() { PyBuffer_Release(&buffer); }

  Py_buffer buffer;
};

}  // namespace

void get_buffer(PyObject* view, Py_buffer* buffer, int flags) {
  buffer->obj = nullptr;
  const Locked lock(view);
  const Array& array = host_array(view);
  const Layout& layout = array.layout;
  if (array.readonly && requests(flags, PyBUF_WRITABLE)) {
    fail(PyExc_BufferError, "the consumer needs writable memory and this view is read-only");
  }
  // A request without a format takes plain bytes, which every dtype has.
  if (requests(flags, PyBUF_FORMAT) && array.dtype->format.empty()) {
    fail(PyExc_BufferError,
         "the buffer protocol has no format for %s; use numpy(), or view(dtype='uint%d')",
         array.dtype->name.c_str(), 8 * std::min(layout.itemsize, 8));
  }
  check_contiguity(layout, flags);

  const int ndim = layout.axes.ndim();
  auto exported = std::make_unique<Exported>();
  exported->holder = array.anchor.holder();
  auto& values = exported->shape_then_strides;
  values.assign(layout.axes.shape(), layout.axes.shape() + 2 * ndim);
  canonicalize_strides(layout, flags, values.data() + ndim);
  for (int axis = 0; axis < ndim; ++axis) values[ndim + axis] *= layout.itemsize;

  const bool shaped = requests(flags, PyBUF_ND);
  *buffer = {};
  buffer->buf = host_address(layout.data);
  buffer->len = layout.size() * layout.itemsize;
  buffer->itemsize = layout.itemsize;
  buffer->readonly = array.readonly;
  buffer->ndim = shaped ? ndim : 1;
  if (requests(flags, PyBUF_FORMAT)) {
    buffer->format = const_cast<char*>(array.dtype->format.c_str());
  }
  if (ndim && shaped) buffer->shape = values.data();
  if (ndim && requests(flags, PyBUF_STRIDES)) buffer->strides = values.data() + ndim;
  buffer->internal = exported.release();
  buffer->obj = Py_NewRef(view);
}

void release_buffer(PyObject*, Py_buffer* buffer) {
  const std::unique_ptr<Exported> exported(static_cast<Exported*>(buffer->internal));
  drop(std::move(exported->holder));
}

bool describe_buffer(PyObject* object, Array& out) {
  if (!PyObject_CheckBuffer(object)) return false;
  const Imported imported(object, PyBUF_RECORDS_RO, out);
  const Py_buffer& buffer = imported.buffer;
  out.set_dtype(dtype_of_buffer(buffer));
  Layout& layout = out.layout;
  layout.axes.assign(buffer.ndim, reinterpret_cast<const int64_t*>(buffer.shape),
                     reinterpret_cast<const int64_t*>(buffer.strides));
  if (buffer.strides) layout.axes.divide_strides(layout.itemsize);
  layout.check_foreign();
  return true;
}

void describe_bytes(PyObject* object, Array& out) {
  const int64_t size = Imported(object, PyBUF_SIMPLE, out).buffer.len;
  out.layout.axes.assign(1, &size, nullptr);
}

}  // namespace bridge
