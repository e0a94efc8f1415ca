// Foreign memory, and new memory, as a torch tensor.
#pragma once

#include "array.hpp"

namespace bridge {

// Checks all that torch would abort on, then makes a tensor on the memory of `layout`. If this
// throws, the loan is not taken. A description that is wrong in itself raises ValueError.
Ref wrap_memory(const Layout& layout, const DType& dtype, Loan loan);

// An uninitialised C-contiguous tensor from torch's allocator.
Ref allocate_tensor(const DType& dtype, dl::Device device, int64_t ndim, const int64_t* shape);

PyObject* to_torch_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

// from_blob(description, *, owner, deleter), after Python has normalised the arguments.
PyObject* from_blob_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

}  // namespace bridge
