// Gives a new tensor its values, by torch's own kernels on its current stream.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Whether it is a plain tensor, of a dtype that those kernels serve on every device.
bool is_ordinary(const Array& array);

// The arrays must be ordinary, and the target new.
void copy_tensor_into(const Array& target, const Array& source, bool for_autograd);
void fill_tensor(const Array& target, const Ref& number);

}  // namespace bridge
