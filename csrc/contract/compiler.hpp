// All that is particular to a compiler.
#pragma once

#include <cstdint>

#ifdef _WIN32
#include <intrin.h>
#endif

#if defined(__GNUC__) || defined(__clang__)
#define BRIDGE_COLD [[gnu::cold, gnu::noinline]]
#define BRIDGE_NOINLINE [[gnu::noinline]]
#define BRIDGE_INLINE [[gnu::always_inline]] inline
#define BRIDGE_FLAT [[gnu::flatten]]  // Inlines all that it calls, short of BRIDGE_NOINLINE.
#else
#define BRIDGE_COLD __declspec(noinline)
#define BRIDGE_NOINLINE __declspec(noinline)
#define BRIDGE_INLINE __forceinline
#define BRIDGE_FLAT
#endif

namespace bridge {

// The first three store the wrapped result, and return whether it overflowed.
#if defined(__GNUC__) || defined(__clang__)
inline bool add_overflows(int64_t a, int64_t b, int64_t& out) {
  return __builtin_add_overflow(a, b, &out);
}
inline bool subtract_overflows(int64_t a, int64_t b, int64_t& out) {
  return __builtin_sub_overflow(a, b, &out);
}
inline bool multiply_overflows(int64_t a, int64_t b, int64_t& out) {
  return __builtin_mul_overflow(a, b, &out);
}
inline int trailing_zeros(uint64_t value) { return __builtin_ctzll(value); }
#else
inline bool add_overflows(int64_t a, int64_t b, int64_t& out) {
  out = static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  return ((a ^ out) & (b ^ out)) < 0;
}
inline bool subtract_overflows(int64_t a, int64_t b, int64_t& out) {
  out = static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
  return ((a ^ b) & (a ^ out)) < 0;
}
inline bool multiply_overflows(int64_t a, int64_t b, int64_t& out) {
  out = static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
  return __mulh(a, b) != out >> 63;
}
inline int trailing_zeros(uint64_t value) {
  unsigned long index;
  _BitScanForward64(&index, value);
  return static_cast<int>(index);
}
#endif

}  // namespace bridge
