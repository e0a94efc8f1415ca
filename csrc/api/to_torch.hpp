// to_torch() and from_blob().
#pragma once

#include "base/arguments.hpp"

namespace bridge {

Ref to_torch(PyObject* object, PyObject* stream, Copy copy);

PyObject* to_torch_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);
PyObject* from_blob_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

}  // namespace bridge
