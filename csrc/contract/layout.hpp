// Where an array's elements lie, and the arithmetic on that.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "contract/device.hpp"

namespace bridge {

inline constexpr int kMaxRank = 64;
// The least that a new tensor has, on any device.
inline constexpr uintptr_t kAllocatorAlignment = 64;

// Sizes and element strides. Common ranks need no allocation.
class Axes {
 public:
  Axes() {}
  Axes(const Axes& other) { *this = other; }
  Axes& operator=(const Axes& other) {
    assign(other.ndim(), other.shape(), other.strides());
    return *this;
  }

  // Null strides mean C order.
  void assign(int64_t ndim, const int64_t* shape, const int64_t* strides) {
    if (ndim < 0 || ndim > kInlineRank || (ndim > 0 && !shape)) reserve(ndim, shape);
    ndim_ = static_cast<int>(ndim);
    int64_t* own = values();
    for (int64_t axis = 0; axis < ndim; ++axis) {
      own[axis] = shape[axis];
      own[ndim + axis] = strides ? strides[axis] : 0;
    }
    if (!strides) pack_strides();
  }

  // Turns strides that were assigned in bytes into elements.
  void divide_strides(int64_t itemsize);

  int ndim() const { return ndim_; }
  const int64_t* shape() const { return ndim_ > kInlineRank ? heap_.get() : inline_; }
  const int64_t* strides() const { return shape() + ndim_; }
  int64_t* strides() { return values() + ndim_; }
  // The stride that a C-contiguous array would have.
  int64_t packed_stride(int axis) const;

 private:
  static constexpr int kInlineRank = 8;

  int64_t* values() { return const_cast<int64_t*>(shape()); }
  BRIDGE_NOINLINE void reserve(int64_t ndim, const int64_t* shape);
  BRIDGE_NOINLINE void pack_strides();

  int ndim_ = 0;
  std::unique_ptr<int64_t[]> heap_;
  int64_t inline_[2 * kInlineRank];
};

// Byte offsets from the first element: every element lies within [low, high).
struct Extent {
  int64_t low = 0;
  int64_t high = 0;

  bool empty() const { return high == 0; }
};

enum class Order : uint8_t { kC, kFortran, kChannelsLast };

// The axis that varies fastest in memory for `step` 0, the next for 1, and so on.
inline int axis_by_speed(Order order, int ndim, int step) {
  if (order == Order::kC) return ndim - 1 - step;
  if (order == Order::kFortran) return step;
  return step == ndim - 1 ? 0 : step == 0 ? 1 : ndim - step;
}

struct Layout {
  uintptr_t data = 0;
  dl::Device device{dl::kCpu, 0};
  int32_t itemsize = 1;  // A power of two.
  Axes axes;

  // Rejects negative sizes, and sizes or strides whose bytes overflow. The other methods rely on
  // this one having passed.
  BRIDGE_INLINE Extent measure() const {
    const int64_t *shape = axes.shape(), *strides = axes.strides();
    Extent extent{0, itemsize};
    int64_t nbytes = itemsize, span;
    bool empty = false, impossible = false;
    for (int axis = 0, ndim = axes.ndim(); axis < ndim; ++axis) {
      int64_t reach;
      impossible |= multiply_overflows(strides[axis], int64_t{itemsize}, reach);
      if (shape[axis] <= 0) {
        empty = true;
        impossible |= shape[axis] < 0;
        continue;
      }
      impossible |= multiply_overflows(nbytes, shape[axis], nbytes);
      impossible |= multiply_overflows(reach, shape[axis] - 1, reach);
      if (reach < 0) {
        impossible |= add_overflows(extent.low, reach, extent.low);
      } else {
        impossible |= add_overflows(extent.high, reach, extent.high);
      }
    }
    if (impossible || subtract_overflows(extent.high, extent.low, span)) reject_axes();
    return empty ? Extent{} : extent;
  }

  // measure(), and the checks on a pointer and device that come from outside torch.
  Extent check_foreign() const;

  int64_t size() const;
  bool is_c_contiguous() const { return is_packed(Order::kC); }
  bool is_f_contiguous() const { return is_packed(Order::kFortran); }
  // Ignores axes of length one, and holds for an empty array.
  bool is_packed(Order order) const {
    const int64_t *shape = axes.shape(), *strides = axes.strides();
    int64_t expected = 1;
    for (int step = 0, ndim = axes.ndim(); step < ndim; ++step) {
      const int axis = axis_by_speed(order, ndim, step);
      if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
      expected *= shape[axis];
    }
    return true;
  }
  uintptr_t alignment() const { return data ? data & (~data + 1) : kAlignmentOfNull; }
  bool fits_32_bit_index() const;

 private:
  static constexpr uintptr_t kAlignmentOfNull = 256;

  [[noreturn]] BRIDGE_COLD void reject_axes() const;
};

// False proves that no two indices share an element. Only hand-picked strides, which interleave
// two axes, can give true without an overlap.
BRIDGE_NOINLINE bool may_overlap_itself(const Layout& layout);

// False proves that the two share no byte. The answer is exact unless hand-picked strides make the
// search too long, and then it is true.
bool may_overlap(const Layout& a, const Layout& b);

// As Python prints a tuple.
BRIDGE_NOINLINE std::string tuple_text(const int64_t* values, int count);

// Where `data` is null, an address for consumers that take null to mean "allocate for me".
void* host_address(uintptr_t data);

}  // namespace bridge
