// NumPy arrays in and out, through NumPy's C API: no protocol carries the ml_dtypes types.
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include "base/upcalls.hpp"
#include "protocols/exports.hpp"
#include "protocols/sources.hpp"

namespace bridge {
namespace {

// A scalar is a value that cannot change, so NumPy's array of it serves as its memory.
bool describe_scalar(PyObject* scalar, Array& out) {
  describe_ndarray(own(PyArray_FromScalar(scalar, nullptr)).get(), out);
  out.readonly = true;
  return true;
}

const Name kObj("obj");

}  // namespace

Ref with_buffer_below(Ref top) {
  Ref below = top;
  bool under_ndarray = false;
  for (;;) {
    if (PyArray_Check(below.get())) {
      PyObject* base = PyArray_BASE(reinterpret_cast<PyArrayObject*>(below.get()));
      if (!base) return top;
      below = Ref::share(base);
      under_ndarray = true;
    } else if (PyMemoryView_Check(below.get())) {
      below = Ref::steal(PyObject_GetAttr(below.get(), kObj));
      if (!below) fail_from_pending(PyExc_BufferError, "the buffer under the array is gone");
    } else {
      break;
    }
  }
  if (!under_ndarray || PyBytes_CheckExact(below.get()) || !PyObject_CheckBuffer(below.get()))
    return top;
  if (const Ref memory = Ref::steal(PyMemoryView_FromObject(below.get())))
    return pack(memory.get(), top.get());
  if (PyErr_ExceptionMatches(PyExc_ValueError)) {
    fail_from_pending(PyExc_BufferError, "the buffer under the array is gone");
  }
  clear_ordinary_error();  // The array came by another protocol, and its base holds the memory in
                           // place.
  return top;
}

Ref to_ndarray(const Array& array) {
  Ref holder = array.anchor.holder();
  // NumPy lets anyone make an array writable whose base is.
  if (array.readonly) holder = pack(holder ? holder.get() : Py_None);
  const Axes& axes = array.layout.axes;
  npy_intp strides[kMaxRank];
  for (int axis = 0; axis < axes.ndim(); ++axis) {
    strides[axis] = axes.strides()[axis] * array.layout.itemsize;
  }
  Ref result = own(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(Py_NewRef(numpy_dtype(*array.dtype))),
      axes.ndim(), reinterpret_cast<const npy_intp*>(axes.shape()), strides,
      host_address(array.layout.data), array.readonly ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  if (holder) {
    check(PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(result.get()), holder.release()));
  }
  return result;
}

bool describe_ndarray(PyObject* object, Array& out) {
  if (!PyArray_CheckExact(object)) {
    if (PyArray_IsScalar(object, Generic)) return describe_scalar(object, out);
    if (!PyArray_Check(object)) return false;
    upcalls.refuse_masked(object);
  }
  auto* ndarray = reinterpret_cast<PyArrayObject*>(object);
  const Ref descr = Ref::share(reinterpret_cast<PyObject*>(PyArray_DESCR(ndarray)));
  Layout& layout = out.layout;
  layout.data = reinterpret_cast<uintptr_t>(PyArray_DATA(ndarray));
  layout.axes.assign(PyArray_NDIM(ndarray), reinterpret_cast<const int64_t*>(PyArray_DIMS(ndarray)),
                     reinterpret_cast<const int64_t*>(PyArray_STRIDES(ndarray)));
  out.readonly = !PyArray_ISWRITEABLE(ndarray);
  const DType* dtype = dtype_of_numpy_identity(descr.get());
  out.set_dtype(dtype ? *dtype : dtype_at(upcalls.dtype_of_array(descr)));
  layout.axes.divide_strides(layout.itemsize);
  layout.check_foreign();
  out.anchor.hold(with_buffer_below(Ref::share(object)));
  return true;
}

void init_ndarray() { check(PyArray_ImportNumPyAPI()); }

}  // namespace bridge
