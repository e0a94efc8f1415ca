// Where an array's elements lie, and the arithmetic on that. No torch and no Python.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "dlpack.hpp"

namespace bridge {

inline constexpr int kMaxRank = 64;

// A description that no array can have.
struct LayoutError : std::runtime_error {
  using runtime_error::runtime_error;
};

[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void reject(const char* format, ...);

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

 private:
  static constexpr int kInlineRank = 8;

  int64_t* values() { return const_cast<int64_t*>(shape()); }
  void reserve(int64_t ndim, const int64_t* shape);
  void pack_strides();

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

inline bool is_host(dl::Device device) {
  return device.type == dl::kCpu || device.type == dl::kCudaHost || device.type == dl::kRocmHost;
}

// The device that computes on this memory: the CPU for pinned memory, the GPU for managed memory.
inline dl::Device compute_device(dl::Device device) {
  if (is_host(device)) return {dl::kCpu, 0};
  return {device.type == dl::kCudaManaged ? dl::kCuda : device.type, device.id};
}

// Rejects a device on which a data pointer is not an address.
void check_device(dl::Device device);

struct Layout {
  uintptr_t data = 0;
  dl::Device device{dl::kCpu, 0};
  int32_t itemsize = 1;  // A power of two.
  Axes axes;

  // Rejects negative sizes, and sizes or strides whose bytes overflow. The other methods rely on
  // this one having passed.
  [[gnu::always_inline]] Extent measure() const {
    const int64_t *shape = axes.shape(), *strides = axes.strides();
    Extent extent{0, itemsize};
    int64_t nbytes = itemsize, span;
    bool empty = false, impossible = false;
    for (int axis = 0, ndim = axes.ndim(); axis < ndim; ++axis) {
      int64_t reach;
      impossible |= __builtin_mul_overflow(strides[axis], int64_t{itemsize}, &reach);
      if (shape[axis] <= 0) {
        empty = true;
        impossible |= shape[axis] < 0;
        continue;
      }
      impossible |= __builtin_mul_overflow(nbytes, shape[axis], &nbytes);
      impossible |= __builtin_mul_overflow(reach, shape[axis] - 1, &reach);
      if (reach < 0) {
        impossible |= __builtin_add_overflow(extent.low, reach, &extent.low);
      } else {
        impossible |= __builtin_add_overflow(extent.high, reach, &extent.high);
      }
    }
    if (impossible || __builtin_sub_overflow(extent.high, extent.low, &span)) reject_axes();
    return empty ? Extent{} : extent;
  }

  // measure(), and the checks on a pointer and device that come from outside torch.
  Extent check_foreign() const;

  int64_t size() const;
  bool is_c_contiguous() const { return is_packed(axes.ndim() - 1, -1); }
  bool is_f_contiguous() const { return is_packed(0, 1); }
  uintptr_t alignment() const { return data ? data & -data : kAlignmentOfNull; }
  bool fits_32_bit_index() const;
  // False proves that no two indices share an element. Only hand-picked strides, which interleave
  // two axes, can give true without an overlap.
  bool may_overlap_itself() const;

 private:
  static constexpr uintptr_t kAlignmentOfNull = 256;

  [[noreturn, gnu::cold]] void reject_axes() const;
  bool is_packed(int fastest_axis, int step) const;
};

// Where `data` is null, an address for consumers that take null to mean "allocate for me".
void* host_address(uintptr_t data);

}  // namespace bridge
