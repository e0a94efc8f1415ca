// RAII and typed, fixed-rank indexing over torchbridge.h. C++17.
#ifndef TORCHBRIDGE_HPP
#define TORCHBRIDGE_HPP

#include "torchbridge.h"

#include <array>
#include <complex>
#include <cstdint>
#include <exception>
#include <new>
#include <type_traits>

namespace torchbridge {

// Thrown once a Python exception is set. guarded() stops it at the boundary with Python.
struct PythonError : std::exception {
  const char* what() const noexcept override { return "a Python exception is set"; }
};

// Runs `body`, which returns a new reference, and turns a C++ exception into a Python one.
template <class Body>
PyObject* guarded(Body&& body) {
  try {
    return body();
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// Lets other Python threads run for a scope. Make it with the GIL.
class ReleaseGil {
 public:
  ReleaseGil() : thread_(PyEval_SaveThread()) {}
  ~ReleaseGil() noexcept(false) { PyEval_RestoreThread(thread_); }
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;

 private:
  PyThreadState* thread_;
};

// The dtype of a C++ type. Specialise it for your own, such as __half.
template <class T>
inline constexpr uint32_t dtype_of =
    std::is_same_v<T, bool> ? uint32_t{TORCHBRIDGE_BOOL}
    : std::is_integral_v<T>
        ? TORCHBRIDGE_DTYPE(std::is_signed_v<T> ? 0u : 1u, uint32_t{8 * sizeof(T)}, 1u)
    : std::is_same_v<T, float>                ? uint32_t{TORCHBRIDGE_FLOAT32}
    : std::is_same_v<T, double>               ? uint32_t{TORCHBRIDGE_FLOAT64}
    : std::is_same_v<T, std::complex<float>>  ? uint32_t{TORCHBRIDGE_COMPLEX64}
    : std::is_same_v<T, std::complex<double>> ? uint32_t{TORCHBRIDGE_COMPLEX128}
                                              : uint32_t{TORCHBRIDGE_OTHER};

// A pointer with sizes and strides. It owns nothing, needs no GIL, and checks no index.
template <class T, int Rank>
struct Span {
  T* data;
  std::array<int64_t, Rank> shape;
  std::array<int64_t, Rank> strides;

  template <class... Index>
  constexpr T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == Rank, "give one index for each axis");
    int64_t offset = 0;
    [[maybe_unused]] size_t axis = 0;
    ((offset += static_cast<int64_t>(index) * strides[axis++]), ...);
    return data[offset];
  }
};

// A torchbridge_array that releases itself, on any thread. Making one needs the GIL.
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
  // fit, the memory is on `device_type`, and T is const where the memory is read-only. Needs the
  // GIL. TORCHBRIDGE_CPU admits pinned memory, and TORCHBRIDGE_CUDA managed memory.
  template <class T, int Rank>
  Span<T, Rank> span(const char* name = "array", int32_t device_type = TORCHBRIDGE_CPU) const& {
    constexpr uint32_t dtype = dtype_of<std::remove_cv_t<T>>;
    static_assert(dtype != TORCHBRIDGE_OTHER, "specialise torchbridge::dtype_of for this type");
    if (array_.dtype != dtype) fail_dtype(name, dtype);
    if (array_.ndim != Rank) fail("%s: expected rank %d, got %d", name, Rank, array_.ndim);
    if (!is_on(device_type)) {
      fail("%s: expected device type %d, got %d", name, device_type, array_.device.type);
    }
    if (array_.readonly && !std::is_const_v<T>) {
      fail("%s: expected writable memory, got a read-only array", name);
    }
    if (reinterpret_cast<uintptr_t>(array_.data) % alignof(T)) {
      fail("%s: expected a pointer aligned to %zu bytes, got %p", name, alignof(T), array_.data);
    }
    Span<T, Rank> result{static_cast<T*>(array_.data), {}, {}};
    for (int axis = 0; axis < Rank; ++axis) {
      result.shape[axis] = array_.shape[axis];
      result.strides[axis] = array_.strides[axis];
    }
    return result;
  }

  // A span of a temporary would outlive its memory.
  template <class T, int Rank>
  void span(const char* = nullptr, int32_t = 0) const&& = delete;

 private:
  Array(const torchbridge_api* api, int (*fill)(PyObject*, uint32_t, torchbridge_array*),
        PyObject* object, uint32_t flags)
      : api_(api) {
    if (fill(object, flags, &array_) < 0) throw PythonError();
  }

  void take(Array& other) noexcept {
    array_ = other.array_;
    other.array_.owner = nullptr;
  }

  bool is_on(int32_t device_type) const {
    const int32_t type = array_.device.type;
    const bool pinned = type == TORCHBRIDGE_CUDA_HOST || type == TORCHBRIDGE_ROCM_HOST;
    return type == device_type || (pinned && device_type == TORCHBRIDGE_CPU) ||
           (type == TORCHBRIDGE_CUDA_MANAGED && device_type == TORCHBRIDGE_CUDA);
  }

  template <class... Values>
  [[noreturn]] static void fail(const char* format, Values... values) {
    PyErr_Format(PyExc_ValueError, format, values...);
    throw PythonError();
  }

  static const char* kind_of(uint32_t dtype) {
    constexpr const char* kinds[] = {"int", "uint", "float", "other", "bfloat", "complex", "bool"};
    const uint32_t code = dtype & 0xff;
    return dtype == TORCHBRIDGE_OTHER ? "other" : code < 7 ? kinds[code] : "float";
  }

  [[noreturn]] void fail_dtype(const char* name, uint32_t expected) const {
    fail("%s: expected dtype %s%u, got %s%u", name, kind_of(expected), expected >> 8 & 0xff,
         kind_of(array_.dtype), array_.dtype >> 8 & 0xff);
  }

  const torchbridge_api* api_;
  torchbridge_array array_;
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_HPP
