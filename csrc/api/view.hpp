// view(), and StridedView's members in C. torchbridge/_view.py adds what no launch needs.
#pragma once

#include "base/python.hpp"

namespace bridge {

PyObject* view_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

// The base class that carries the members.
Ref make_view_base();

// A class decorator for the Python half, which returns StridedView itself.
PyObject* seal_view_class(PyObject*, PyObject* python_half);

}  // namespace bridge
