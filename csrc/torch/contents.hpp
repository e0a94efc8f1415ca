// Gives a new tensor its values, by torch's own kernels on its current stream.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Whether it is a plain tensor, of a dtype that those kernels serve on every device.
bool is_ordinary(const Array& array);

// Both arrays must be ordinary. Autograd records nothing.
void copy_tensor_into(const Array& target, const Array& source);
void fill_tensor(const Array& target, const Ref& number);

}  // namespace bridge
