#include "view_members.hpp"

#include "buffer.hpp"
#include "exchange_table.hpp"
#include "ndarray.hpp"
#include "streams.hpp"
#include "to_dlpack.hpp"
#include "tuples.hpp"
#include "view.hpp"

namespace bridge {
namespace {

PyObject *ptr_name, *shape_name, *strides_name, *dtype_name;  // Kept for good.

template <Ref (*read)(const Array&)>
PyObject* getter(PyObject* self, void*) {
  return object_of([&] { return read(live_array(self)); });
}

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
Ref dtype(const Array& a) { return Ref::share(a.dtype->numpy()); }
Ref torch_dtype(const Array& a) { return Ref::share(a.dtype->torch); }
Ref device_id(const Array& a) {
  return integer(is_host(a.layout.device) ? -1 : a.layout.device.id);
}
Ref readonly(const Array& a) { return boolean(a.readonly); }
Ref exporting_obj(const Array& a) { return a.source; }
Ref is_c_contiguous(const Array& a) { return boolean(a.layout.is_c_contiguous()); }
Ref is_f_contiguous(const Array& a) { return boolean(a.layout.is_f_contiguous()); }
Ref alignment(const Array& a) { return address(a.layout.alignment()); }
Ref stream(const Array& a) { return stream_object(a.streams.ready); }
Ref entry(const Array& a) { return Ref::share(a.dtype->entry); }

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
    {"torch_dtype", getter<torch_dtype>, nullptr, "The torch.dtype, if there is one.", nullptr},
    {"device_id", getter<device_id>, nullptr, "Device ordinal; -1 on the host.", nullptr},
    {"readonly", getter<readonly>, nullptr, "Whether writing is forbidden.", nullptr},
    {"exporting_obj", getter<exporting_obj>, nullptr, "The object that was viewed.", nullptr},
    {"is_c_contiguous", getter<is_c_contiguous>, nullptr, "Packed in row-major order.", nullptr},
    {"is_f_contiguous", getter<is_f_contiguous>, nullptr, "Packed in column-major order.", nullptr},
    {"alignment", getter<alignment>, nullptr, "Largest power of two that divides ptr.", nullptr},
    {"stream", getter<stream>, nullptr, "Handle of the stream the data is ready on.", nullptr},
    {"_dtype", getter<entry>, nullptr, nullptr, nullptr},
    {},
};

PyObject* mark_modified(PyObject* self, PyObject*) {
  return object_of([&] {
    const Array& array = live_array(self);
    if (array.readonly) {
      fail(PyExc_BufferError, "a read-only view must not be written; make a writable one");
    }
    array.mark_modified();
    return none();
  });
}

PyObject* numpy(PyObject* self, PyObject*) {
  return object_of([&] { return to_ndarray(host_array(self)); });
}

PyObject* release(PyObject* self, PyObject*) {
  return object_of([&] {
    Array& array = array_of(self);
    if (array.source) {
      const Ref streams = array.streams.owners;
      StreamRequest().hand_back(array);
      array.clear();
    }
    return none();
  });
}

PyObject* enter(PyObject* self, PyObject*) {
  return object_of([&] {
    live_array(self);
    return Ref::share(self);
  });
}

PyObject* dlpack_device(PyObject* self, PyObject*) {
  return object_of([&] {
    const dl::Device device = live_array(self).layout.device;
    return own(Py_BuildValue("(ii)", device.type, device.id));
  });
}

PyObject* reinterpret(PyObject* self, PyObject* description) {
  return object_of([&] {
    Ref result = new_view();
    Array array = exportable_array(self);
    const Extent limit = array.layout.measure();
    const uintptr_t data = array.layout.data;
    blaming_arguments([&] {
      read_description(description, StrideUnit::kElements, array);
      const Extent extent = array.layout.measure();
      if (array.layout.data != data || extent.low < limit.low || extent.high > limit.high) {
        reject("the new layout spans bytes [%lld, %lld) from ptr, outside the view's [%lld, %lld)",
               static_cast<long long>(extent.low), static_cast<long long>(extent.high),
               static_cast<long long>(limit.low), static_cast<long long>(limit.high));
      }
    });
    array_of(result.get()) = array;
    return result;
  });
}

PyMethodDef methods[] = {
    {"numpy", numpy, METH_NOARGS, "numpy($self, /)\n--\n\nThe same memory as a NumPy array."},
    {"release", release, METH_NOARGS,
     "release($self, /)\n--\n\nMake the producer's stream wait for this view's, and let go of "
     "the source."},
    {"mark_modified", mark_modified, METH_NOARGS,
     "mark_modified($self, /)\n--\n\nTell autograd that the memory was written."},
    {"__enter__", enter, METH_NOARGS, nullptr},
    {"__exit__", release, METH_VARARGS, nullptr},
    {"__dlpack__", as_method(dlpack_method), METH_FASTCALL | METH_KEYWORDS,
     "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
     "Export a DLPack capsule."},
    {"__dlpack_device__", dlpack_device, METH_NOARGS, "The DLPack device type and id."},
    {"_pin", pin_view, METH_NOARGS, nullptr},
    {"_reinterpret", reinterpret, METH_O, nullptr},
    {},
};

}  // namespace

PyObject* view_attribute(PyObject* self, PyObject* name) {
  if (name == ptr_name) return getter<ptr>(self, nullptr);
  if (name == shape_name) return getter<shape>(self, nullptr);
  if (name == strides_name) return getter<strides>(self, nullptr);
  if (name == dtype_name) return getter<dtype>(self, nullptr);
  return PyObject_GenericGetAttr(self, name);
}

Ref make_view_base() {
  ptr_name = intern("ptr").release();
  shape_name = intern("shape").release();
  strides_name = intern("strides").release();
  dtype_name = intern("dtype").release();
  PyType_Slot slots[] = {
      {Py_tp_getset, getters},
      {Py_tp_methods, methods},
      {Py_bf_getbuffer, as_slot(get_buffer)},
      {Py_bf_releasebuffer, as_slot(release_buffer)},
      {},
  };
  PyType_Spec spec = {"torchbridge._native.ViewBase", 0, 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  Ref type = own(PyType_FromSpec(&spec));
  check(PyObject_SetAttrString(type.get(), dl::ExchangeTable::kAttribute,
                               exchange_table_capsule().get()));
  return type;
}

}  // namespace bridge
