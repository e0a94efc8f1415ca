// view(), and StridedView's members in C. torchbridge/_view.py adds what no launch needs.
#include "api/module.hpp"
#include "base/arguments.hpp"
#include "base/upcalls.hpp"
#include "core/view_object.hpp"
#include "protocols/exports.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"
#include "torch/dtypes.hpp"
#include "torch/identity.hpp"
#include "torch/notices.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

const Name kPtr("ptr"), kReadonly("readonly"), kOffset("offset");

template <Ref (*read)(const Array&)>
Ref of_live(PyObject* view) {
  return read(live_array(view));
}
template <Ref (*read)(const Array&)>
constexpr ::getter getter = locked<of_live<read>>;

Ref ptr(const Array& a) { return a.anchor.checked_address(a.layout.data); }
Ref shape(const Array& a) { return int_tuple(a.layout.axes.shape(), a.layout.axes.ndim()); }
Ref strides(const Array& a) { return int_tuple(a.layout.axes.strides(), a.layout.axes.ndim()); }
Ref byte_strides(const Array& a) {
  const Axes& axes = a.layout.axes;
  return tuple_of(axes.ndim(),
                  [&](auto i) { return integer(axes.strides()[i] * a.layout.itemsize); });
}
Ref ndim(const Array& a) { return integer(a.layout.axes.ndim()); }
Ref size(const Array& a) { return integer(a.layout.size()); }
Ref itemsize(const Array& a) { return integer(a.layout.itemsize); }
Ref nbytes(const Array& a) { return integer(a.layout.size() * a.layout.itemsize); }
Ref dtype(const Array& a) { return Ref::share(numpy_dtype(*a.dtype)); }
Ref in_torch(const Array& a) { return Ref::share(torch_dtype(*a.dtype)); }
Ref device(const Array& a) { return torch_device(a.layout.device); }
Ref device_text(const Array& a) { return string(device_name(a.layout.device).c_str()); }
Ref device_id(const Array& a) {
  return integer(is_host(a.layout.device) ? -1 : a.layout.device.id);
}
Ref readonly(const Array& a) { return boolean(a.readonly); }
Ref exporting_obj(const Array& a) { return a.source; }
Ref is_c_contiguous(const Array& a) { return boolean(a.layout.is_c_contiguous()); }
Ref is_f_contiguous(const Array& a) { return boolean(a.layout.is_f_contiguous()); }
Ref alignment(const Array& a) { return address(a.layout.alignment()); }
Ref stream(const Array& a) { return stream_object(a.streams.ready); }
Ref as_parameter(const Array& a) { return upcalls.c_void_p(ptr(a)); }
Ref dtype_row(const Array& a) { return Ref::share(row_of(*a.dtype)); }

PyGetSetDef getters[] = {
    {"ptr", getter<ptr>, nullptr, "Address of the first element, offset included.", nullptr},
    {"shape", getter<shape>, nullptr, "Size of each axis.", nullptr},
    {"strides", getter<strides>, nullptr, "Stride of each axis, in elements.", nullptr},
    {"byte_strides", getter<byte_strides>, nullptr, "Stride of each axis, in bytes.", nullptr},
    {"ndim", getter<ndim>, nullptr, "Number of axes.", nullptr},
    {"size", getter<size>, nullptr, "Number of elements.", nullptr},
    {"itemsize", getter<itemsize>, nullptr, "Bytes in one element.", nullptr},
    {"nbytes", getter<nbytes>, nullptr, "size * itemsize.", nullptr},
    {"dtype", getter<dtype>, nullptr, "The numpy.dtype; opaque bytes where none fits.", nullptr},
    {"torch_dtype", getter<in_torch>, nullptr, "The torch.dtype, if there is one.", nullptr},
    {"device", getter<device>, nullptr, "The torch.device.", nullptr},
    {"device_id", getter<device_id>, nullptr, "Device ordinal; -1 on the host.", nullptr},
    {"readonly", getter<readonly>, nullptr, "Whether writing is forbidden.", nullptr},
    {"exporting_obj", getter<exporting_obj>, nullptr, "The object that was viewed.", nullptr},
    {"is_c_contiguous", getter<is_c_contiguous>, nullptr, "Packed in row-major order.", nullptr},
    {"is_f_contiguous", getter<is_f_contiguous>, nullptr, "Packed in column-major order.", nullptr},
    {"alignment", getter<alignment>, nullptr, "Largest power of two that divides ptr.", nullptr},
    {"stream", getter<stream>, nullptr, "Handle of the stream the data is ready on.", nullptr},
    {"_as_parameter_", getter<as_parameter>, nullptr, "ptr, as ctypes asks for it.", nullptr},
    {"_dtype", getter<dtype_row>, nullptr, nullptr, nullptr},
    {"_device_name", getter<device_text>, nullptr, nullptr, nullptr},
    {},
};

Ref data_ptr(PyObject* self) {
  const DType& type = *live_array(self).dtype;
  if (type.itemsize == 1 && type.format.empty()) upcalls.refuse_for_triton(row_of(type));
  return ptr(live_array(self));
}
Ref numpy(PyObject* self) { return to_ndarray(host_array(self)); }
Ref as_tensor(PyObject* self) { return to_torch(self, Py_None, Copy::kUnsaid); }

Ref mark(PyObject* self) {
  const Array& array = live_array(self);
  if (array.readonly) reject("a read-only view must not be written; make a writable one");
  if (const Ref tensor = Ref::share(array.tensor())) {
    check_markable(array);
    notice_tracer(true);
    mark_modified(tensor.get());
  }
  return none();
}

Ref release(PyObject* self) {
  Array& array = array_of(self);
  if (const Ref source = array.source) {
    StreamRequest().hand_back(array);
    array.clear();
  }
  return none();
}

Ref enter(PyObject* self) {
  live_array(self);
  return Ref::share(self);
}

Ref dlpack_device(PyObject* self) {
  const dl::Device device = live_array(self).layout.device;
  return pack(integer(device.type).get(), integer(device.id).get());
}

Ref view_again(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  static constexpr Parameters<4> parameters{"view", {&kDtype, &kShape, &kStrides, &kOffset}, 0, 0};
  const auto [dtype, shape, strides, offset] = parameters.parse(args, nargs, kwnames);
  Ref result = new_view();
  const Locked lock(self);
  array_of(result.get()) = exportable_array(self);
  reinterpret(array_of(result.get()), dtype, shape, strides, offset);
  return result;
}

PyMethodDef methods[] = {
    {"data_ptr", locked<data_ptr>, METH_NOARGS,
     "data_ptr($self, /)\n--\n\nptr, as Triton asks for it."},
    {"numpy", locked<numpy>, METH_NOARGS,
     "numpy($self, /)\n--\n\nThe same memory as a NumPy array."},
    {"to_torch", locked<as_tensor>, METH_NOARGS,
     "to_torch($self, /)\n--\n\nThe same memory as a tensor, ready on torch's current stream."},
    {"view", as_method(edge<view_again>), METH_FASTCALL | METH_KEYWORDS,
     "view($self, /, *, dtype=None, shape=None, strides=None, offset=0)\n--\n\n"
     "The same bytes read another way. `strides` counts new elements, and `offset` old ones."},
    {"release", locked<release>, METH_NOARGS,
     "release($self, /)\n--\n\nMake the producer's stream wait for this view's, and let go of "
     "the source."},
    {"mark_modified", locked<mark>, METH_NOARGS,
     "mark_modified($self, /)\n--\n\nTell autograd that the memory was written."},
    {"__enter__", locked<enter>, METH_NOARGS, nullptr},
    {"__exit__", as_method(locked_fast<release>), METH_FASTCALL, nullptr},
    {"__dlpack__", as_method(edge<dlpack_method>), METH_FASTCALL | METH_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
     "Export a DLPack capsule."},
    {"__dlpack_device__", locked<dlpack_device>, METH_NOARGS, "The DLPack device type and id."},
    {"_pin", locked<pin_view>, METH_NOARGS, nullptr},
    {},
};

// Finds what every launch reads ahead of the search through the class.
BRIDGE_FLAT PyObject* get_attribute(PyObject* self, PyObject* name) {
  if (name == kPtr) return getter<ptr>(self, nullptr);
  if (name == kShape) return getter<shape>(self, nullptr);
  if (name == kStrides) return getter<strides>(self, nullptr);
  if (name == kDtype) return getter<dtype>(self, nullptr);
  if (name == kStream) return getter<stream>(self, nullptr);
  return PyObject_GenericGetAttr(self, name);
}

}  // namespace

BRIDGE_FLAT Ref view_function(PyObject*, PyObject* const* args, Py_ssize_t nargs,
                              PyObject* kwnames) {
  static constexpr Parameters<3> parameters{"view", {nullptr, &kStream, &kReadonly}, 1, 1};
  const auto [object, stream_argument, readonly_argument] = parameters.parse(args, nargs, kwnames);
  Access access;
  access.readonly = parse_flag(readonly_argument, "readonly");
  StreamRequest request(stream_argument, Rejoin::kYes);
  Ref view = new_view();
  Array& array = array_of(view.get());
  describe(object, access, request, array);
  request.check_kind();
  request.wait(array);
  return view;
}

Ref seal_view_class(PyObject*, PyObject* python_half) {
  if (view_class) fail(PyExc_ImportError, "torchbridge cannot be imported twice in one process");
  return make_view_class(python_half, get_attribute);
}

PyTypeObject* make_view_base() {
  PyTypeObject* type = make_class("torchbridge._native.ViewBase", 0, 0,
                                  Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                  {{Py_tp_getset, getters},
                                   {Py_tp_methods, methods},
                                   {Py_bf_getbuffer, as_slot(edge<get_buffer>)},
                                   {Py_bf_releasebuffer, as_slot(release_buffer)}});
  check(PyObject_SetAttrString(as_object(type), dl::ExchangeTable::kAttribute,
                               exchange_table_capsule().get()));
  return type;
}

}  // namespace bridge
