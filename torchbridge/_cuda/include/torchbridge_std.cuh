// Puts libcu++ under std. From here on, each C++ header gives its counterpart there.
// clang-format off
#if __cplusplus >= 201703L && __has_include(<cuda/std/limits>)
#define TORCHBRIDGE_HAS_STD
#include "torchbridge/limits"
#include "torchbridge/type_traits"
#include "torchbridge/utility"
namespace std {
using namespace ::cuda::std;
// Our own functions of these names hide those of libcu++, which only this finds for a complex.
#define TORCHBRIDGE_COMPLEX(f) \
  template <class Z, class = decltype(Z().imag()), class... Rest> \
  auto f(const Z& z, const Rest&... rest) { return f(z, rest...); }
TORCHBRIDGE_COMPLEX(abs) TORCHBRIDGE_COMPLEX(exp) TORCHBRIDGE_COMPLEX(log) TORCHBRIDGE_COMPLEX(sqrt)
TORCHBRIDGE_COMPLEX(sin) TORCHBRIDGE_COMPLEX(cos) TORCHBRIDGE_COMPLEX(tanh) TORCHBRIDGE_COMPLEX(pow)
}

// Without this, each limit of a scalar_t would be 0.
template <class Raw, int Digits, int MaxExponent>
struct torchbridge_limits {
  using T = torchbridge::Scalar<Raw>;
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false;
  static constexpr bool has_infinity = true, has_quiet_NaN = true, is_bounded = true;
  static constexpr int radix = 2, digits = Digits, digits10 = (Digits - 1) * 3 / 10;
  static constexpr int max_exponent = MaxExponent, min_exponent = 3 - MaxExponent;

  static constexpr int kStep = 1 << (Digits - 1), kInfinity = 0x8000 - kStep;
  static constexpr T of(int bits) { return T(static_cast<unsigned short>(bits), T::from_bits()); }
  static constexpr T min() { return of(kStep); }
  static constexpr T max() { return of(kInfinity - 1); }
  static constexpr T lowest() { return of(0x8000 + kInfinity - 1); }
  static constexpr T epsilon() { return of((MaxExponent - Digits) * kStep); }
  static constexpr T denorm_min() { return of(1); }
  static constexpr T infinity() { return of(kInfinity); }
  static constexpr T quiet_NaN() { return of(kInfinity + kStep / 2); }
};
template <> class cuda::std::numeric_limits<torchbridge::Scalar<__half>>
    : public torchbridge_limits<__half, 11, 16> {};
template <> class cuda::std::numeric_limits<torchbridge::Scalar<__nv_bfloat16>>
    : public torchbridge_limits<__nv_bfloat16, 8, 128> {};
#endif
