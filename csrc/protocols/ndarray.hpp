// NumPy arrays in and out, through NumPy's C API: no protocol carries the ml_dtypes types.
#pragma once

#include "core/array.hpp"

namespace bridge {

bool describe_ndarray(PyObject* object, Array& out);

// A holder for an ndarray or a memoryview. NumPy keeps the object whose buffer an array is on, but
// no export of it, so that object could otherwise be closed or resized.
Ref with_buffer_below(Ref top);

// An ndarray that shares and owns the memory of a host array.
Ref to_ndarray(const Array& array);

void init_ndarray();

}  // namespace bridge
