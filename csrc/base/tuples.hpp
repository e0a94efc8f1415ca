// Shapes and strides as tuples.
#pragma once

#include "base/python.hpp"

namespace bridge {

// Launches repeat their shapes, so recent tuples are kept and shared: making one costs more than
// all the rest of reading an attribute. Only the GIL makes that safe.
Ref int_tuple(const int64_t* values, int count);

}  // namespace bridge
