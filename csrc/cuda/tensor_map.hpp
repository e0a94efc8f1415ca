// Describes an array for a TMA descriptor. The rules are those that cuda.h gives for
// cuTensorMapEncodeTiled, whose own error would not say which one was broken.
#pragma once

#include "cuda/driver.hpp"

namespace bridge::cuda {

// `box` has `rank` sizes, in the order of the array's axes. `swizzle` is in bytes. Throws a
// Violation, whose message continues a sentence about the descriptor.
TensorMap tensor_map_of(const Description& array, const int64_t* box, int rank, int64_t swizzle);

}  // namespace bridge::cuda
