// The buffer protocol's slots for StridedView. describe.hpp declares the way in.
#pragma once

#include "python.hpp"

namespace bridge {

int get_buffer(PyObject* view, Py_buffer* buffer, int flags);
void release_buffer(PyObject* view, Py_buffer* buffer);

}  // namespace bridge
