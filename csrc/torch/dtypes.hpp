// Torch's name and number for each element type.
#pragma once

#include "core/dtype.hpp"

namespace bridge {

// The torch.dtype, or None where torch has no such type. Borrowed, and kept for good.
PyObject* torch_dtype(const DType& dtype);
int32_t torch_code(const DType& dtype);
// Rejects a type that torch lacks.
void require_torch_dtype(const DType& dtype);

// Each returns null where there is no such type.
const DType* dtype_of_torch(PyObject* dtype);
const DType* dtype_of_torch_code(int32_t code);

void init_torch_dtypes();

}  // namespace bridge
