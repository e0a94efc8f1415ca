// The two 16-bit floats, which C++17 lacks, as storage only. The kernels compute in float.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class To, class From>
To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline float widen(float value) { return value; }
inline float widen(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }
inline float widen(Float16 value) {
  const uint32_t bits = (value.bits & 0x7fffu) << 13;
  const bool finite = (value.bits & 0x7c00) != 0x7c00;
  // The factor makes up the difference between the two exponent biases.
  const float size = finite ? bit_cast<float>(bits) * 0x1p112f : bit_cast<float>(bits | 0x7f800000);
  return value.bits & 0x8000 ? -size : size;
}

// Each rounds to the nearest value, and a tie to the even one.
inline void store(float& to, float value) { to = value; }
inline void store(BFloat16& to, float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  to.bits = static_cast<uint16_t>(std::isnan(value) ? 0x7fc0 : rounded);
}
inline void store(Float16& to, float value) {
  const float size = std::fabs(value);
  int bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  if (size < 65536) {
    const int exponent = std::max(std::ilogb(size), -14);
    bits = ((exponent + 14) << 10) + static_cast<int>(std::rint(std::ldexp(size, 10 - exponent)));
  }
  to.bits = static_cast<uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}
