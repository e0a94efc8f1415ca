// The buffer protocol, in and out.
#pragma once

#include "core/array.hpp"

namespace bridge {

bool describe_buffer(PyObject* object, Array& out);
// A contiguous buffer of any format, as one axis of bytes.
void describe_bytes(PyObject* object, Array& out);

// StridedView's slots.
int get_buffer(PyObject* view, Py_buffer* buffer, int flags);
void release_buffer(PyObject* view, Py_buffer* buffer);

}  // namespace bridge
