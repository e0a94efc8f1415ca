// An Array to other libraries. torchbridge/_view.py has the two array interfaces.
#pragma once

#include "core/array.hpp"

namespace bridge {

// An ndarray that shares and owns the memory of a host array.
Ref to_ndarray(const Array& array);

// StridedView's slots and methods.
void get_buffer(PyObject* view, Py_buffer* buffer, int flags);
void release_buffer(PyObject* view, Py_buffer* buffer);
Ref dlpack_method(PyObject* view, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames);

// Points into `array`'s axes. Raises BufferError where DLPack cannot spell the dtype.
dl::Tensor dlpack_tensor(const Array& array);
// Owns the memory. Its deleter may run on any thread and at exit.
dl::Versioned* export_versioned(const Array& array, uint64_t flags = 0);

// The handle of the stream that an array is ready on, for torch to work on; None for its current
// one.
Ref other_stream(const Array& array);

// For copy=True. Each makes a C-contiguous copy on the array's ready stream, once that has waited
// for the producer, and then hands the array back. `consumer` may be kNoStream.
Ref copy_as_tensor(const Array& array);
void copy_for_export(Array array, Stream consumer, bool to_host, Array& out);

}  // namespace bridge
