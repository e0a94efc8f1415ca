// Torch's name and number for each element type.
#pragma once

#include <algorithm>
#include <array>

#include "core/dtype.hpp"
#include "torch/routes.hpp"

namespace bridge {

inline std::array<PyObject*, kMostDTypes> dtype_objects;
inline std::array<int32_t, kMostDTypes> dtype_codes;
inline std::array<const DType*, 128> dtypes_by_code;

// The torch.dtype, or None where torch has no such type. Borrowed, and kept for good.
inline PyObject* torch_dtype(const DType& dtype) { return dtype_objects[dtype.index]; }
inline int32_t torch_code(const DType& dtype) { return dtype_codes[dtype.index]; }

inline void require_torch_dtype(const DType& dtype) {
  if (torch_dtype(dtype) != Py_None) return;
  reject("torch has no %s dtype; convert the array, or pass view(array).view(dtype='uint8')",
         dtype.name.c_str());
}

// Each returns null where there is no such type.
inline const DType* dtype_of_torch(PyObject* dtype) {
  const auto found = std::find(dtype_objects.begin(), dtype_objects.end(), dtype);
  return found == dtype_objects.end() ? nullptr : &all_dtypes()[found - dtype_objects.begin()];
}
inline const DType* dtype_of_torch_code(int32_t code) {
  return static_cast<uint32_t>(code) < dtypes_by_code.size() ? dtypes_by_code[code] : nullptr;
}

inline void init_torch_dtypes() {
  for (const DType& dtype : all_dtypes()) {
    PyObject* object = dtype_objects[dtype.index] = attribute(row_of(dtype), "torch").release();
    if (object != Py_None)
      dtypes_by_code.at(dtype_codes[dtype.index] = code_of_dtype(object)) = &dtype;
  }
}

}  // namespace bridge
