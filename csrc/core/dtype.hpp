// Element types, with their spelling in each protocol. torchbridge/_dtypes.py supplies the table.
#pragma once

#include <deque>

#include "base/python.hpp"
#include "core/dlpack.hpp"

namespace bridge {

// Both are borrowed, and kept for good. The first may import ml_dtypes, and so run other threads.
PyObject* numpy_dtype(const DType& dtype);
PyObject* row_of(const DType& dtype);

// The commonest come first.
const std::deque<DType>& all_dtypes();

// Each returns null where there is no such type.
template <class Matches>
const DType* find_dtype(Matches matches) {
  for (const DType& dtype : all_dtypes()) {
    if (matches(dtype)) return &dtype;
  }
  return nullptr;
}
const DType* dtype_of_dlpack(uint32_t packed);
const DType* dtype_of_format(const char* format);
// Knows NumPy's built-in dtype objects, by identity.
const DType* dtype_of_numpy_identity(PyObject* dtype);

// The type at a position that the Python half gives.
const DType& dtype_at(const Ref& position);

// A user's dtype argument. Raises ValueError.
const DType& parse_dtype(PyObject* argument);

// Rejects a type that DLPack can spell and the table lacks.
const DType& require_dlpack_dtype(dl::DataType dtype);

// Each name with its packed code, from the public header.
Ref dlpack_dtypes();

void init_dtypes();

}  // namespace bridge
