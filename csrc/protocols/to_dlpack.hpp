// An Array as DLPack.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Points into `array`'s axes. Raises BufferError where DLPack cannot spell the dtype.
dl::Tensor dlpack_tensor(const Array& array);

// Owns the memory. Its deleter may run on any thread and at exit.
dl::Versioned* export_versioned(const Array& array, uint64_t flags = 0);

PyObject* dlpack_method(PyObject* view, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

}  // namespace bridge
