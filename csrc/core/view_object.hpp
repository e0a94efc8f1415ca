// An Array inside a Python object: the life of a StridedView. api/view.cpp gives it its members.
#pragma once

#include "core/array.hpp"

namespace bridge {

struct ViewObject {
  PyObject ob_base;
  PyObject* weak_references;
  Array array;
  // A consumer of an array interface holds only the view, so the view holds this past release().
  Ref pinned;
  bool* is_freed;  // Where to say so, for drop_call_view().
};

inline PyTypeObject* view_class;  // Kept for good.

inline bool is_view(PyObject* object) { return Py_TYPE(object) == view_class; }
inline Array& array_of(PyObject* view) { return reinterpret_cast<ViewObject*>(view)->array; }

// A view with an empty array, for the caller to fill. It counts as released until `source` is set.
Ref new_view();
// Takes a copy, since the allocation may run a finalizer that releases the original.
BRIDGE_NOINLINE Ref view_of(Array array);

// Drops a view that was made for one call. If someone has kept it, it gets a lasting anchor.
void drop_call_view(Ref view);

// These need the view Locked, and raise BufferError for a released one. Python code may release the
// view at any time, so copy what you need out of the result before running any.
inline const Array& live_array(PyObject* view) {
  const Array& array = array_of(view);
  if (!array.source) fail(PyExc_BufferError, "this view was released; make a new one with view()");
  return array;
}
// Also checks that the memory is still in place.
const Array& exportable_array(PyObject* view);
// Also checks that it is host memory.
const Array& host_array(PyObject* view);

// Makes the view keep its memory and streams until it is collected. Returns None.
Ref pin_view(PyObject* view);

// A final subclass of `python_half`, which is the only class with instances: a class made in Python
// would free them by CPython's slower general route.
Ref make_view_class(PyObject* python_half, getattrofunc get_attribute);

// The arithmetic of StridedView.view(). Each argument is the caller's, or None. Raises ValueError.
void reinterpret(Array& array, PyObject* dtype, PyObject* shape, PyObject* strides,
                 PyObject* offset);

}  // namespace bridge
