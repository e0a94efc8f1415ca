// What the C headers give to device code, where NVRTC has none of them. Every source gets it. The
// integer types are those that libcu++ declares under NVRTC, since the two must agree.
// clang-format off

typedef signed char int8_t, int_least8_t, int_fast8_t;
typedef unsigned char uint8_t, uint_least8_t, uint_fast8_t;
typedef short int16_t, int_least16_t, int_fast16_t;
typedef unsigned short uint16_t, uint_least16_t, uint_fast16_t;
typedef int int32_t, int_least32_t, int_fast32_t;
typedef unsigned int uint32_t, uint_least32_t, uint_fast32_t;
typedef long long int64_t, int_least64_t, int_fast64_t, intptr_t, intmax_t;
typedef unsigned long long uint64_t, uint_least64_t, uint_fast64_t, uintptr_t, uintmax_t;
typedef float float_t;
typedef double double_t;
typedef ptrdiff_t ssize_t;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;

// These are literals with no cast, so that #if can read them.
#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#if '\xff' < 0
#define CHAR_MAX SCHAR_MAX
#define CHAR_MIN SCHAR_MIN
#else
#define CHAR_MAX UCHAR_MAX
#define CHAR_MIN 0
#endif
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffu
#ifdef __LP64__
#define LONG_MAX 0x7fffffffffffffffl
#define ULONG_MAX 0xfffffffffffffffful
#define SIZE_MAX ULONG_MAX
#define PTRDIFF_MAX LONG_MAX
#else
#define LONG_MAX 0x7fffffffl
#define ULONG_MAX 0xfffffffful
#define SIZE_MAX ULLONG_MAX
#define PTRDIFF_MAX LLONG_MAX
#endif
#define LONG_MIN (-LONG_MAX - 1)
#define PTRDIFF_MIN (-PTRDIFF_MAX - 1)
#define LLONG_MAX 0x7fffffffffffffffll
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 0xffffffffffffffffull

#define INT8_MIN SCHAR_MIN
#define INT8_MAX SCHAR_MAX
#define UINT8_MAX UCHAR_MAX
#define INT16_MIN SHRT_MIN
#define INT16_MAX SHRT_MAX
#define UINT16_MAX USHRT_MAX
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LLONG_MIN
#define INT64_MAX LLONG_MAX
#define UINT64_MAX ULLONG_MAX
#define INT_LEAST8_MIN SCHAR_MIN
#define INT_LEAST8_MAX SCHAR_MAX
#define UINT_LEAST8_MAX UCHAR_MAX
#define INT_LEAST16_MIN SHRT_MIN
#define INT_LEAST16_MAX SHRT_MAX
#define UINT_LEAST16_MAX USHRT_MAX
#define INT_LEAST32_MIN INT_MIN
#define INT_LEAST32_MAX INT_MAX
#define UINT_LEAST32_MAX UINT_MAX
#define INT_LEAST64_MIN LLONG_MIN
#define INT_LEAST64_MAX LLONG_MAX
#define UINT_LEAST64_MAX ULLONG_MAX
#define INT_FAST8_MIN SCHAR_MIN
#define INT_FAST8_MAX SCHAR_MAX
#define UINT_FAST8_MAX UCHAR_MAX
#define INT_FAST16_MIN SHRT_MIN
#define INT_FAST16_MAX SHRT_MAX
#define UINT_FAST16_MAX USHRT_MAX
#define INT_FAST32_MIN INT_MIN
#define INT_FAST32_MAX INT_MAX
#define UINT_FAST32_MAX UINT_MAX
#define INT_FAST64_MIN LLONG_MIN
#define INT_FAST64_MAX LLONG_MAX
#define UINT_FAST64_MAX ULLONG_MAX
#define INTPTR_MIN LLONG_MIN
#define INTPTR_MAX LLONG_MAX
#define UINTPTR_MAX ULLONG_MAX
#define INTMAX_MIN LLONG_MIN
#define INTMAX_MAX LLONG_MAX
#define UINTMAX_MAX ULLONG_MAX
#define INT8_C(value) value
#define UINT8_C(value) value
#define INT16_C(value) value
#define UINT16_C(value) value
#define INT32_C(value) value
#define UINT32_C(value) value##u
#define INT64_C(value) value##ll
#define UINT64_C(value) value##ull
#define INTMAX_C(value) value##ll
#define UINTMAX_C(value) value##ull
#define PRId32 "d"
#define PRIi32 "i"
#define PRIu32 "u"
#define PRIx32 "x"
#define PRIX32 "X"
#define PRId64 "lld"
#define PRIi64 "lli"
#define PRIu64 "llu"
#define PRIx64 "llx"
#define PRIX64 "llX"

#define FLT_RADIX 2
#define FLT_EVAL_METHOD 0
#define FLT_ROUNDS 1
#define FLT_MANT_DIG 24
#define FLT_DIG 6
#define FLT_DECIMAL_DIG 9
#define FLT_MIN_EXP (-125)
#define FLT_MAX_EXP 128
#define FLT_MIN_10_EXP (-37)
#define FLT_MAX_10_EXP 38
#define FLT_MAX 3.4028234663852886e38f
#define FLT_MIN 1.1754943508222875e-38f
#define FLT_TRUE_MIN 1.401298464324817e-45f
#define FLT_EPSILON 1.1920928955078125e-7f
#define FLT_HAS_SUBNORM 1
#define DBL_MANT_DIG 53
#define DBL_DIG 15
#define DBL_DECIMAL_DIG 17
#define DBL_MIN_EXP (-1021)
#define DBL_MAX_EXP 1024
#define DBL_MIN_10_EXP (-307)
#define DBL_MAX_10_EXP 308
#define DBL_MAX 1.7976931348623157e308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_TRUE_MIN 4.9406564584124654e-324
#define DBL_EPSILON 2.220446049250313e-16
#define DBL_HAS_SUBNORM 1

#include "torchbridge_infinity.cuh"
#define HUGE_VALF __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VAL __builtin_bit_cast(double, 0x7ff0000000000000ll)
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

// nvcc takes GCC's spellings.
#define __asm__ asm
#define __volatile__ volatile
#define __extension__

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
// <cuda.h> gives it the same value. It is here since many kernels got it through torch's headers.
#define CUDA_VERSION CUDART_VERSION

// NVRTC's functions take floats or doubles. C++ also takes integers and mixed types, as doubles.
template <class T, class = decltype(T(1) % T(1)), bool = __is_class(T)> struct torchbridge_integer {};
template <class T, class Rest> struct torchbridge_integer<T, Rest, false> { using type = int; };
template <class T, class = decltype(T(0.5) * 2), bool = __is_class(T)> struct torchbridge_number {};
template <class T, class Twice> struct torchbridge_number<T, Twice, false> { using type = int; };
#define TORCHBRIDGE_UNARY(f) \
  template <class T, typename torchbridge_integer<T>::type = 0> \
  auto f(T x) -> decltype(f(0.0)) { return f(double(x)); }
#define TORCHBRIDGE_BINARY(f) \
  template <class A, class B, typename torchbridge_number<A>::type = 0, \
            typename torchbridge_number<B>::type = 0> \
  double f(A a, B b) { return f(double(a), double(b)); }
TORCHBRIDGE_UNARY(acos) TORCHBRIDGE_UNARY(acosh) TORCHBRIDGE_UNARY(asin) TORCHBRIDGE_UNARY(asinh)
TORCHBRIDGE_UNARY(atan) TORCHBRIDGE_UNARY(atanh) TORCHBRIDGE_UNARY(cbrt) TORCHBRIDGE_UNARY(ceil)
TORCHBRIDGE_UNARY(cos) TORCHBRIDGE_UNARY(cosh) TORCHBRIDGE_UNARY(erf) TORCHBRIDGE_UNARY(erfc)
TORCHBRIDGE_UNARY(exp) TORCHBRIDGE_UNARY(exp2) TORCHBRIDGE_UNARY(expm1) TORCHBRIDGE_UNARY(fabs)
TORCHBRIDGE_UNARY(floor) TORCHBRIDGE_UNARY(ilogb) TORCHBRIDGE_UNARY(lgamma)
TORCHBRIDGE_UNARY(llrint) TORCHBRIDGE_UNARY(llround) TORCHBRIDGE_UNARY(log) TORCHBRIDGE_UNARY(log10)
TORCHBRIDGE_UNARY(log1p) TORCHBRIDGE_UNARY(log2) TORCHBRIDGE_UNARY(logb) TORCHBRIDGE_UNARY(lrint)
TORCHBRIDGE_UNARY(lround) TORCHBRIDGE_UNARY(nearbyint) TORCHBRIDGE_UNARY(rint)
TORCHBRIDGE_UNARY(round) TORCHBRIDGE_UNARY(sin) TORCHBRIDGE_UNARY(sinh) TORCHBRIDGE_UNARY(sqrt)
TORCHBRIDGE_UNARY(tan) TORCHBRIDGE_UNARY(tanh) TORCHBRIDGE_UNARY(tgamma) TORCHBRIDGE_UNARY(trunc)
TORCHBRIDGE_UNARY(isfinite) TORCHBRIDGE_UNARY(isinf) TORCHBRIDGE_UNARY(isnan)
TORCHBRIDGE_UNARY(signbit)
TORCHBRIDGE_BINARY(atan2) TORCHBRIDGE_BINARY(copysign) TORCHBRIDGE_BINARY(fdim)
TORCHBRIDGE_BINARY(fmax) TORCHBRIDGE_BINARY(fmin) TORCHBRIDGE_BINARY(fmod) TORCHBRIDGE_BINARY(hypot)
TORCHBRIDGE_BINARY(nextafter) TORCHBRIDGE_BINARY(pow) TORCHBRIDGE_BINARY(remainder)

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::int_least8_t, ::int_least16_t, ::int_least32_t, ::int_least64_t, ::uint_least8_t;
using ::uint_least16_t, ::uint_least32_t, ::uint_least64_t, ::int_fast8_t, ::int_fast16_t;
using ::int_fast32_t, ::int_fast64_t, ::uint_fast8_t, ::uint_fast16_t, ::uint_fast32_t;
using ::uint_fast64_t, ::intptr_t, ::uintptr_t, ::intmax_t, ::uintmax_t, ::ptrdiff_t, ::size_t;
using ::float_t, ::double_t, ::clock_t;
using ::acos, ::acosf, ::acosh, ::acoshf, ::asin, ::asinf, ::asinh, ::asinhf, ::atan, ::atanf;
using ::atanh, ::atanhf, ::cbrt, ::cbrtf, ::ceil, ::ceilf, ::cos, ::cosf, ::cosh, ::coshf, ::erf;
using ::erff, ::erfc, ::erfcf, ::exp, ::expf, ::exp2, ::exp2f, ::expm1, ::expm1f, ::fabs, ::fabsf;
using ::floor, ::floorf, ::ilogb, ::ilogbf, ::lgamma, ::lgammaf, ::llrint, ::llrintf, ::llround;
using ::llroundf, ::log, ::logf, ::log10, ::log10f, ::log1p, ::log1pf, ::log2, ::log2f, ::logb;
using ::logbf, ::lrint, ::lrintf, ::lround, ::lroundf, ::nearbyint, ::nearbyintf, ::rint, ::rintf;
using ::round, ::roundf, ::sin, ::sinf, ::sinh, ::sinhf, ::sqrt, ::sqrtf, ::tan, ::tanf, ::tanh;
using ::tanhf, ::tgamma, ::tgammaf, ::trunc, ::truncf, ::atan2, ::atan2f, ::copysign, ::copysignf;
using ::fdim, ::fdimf, ::fmax, ::fmaxf, ::fmin, ::fminf, ::fmod, ::fmodf, ::hypot, ::hypotf;
using ::nextafter, ::nextafterf, ::pow, ::powf, ::remainder, ::remainderf, ::fma, ::fmaf, ::frexp;
using ::frexpf, ::ldexp, ::ldexpf, ::modf, ::modff, ::nan, ::nanf, ::remquo, ::remquof, ::scalbln;
using ::scalblnf, ::scalbn, ::scalbnf;
using ::isfinite, ::isinf, ::isnan, ::signbit, ::abs, ::labs, ::llabs, ::clock, ::free, ::malloc;
using ::memcpy, ::memset, ::printf;
using nullptr_t = decltype(nullptr);
// <algorithm> has these, but they are too common to wait for libcu++.
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) {
  return x < low ? low : high < x ? high : x;
}
template <class T> constexpr T min(initializer_list<T> all) {
  T least = *all.begin();
  for (const T& one : all) least = one < least ? one : least;
  return least;
}
template <class T> constexpr T max(initializer_list<T> all) {
  T most = *all.begin();
  for (const T& one : all) most = most < one ? one : most;
  return most;
}
}  // namespace std
