// The dtypes of C++ types, and the names of dtypes and devices. None of it needs the GIL.
#ifndef TORCHBRIDGE_TYPES_HPP
#define TORCHBRIDGE_TYPES_HPP

#include "../torchbridge.h"

#include <complex>
#include <cstdint>
#include <type_traits>

// Declared here, so that CUDA's headers may come before this one, after it, or not at all.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;

namespace torchbridge {
namespace detail {

template <int ExponentBits>
class Half;  // halves.hpp has it.

template <class T>
constexpr uint32_t builtin_dtype() {
  using std::is_same_v;
  uint32_t dtype = TORCHBRIDGE_OTHER;
  if constexpr (std::is_integral_v<T>) {
    dtype = TORCHBRIDGE_DTYPE(std::is_signed_v<T> ? 0u : 1u, uint32_t{8 * sizeof(T)}, 1u);
  }
  if (is_same_v<T, bool>) dtype = TORCHBRIDGE_BOOL;
  if (is_same_v<T, float>) dtype = TORCHBRIDGE_FLOAT32;
  if (is_same_v<T, double>) dtype = TORCHBRIDGE_FLOAT64;
  if (is_same_v<T, std::complex<float>>) dtype = TORCHBRIDGE_COMPLEX64;
  if (is_same_v<T, std::complex<double>>) dtype = TORCHBRIDGE_COMPLEX128;
  if (is_same_v<T, ::__half> || is_same_v<T, Half<5>>) dtype = TORCHBRIDGE_FLOAT16;
  if (is_same_v<T, ::__nv_bfloat16> || is_same_v<T, Half<8>>) dtype = TORCHBRIDGE_BFLOAT16;
  if (is_same_v<T, ::__nv_fp8_e4m3>) dtype = TORCHBRIDGE_FLOAT8_E4M3FN;
  if (is_same_v<T, ::__nv_fp8_e5m2>) dtype = TORCHBRIDGE_FLOAT8_E5M2;
  if (is_same_v<T, ::__nv_fp8_e8m0>) dtype = TORCHBRIDGE_FLOAT8_E8M0FNU;
#ifndef __CUDACC__
  // The types of <stdfloat>. Before GCC 13, only x86 has _Float16 in C++.
#if defined(__FLT16_MAX__) && (defined(__clang__) || __GNUC__ >= 13 || defined(__SSE2__))
  if (__extension__ is_same_v<T, _Float16>) dtype = TORCHBRIDGE_FLOAT16;
#endif
#ifdef __STDCPP_BFLOAT16_T__
  if (is_same_v<T, decltype(0.0bf16)>) dtype = TORCHBRIDGE_BFLOAT16;
#endif
#ifdef __STDCPP_FLOAT32_T__
  if (is_same_v<T, _Float32>) dtype = TORCHBRIDGE_FLOAT32;
#endif
#ifdef __STDCPP_FLOAT64_T__
  if (is_same_v<T, _Float64>) dtype = TORCHBRIDGE_FLOAT64;
#endif
#endif
  return dtype;
}

struct Named {
  uint32_t code;
  const char* name;
};

// Signatures need these at compile time, and torchbridge itself reads them. The commonest are
// first.
inline constexpr Named kDtypeNames[] = {
    {TORCHBRIDGE_FLOAT32, "float32"},
    {TORCHBRIDGE_FLOAT16, "float16"},
    {TORCHBRIDGE_BFLOAT16, "bfloat16"},
    {TORCHBRIDGE_FLOAT64, "float64"},
    {TORCHBRIDGE_INT64, "int64"},
    {TORCHBRIDGE_INT32, "int32"},
    {TORCHBRIDGE_BOOL, "bool"},
    {TORCHBRIDGE_UINT8, "uint8"},
    {TORCHBRIDGE_INT8, "int8"},
    {TORCHBRIDGE_INT16, "int16"},
    {TORCHBRIDGE_UINT16, "uint16"},
    {TORCHBRIDGE_UINT32, "uint32"},
    {TORCHBRIDGE_UINT64, "uint64"},
    {TORCHBRIDGE_COMPLEX32, "complex32"},
    {TORCHBRIDGE_COMPLEX64, "complex64"},
    {TORCHBRIDGE_COMPLEX128, "complex128"},
    {TORCHBRIDGE_FLOAT8_E4M3FN, "float8_e4m3fn"},
    {TORCHBRIDGE_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz"},
    {TORCHBRIDGE_FLOAT8_E5M2, "float8_e5m2"},
    {TORCHBRIDGE_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz"},
    {TORCHBRIDGE_FLOAT8_E8M0FNU, "float8_e8m0fnu"},
    {TORCHBRIDGE_FLOAT4_E2M1FN_X2, "float4_e2m1fn_x2"},
    {TORCHBRIDGE_DTYPE(7u, 8u, 1u), "float8_e3m4"},
    {TORCHBRIDGE_DTYPE(8u, 8u, 1u), "float8_e4m3"},
    {TORCHBRIDGE_DTYPE(9u, 8u, 1u), "float8_e4m3b11fnuz"},
};

inline constexpr Named kDeviceNames[] = {
    {TORCHBRIDGE_CPU, "cpu"},
    {TORCHBRIDGE_CUDA, "cuda"},
    {TORCHBRIDGE_CUDA_HOST, "cpu (pinned)"},
    {TORCHBRIDGE_ROCM, "hip"},
    {TORCHBRIDGE_ROCM_HOST, "cpu (pinned)"},
    {TORCHBRIDGE_EXTENSION, "privateuseone"},
    {TORCHBRIDGE_CUDA_MANAGED, "cuda (managed)"},
    {TORCHBRIDGE_XPU, "xpu"},
};

template <size_t Count>
constexpr const char* name_in(const Named (&names)[Count], uint32_t code) {
  for (const Named& named : names) {
    if (named.code == code) return named.name;
  }
  return "other";
}

constexpr const char* dtype_name(uint32_t dtype) { return name_in(kDtypeNames, dtype); }
constexpr const char* device_name(int32_t type) {
  return name_in(kDeviceNames, static_cast<uint32_t>(type));
}

// The CPU admits pinned memory, and CUDA managed memory.
constexpr bool is_on(torchbridge_device device, int32_t type) {
  const bool pinned = device.type == TORCHBRIDGE_CUDA_HOST || device.type == TORCHBRIDGE_ROCM_HOST;
  return device.type == type || (pinned && type == TORCHBRIDGE_CPU) ||
         (device.type == TORCHBRIDGE_CUDA_MANAGED && type == TORCHBRIDGE_CUDA);
}

}  // namespace detail

// In place of a type of device, such as TORCHBRIDGE_CPU.
inline constexpr int32_t kAnyDevice = 0;

// The dtype of a C++ type. Specialise it for your own.
template <class T>
inline constexpr uint32_t dtype_of = detail::builtin_dtype<T>();

namespace detail {

template <class T>
constexpr uint32_t element_dtype() {
  constexpr uint32_t dtype = dtype_of<std::remove_cv_t<T>>;
  static_assert(dtype != TORCHBRIDGE_OTHER, "specialise torchbridge::dtype_of for this type");
  return dtype;
}

}  // namespace detail
}  // namespace torchbridge

#endif  // TORCHBRIDGE_TYPES_HPP
