#include "layout.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace bridge {

void reject(const char* format, ...) {
  char message[320];
  va_list values;
  va_start(values, format);
  std::vsnprintf(message, sizeof message, format, values);
  va_end(values);
  throw LayoutError(message);
}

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
    if (__builtin_mul_overflow(stride, std::max<int64_t>(own[axis], 1), &stride)) stride = 0;
  }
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
    stride >>= __builtin_ctzll(itemsize);
  }
}

void check_device(dl::Device device) {
  switch (compute_device(device).type) {
    case dl::kCpu:
    case dl::kCuda:
    case dl::kRocm:
    case dl::kExtension:
    case dl::kOneApi:
      if (device.id < 0) reject("the device id, %d, is negative", device.id);
      return;
    default:
      reject(
          "DLPack device type %d is unknown, or its data pointer is not an address; "
          "move the array to the CPU or to a CUDA, ROCm or XPU device",
          device.type);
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
  uintptr_t end;
  if (data <= static_cast<uintptr_t>(-extent.low) ||
      __builtin_add_overflow(data, static_cast<uintptr_t>(extent.high), &end)) {
    reject("the strides reach outside the address space");
  }
  return extent;
}

int64_t Layout::size() const {
  int64_t count = 1;
  for (int axis = 0; axis < axes.ndim(); ++axis) count *= axes.shape()[axis];
  return count;
}

bool Layout::is_packed(int fastest_axis, int step) const {
  const int64_t *shape = axes.shape(), *strides = axes.strides();
  int64_t expected = 1;
  for (int axis = fastest_axis; axis >= 0 && axis < axes.ndim(); axis += step) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

bool Layout::fits_32_bit_index() const {
  const Extent extent = measure();
  return size() <= INT32_MAX && (extent.high - extent.low) / itemsize - 1 <= INT32_MAX;
}

bool Layout::may_overlap_itself() const {
  if (is_c_contiguous()) return false;
  std::pair<int64_t, int64_t> steps[kMaxRank];
  int count = 0;
  for (int axis = 0; axis < axes.ndim(); ++axis) {
    const int64_t length = axes.shape()[axis];
    if (length > 1) steps[count++] = {std::abs(axes.strides()[axis]), length};
  }
  std::sort(steps, steps + count);
  int64_t reach = 0;
  for (int i = 0; i < count; ++i) {
    const auto [stride, length] = steps[i];
    if (stride <= reach) return true;
    reach += stride * (length - 1);
  }
  return false;
}

void* host_address(uintptr_t data) {
  alignas(64) static char nowhere;
  return data ? reinterpret_cast<void*>(data) : &nowhere;
}

}  // namespace bridge
