// RAII and typed, fixed-rank indexing over torchbridge.h. C++17. Table 1.0 is enough for all of it.
#ifndef TORCHBRIDGE_HPP
#define TORCHBRIDGE_HPP

#include "torchbridge.h"

#include "torchbridge/python.hpp"

namespace torchbridge {

// A torchbridge_array that releases itself, on any thread. Making one takes the GIL.
class Array {
 public:
  static Array borrow(const torchbridge_api* api, PyObject* object, uint32_t flags = 0) {
    return Array(api, api->borrow, object, flags);
  }
  static Array acquire(const torchbridge_api* api, PyObject* object, uint32_t flags = 0) {
    return Array(api, api->acquire, object, flags);
  }

  Array(Array&& other) noexcept : api_(other.api_) { take(other); }
  Array& operator=(Array&& other) noexcept {
    if (this != &other) {
      api_->release(&array_);
      take(other);
    }
    return *this;
  }
  ~Array() { api_->release(&array_); }

  const torchbridge_array& operator*() const { return array_; }
  const torchbridge_array* operator->() const { return &array_; }

  // Typed access. Raises ValueError, starting with `name`, unless the dtype, rank and alignment
  // fit, the memory is on `device_type`, and T is const where the memory is read-only.
  // TORCHBRIDGE_CPU admits pinned memory, and TORCHBRIDGE_CUDA managed memory. T must also be
  // const unless the array was taken with TORCHBRIDGE_WRITES.
  template <class T, int Rank>
  Span<T, Rank> span(const char* name = "array", int32_t device_type = TORCHBRIDGE_CPU) const& {
    using detail::fail;
    detail::require_elements<T>(name, array_);
    const Span<T, Rank> result = detail::span_of<T, Rank>(name, array_);
    if (!detail::is_on(array_.device, device_type)) {
      fail("%s: expected device %s, got %s", name, detail::device_name(device_type),
           detail::device_name(array_.device.type));
    }
    if (array_.readonly && !std::is_const_v<T>) {
      fail("%s: expected writable memory, got a read-only array", name);
    }
    if (!std::is_const_v<T> && !writes_) {
      fail(
          "%s: autograd would not hear of a write through this span; take the array with "
          "TORCHBRIDGE_WRITES, or make the span's type const",
          name);
    }
    return result;
  }

  // A span of a temporary would outlive its memory.
  template <class T, int Rank>
  void span(const char* = nullptr, int32_t = 0) const&& = delete;

 private:
  Array(const torchbridge_api* api, int (*fill)(PyObject*, uint32_t, torchbridge_array*),
        PyObject* object, uint32_t flags)
      : api_(api), writes_((flags & TORCHBRIDGE_WRITES) != 0) {
    const detail::HoldGil gil = detail::gil_for("borrow() or acquire()");
    if (fill(object, flags, &array_) < 0) throw PythonError();
  }

  void take(Array& other) noexcept {
    writes_ = other.writes_;
    array_ = other.array_;
    other.array_.owner = nullptr;
  }

  const torchbridge_api* api_;
  bool writes_;
  torchbridge_array array_;
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_HPP
