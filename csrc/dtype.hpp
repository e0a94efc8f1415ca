// Element types, with their spelling in each protocol. torchbridge/_dtypes.py supplies the table.
#pragma once

#include <string>

#include "dlpack.hpp"
#include "python.hpp"

namespace bridge {

// Lives, with its objects, for the whole process.
struct DType {
  uint8_t index;
  int32_t itemsize;
  bool is_complex;
  std::string name;
  dl::DataType dlpack;              // All zero where DLPack has no spelling.
  std::string format;               // Empty where the buffer protocol has none.
  mutable PyObject* numpy_or_null;  // Null until first asked for, unless built into NumPy.
  PyObject* torch;                  // None where torch has no such type.
  int32_t torch_code;
  PyObject* entry;  // This row as Python sees it.

  // Borrowed. May import ml_dtypes, and so run other threads.
  PyObject* numpy() const { return numpy_or_null ? numpy_or_null : load_numpy(); }
  PyObject* load_numpy() const;
  bool travels_by_dlpack() const { return dlpack.lanes != 0; }
};

// Each returns null where there is no such type.
const DType* dtype_of_torch_code(int32_t code);
const DType* dtype_of_torch(PyObject* dtype);
const DType* dtype_of_dlpack(uint32_t packed);
const DType* dtype_of_format(const char* format);
// Knows NumPy's built-in dtype objects, by identity.
const DType* dtype_of_numpy_identity(PyObject* dtype);

// The type of a row of the Python table.
const DType& dtype_of_entry(PyObject* entry);

// Rejects a type that DLPack can spell and the table lacks.
const DType& require_dlpack_dtype(dl::DataType dtype);

void init_dtypes();

}  // namespace bridge
