// The dtype, shape and strides of an output that is yet to be allocated.
#pragma once

#include "core/dimensions.hpp"

namespace bridge {

// Fills all of argument `i`'s array but its device and memory. The declaration ensures that all it
// depends on is known. torchbridge/_fake.py follows the same rule for symbolic sizes.
void plan_output(const Dimensions& known, int i);

}  // namespace bridge
