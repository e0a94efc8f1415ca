#include "contract/layout.hpp"

#include <algorithm>
#include <cinttypes>

namespace bridge {

void Axes::reserve(int64_t ndim, const int64_t* shape) {
  if (ndim < 0 || ndim > kMaxRank) {
    reject("an array must have 0 to %d dimensions, not %" PRId64 "; reshape it", kMaxRank, ndim);
  }
  if (!shape) reject("the shape is a null pointer, but there are %" PRId64 " dimensions", ndim);
  heap_.reset(new int64_t[2 * ndim]);
}

void Axes::pack_strides() {
  int64_t* own = values();
  int64_t stride = 1;
  for (int axis = ndim_ - 1; axis >= 0; --axis) {
    own[ndim_ + axis] = stride;
    // An overflow here is one of the size too, which measure() reports.
    if (multiply_overflows(stride, std::max<int64_t>(own[axis], 1), stride)) stride = 0;
  }
}

int64_t Axes::packed_stride(int axis) const {
  int64_t stride = 1;
  while (++axis < ndim_) stride *= std::max<int64_t>(shape()[axis], 1);
  return stride;
}

void Axes::divide_strides(int64_t itemsize) {
  int64_t* own = values();
  for (int axis = 0; axis < ndim_; ++axis) {
    int64_t& stride = own[ndim_ + axis];
    // A stride that is never taken may be anything.
    if (stride & (itemsize - 1) && own[axis] > 1 && std::count(own, own + ndim_, 0) == 0) {
      reject("the stride of axis %d, %" PRId64 " bytes, is not a whole number of %" PRId64
             "-byte elements; pass a contiguous copy",
             axis, stride, itemsize);
    }
    stride >>= trailing_zeros(itemsize);
  }
}

void Layout::reject_axes() const {
  for (int axis = 0; axis < axes.ndim(); ++axis) {
    const int64_t length = axes.shape()[axis];
    if (length < 0) reject("axis %d has a negative size, %" PRId64, axis, length);
  }
  reject("the sizes or strides overflow: the array's extent in bytes must fit in int64");
}

Extent Layout::check_foreign() const {
  check_device(device);
  const Extent extent = measure();
  if (extent.empty()) return extent;
  if (!data) reject("the data pointer is null, but the array has elements");
  if (data <= static_cast<uintptr_t>(-extent.low) ||
      data > UINTPTR_MAX - static_cast<uintptr_t>(extent.high)) {
    reject("the strides reach outside the address space");
  }
  return extent;
}

int64_t Layout::size() const {
  int64_t count = 1;
  for (int axis = 0; axis < axes.ndim(); ++axis) count *= axes.shape()[axis];
  return count;
}

bool Layout::fits_32_bit_index() const {
  const Extent extent = measure();
  return size() <= INT32_MAX && (extent.high - extent.low) / itemsize - 1 <= INT32_MAX;
}

std::string tuple_text(const int64_t* values, int count) {
  std::string text = "(";
  for (int i = 0; i < count; ++i) text += (i ? ", " : "") + std::to_string(values[i]);
  return text + (count == 1 ? ",)" : ")");
}

void* host_address(uintptr_t data) {
  alignas(64) static char nowhere;
  return data ? reinterpret_cast<void*>(data) : &nowhere;
}

}  // namespace bridge
