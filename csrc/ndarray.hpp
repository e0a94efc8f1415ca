// NumPy arrays in and out, through NumPy's C API: no protocol carries the ml_dtypes types.
#pragma once

#include "array.hpp"

namespace bridge {

// An ndarray that shares and owns the memory of a host array.
Ref to_ndarray(const Array& array);

void init_ndarray();

}  // namespace bridge
