// The same bytes, read another way: the arithmetic of StridedView.view().
#pragma once

#include "core/array.hpp"

namespace bridge {

// Changes `array` in place. Each argument is the caller's, or None. Raises ValueError.
void reinterpret(Array& array, PyObject* dtype, PyObject* shape, PyObject* strides,
                 PyObject* offset);

}  // namespace bridge
