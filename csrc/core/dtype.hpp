// Element types, with their spelling in each protocol. torchbridge/_dtypes.py supplies the table.
#pragma once

#include <atomic>
#include <deque>
#include <string>

#include "base/python.hpp"
#include "core/dlpack.hpp"

namespace bridge {

inline constexpr int kMostDTypes = 128;

// Lives, with its objects, for the whole process.
struct DType {
  uint8_t index;
  int32_t itemsize;
  bool is_complex;
  dl::DataType dlpack;  // All zero where DLPack has no spelling.
  std::string name;
  std::string format;  // Empty where the buffer protocol has none.
  PyObject* row;       // As Python sees it.
  // Null until first asked for, unless built into NumPy.
  mutable std::atomic<PyObject*> numpy_or_null;

  // Borrowed. May import ml_dtypes, and so run other threads.
  PyObject* numpy() const {
    PyObject* known = numpy_or_null;
    return known ? known : load_numpy();
  }
  PyObject* load_numpy() const;
  bool travels_by_dlpack() const { return dlpack.lanes != 0; }
};

// The commonest come first.
const std::deque<DType>& all_dtypes();

// Each returns null where there is no such type.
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

void init_dtypes();

}  // namespace bridge
