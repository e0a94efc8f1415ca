// What scalar_t(x) is for a half type. It follows the rules of torch's own: it converts to and from
// float by itself, and arithmetic with a float or a double has that wider type.
// clang-format off
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace torchbridge {

template <class Raw> struct Format;
template <> struct Format<__half> {
  static float widen(unsigned short bits) { return __half2float(__ushort_as_half(bits)); }
  static unsigned short narrow(float value) { return __half_as_ushort(__float2half_rn(value)); }
};
template <> struct Format<__nv_bfloat16> {
  static float widen(unsigned short bits) { return __bfloat162float(__ushort_as_bfloat16(bits)); }
  static unsigned short narrow(float value) { return __bfloat16_as_ushort(__float2bfloat16_rn(value)); }
};

#define TORCHBRIDGE_MIXED(op, Other, Result, Working) \
  friend Result operator op(Scalar a, Other b) { return Result(Working(a) op Working(b)); } \
  friend Result operator op(Other a, Scalar b) { return Result(Working(a) op Working(b)); }
#define TORCHBRIDGE_ARITHMETIC(op) \
  friend Scalar operator op(const Scalar& a, const Scalar& b) { return float(a) op float(b); } \
  friend Scalar& operator op##=(Scalar& a, const Scalar& b) { return a = a op b; } \
  friend float& operator op##=(float& a, const Scalar& b) { return a op##= float(b); } \
  TORCHBRIDGE_MIXED(op, float, float, float) TORCHBRIDGE_MIXED(op, double, double, double) \
  TORCHBRIDGE_MIXED(op, int, Scalar, Scalar) TORCHBRIDGE_MIXED(op, long, Scalar, Scalar) \
  TORCHBRIDGE_MIXED(op, long long, Scalar, Scalar)

template <class Raw>
struct alignas(2) Scalar {
  unsigned short x;

  struct from_bits_t {};
  static constexpr from_bits_t from_bits() { return {}; }

  Scalar() = default;
  constexpr Scalar(unsigned short bits, from_bits_t) : x(bits) {}
  Scalar(float value) : x(Format<Raw>::narrow(value)) {}
  Scalar(const Raw& raw) { memcpy(&x, &raw, sizeof x); }
  operator float() const { return Format<Raw>::widen(x); }
  operator Raw() const {
    Raw raw;
    memcpy(static_cast<void*>(&raw), &x, sizeof x);
    return raw;
  }

  friend Scalar operator-(const Scalar& a) { return -float(a); }
  TORCHBRIDGE_ARITHMETIC(+) TORCHBRIDGE_ARITHMETIC(-) TORCHBRIDGE_ARITHMETIC(*) TORCHBRIDGE_ARITHMETIC(/)

  friend Scalar __ldg(const Scalar* address) { return {__ldg(&address->x), from_bits()}; }
  friend Scalar atomicAdd(Scalar* address, Scalar value) {
    return atomicAdd(reinterpret_cast<Raw*>(address), value.operator Raw());
  }
};

}  // namespace torchbridge
