// The life of a StridedView object.
#pragma once

#include "array.hpp"

namespace bridge {

bool is_view(PyObject* object);

// A view with an empty array, for the caller to fill. It counts as released until `source` is set.
Ref new_view();
Array& array_of(PyObject* view);

// These raise BufferError for a released view. Python code may release the view at any time, so
// copy the holder out of the result before running any.
const Array& live_array(PyObject* view);
// Also checks that the memory is still in place.
const Array& exportable_array(PyObject* view);
// Also checks that it is host memory.
const Array& host_array(PyObject* view);

// Makes the view keep its memory and streams until it is collected.
PyObject* pin_view(PyObject* view, PyObject*);

PyObject* view_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

// A class decorator for the Python half. It returns a final subclass of that, which is the only
// class with instances: a class made in Python would free them by CPython's slower general route.
PyObject* seal_view_class(PyObject*, PyObject* python_half);

}  // namespace bridge
