#include "ndarray.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include "describe.hpp"

namespace bridge {
namespace {

// A scalar is a value that cannot change, so NumPy's array of it serves as its memory.
bool describe_scalar(PyObject* scalar, Array& out) {
  describe_ndarray(own(PyArray_FromScalar(scalar, nullptr)).get(), out);
  out.readonly = true;
  return true;
}

}  // namespace

Ref to_ndarray(const Array& array) {
  Ref holder = array.anchor.holder();
  const Axes& axes = array.layout.axes;
  npy_intp strides[kMaxRank];
  for (int axis = 0; axis < axes.ndim(); ++axis) {
    strides[axis] = axes.strides()[axis] * array.layout.itemsize;
  }
  Ref result = own(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(Py_NewRef(array.dtype->numpy())), axes.ndim(),
      reinterpret_cast<const npy_intp*>(axes.shape()), strides, host_address(array.layout.data),
      array.readonly ? 0 : NPY_ARRAY_WRITEABLE, nullptr));
  if (holder) {
    check(PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(result.get()), holder.release()));
  }
  return result;
}

bool describe_ndarray(PyObject* object, Array& out) {
  if (!PyArray_CheckExact(object)) {
    if (PyArray_IsScalar(object, Generic)) return describe_scalar(object, out);
    if (!PyArray_Check(object)) return false;
    static Hook refuse_masked("torchbridge._interfaces", "refuse_masked");
    refuse_masked("(O)", object);
  }
  auto* ndarray = reinterpret_cast<PyArrayObject*>(object);
  const Ref descr = Ref::share(reinterpret_cast<PyObject*>(PyArray_DESCR(ndarray)));
  Layout& layout = out.layout;
  layout.data = reinterpret_cast<uintptr_t>(PyArray_DATA(ndarray));
  layout.axes.assign(PyArray_NDIM(ndarray), reinterpret_cast<const int64_t*>(PyArray_DIMS(ndarray)),
                     reinterpret_cast<const int64_t*>(PyArray_STRIDES(ndarray)));
  out.readonly = !PyArray_ISWRITEABLE(ndarray);
  static Hook equivalent("torchbridge._dtypes", "of_array");
  const DType* dtype = dtype_of_numpy_identity(descr.get());
  out.set_dtype(dtype ? *dtype : dtype_of_entry(equivalent("(O)", descr.get()).get()));
  layout.axes.divide_strides(layout.itemsize);
  layout.check_foreign();
  out.anchor.hold(Ref::share(object));
  return true;
}

void init_ndarray() { check(PyArray_ImportNumPyAPI()); }

}  // namespace bridge
