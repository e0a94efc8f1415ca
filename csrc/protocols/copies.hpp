// The copies that a caller asks for with copy=True. torchbridge/_copies.py moves the bytes.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Each makes a C-contiguous copy on the array's ready stream, once that has waited for the
// producer, and then hands the array back.

// As a tensor of the same dtype and shape.
Ref copy_as_tensor(const Array& array);

// Into a new `out`, for a DLPack consumer on `consumer`, which may be kNoStream.
void copy_for_export(Array array, Stream consumer, bool to_host, Array& out);

}  // namespace bridge
