// The two 16-bit floats, which C++17 lacks. Only operator.hpp includes this header, since many
// programs have such types of their own. It needs no Python.h.
#ifndef TORCHBRIDGE_HALVES_HPP
#define TORCHBRIDGE_HALVES_HPP

#include "span.hpp"

#include <cstring>

namespace torchbridge {
namespace detail {

// It converts to and from float, in which its arithmetic is done. Neither conversion depends on the
// processor's rounding mode, or on whether that flushes small numbers to zero.
template <int ExponentBits>
class Half {
 public:
  Half() = default;
  // To the nearest value, and a tie to the even one.
  TORCHBRIDGE_HOST_DEVICE Half(float value) {
    const auto all = copied<uint32_t>(value);
    bits_ = static_cast<uint16_t>((all >> 16 & 0x8000) | narrowed(all & 0x7fffffff));
  }

  TORCHBRIDGE_HOST_DEVICE operator float() const {
    if constexpr (kBiasGap == 0) {
      return copied<float>(uint32_t{bits_} << 16);
    } else {
      const uint32_t size = bits_ & 0x7fffu;
      const uint32_t wide = size >= kInfinity ? size << kDropped | 0x7f800000
                            : size >> (23 - kDropped)
                                ? (size << kDropped) + (kBiasGap << 23)
                                : copied<uint32_t>(static_cast<float>(size) / (1 << 24));
      return copied<float>((bits_ & 0x8000u) << 16 | wide);
    }
  }

  TORCHBRIDGE_HOST_DEVICE Half& operator+=(float other) { return *this = float{*this} + other; }
  TORCHBRIDGE_HOST_DEVICE Half& operator-=(float other) { return *this = float{*this} - other; }
  TORCHBRIDGE_HOST_DEVICE Half& operator*=(float other) { return *this = float{*this} * other; }
  TORCHBRIDGE_HOST_DEVICE Half& operator/=(float other) { return *this = float{*this} / other; }

 private:
  static constexpr uint32_t kDropped = 8 + ExponentBits;  // Of a float's 23 bits of fraction.
  static constexpr uint32_t kBiasGap = 128 - (1 << (ExponentBits - 1));
  static constexpr uint32_t kInfinity = 0x8000 - (1 << (15 - ExponentBits));

  template <class To, class From>
  TORCHBRIDGE_HOST_DEVICE static To copied(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
  }

  TORCHBRIDGE_HOST_DEVICE static uint32_t rounded(uint32_t number, uint32_t dropped) {
    return (number + (1u << (dropped - 1)) - 1 + (number >> dropped & 1)) >> dropped;
  }

  TORCHBRIDGE_HOST_DEVICE static uint32_t narrowed(uint32_t size) {
    if (size > 0x7f800000) return kInfinity | kInfinity >> 1;  // A quiet NaN.
    if constexpr (kBiasGap != 0) {
      if (const uint32_t exponent = size >> 23; exponent <= kBiasGap) {
        const uint32_t dropped = kDropped + 1 + kBiasGap - exponent;
        return dropped > 24 ? 0 : rounded((size & 0x7fffff) | 0x800000, dropped);
      }
    }
    const uint32_t narrow = rounded(size - (kBiasGap << 23), kDropped);
    return narrow < kInfinity ? narrow : kInfinity;
  }

  uint16_t bits_;
};

}  // namespace detail

using Float16 = detail::Half<5>;
using BFloat16 = detail::Half<8>;

}  // namespace torchbridge

#endif  // TORCHBRIDGE_HALVES_HPP
