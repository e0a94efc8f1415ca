// The parts that module.cpp puts together.
#pragma once

#include "base/arguments.hpp"
#include "core/array.hpp"

namespace bridge {

Ref view_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);
Ref to_torch_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);
Ref from_blob_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);
Ref to_torch(PyObject* object, PyObject* stream, Copy copy);
// A tensor that shares and owns an array's memory. It orders no stream.
Ref tensor_on(const Array& array, const char* remedy);

// The base class that carries StridedView's members, and its DLPack C exchange table.
PyTypeObject* make_view_base();
Ref exchange_table_capsule();
// A class decorator for the Python half, which returns StridedView itself.
Ref seal_view_class(PyObject*, PyObject* python_half);

// The base of a signature that lists all of one function's parameters. The wrapper that
// torchbridge/_signature/decorator.py generates calls its methods.
PyTypeObject* make_decorated_base();

}  // namespace bridge
