// All that a rule can ask about an array. It owns no memory.
#pragma once

#include "contract/layout.hpp"

namespace bridge {
namespace dl {

struct DataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;

  constexpr uint32_t packed() const { return code | uint32_t{bits} << 8 | uint32_t{lanes} << 16; }
};

}  // namespace dl

inline constexpr int kMostDTypes = 128;

// An element type. Each lives for the whole process, so its address identifies it.
struct DType {
  uint8_t index;
  int32_t itemsize;
  bool is_complex;
  dl::DataType dlpack;  // All zero where DLPack has no spelling.
  std::string name;
  std::string format;  // Empty where the buffer protocol has none.

  bool travels_by_dlpack() const { return dlpack.lanes != 0; }
};

struct Description {
  const DType* dtype = nullptr;  // Null for an absent argument.
  bool readonly = false;
  bool is_tensor = false;
  bool is_new = false;    // This call allocates it, so autograd has not seen it yet.
  bool overlaps = false;  // It breaks `restrict`, which a copy would fix.
  Layout layout;

  void set_dtype(const DType& type) {
    dtype = &type;
    layout.itemsize = type.itemsize;
  }
};

}  // namespace bridge
