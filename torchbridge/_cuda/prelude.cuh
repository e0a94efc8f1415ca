// NVRTC reads this before the user's source. It stands in for the standard headers that
// compiler.py lists, of which NVRTC has none, and it tells Python the types of a kernel's parameters.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
typedef unsigned uint;
namespace std {
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::intptr_t, ::ptrdiff_t, ::size_t;
using ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;
using ::abs, ::ceil, ::copysign, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::fmod, ::rint, ::round;
using ::acos, ::asin, ::atan, ::atan2, ::cos, ::cosh, ::hypot, ::sin, ::sinh, ::tan, ::tanh;
using ::cbrt, ::erf, ::erfc, ::exp, ::exp2, ::expm1, ::log, ::log10, ::log1p, ::log2, ::pow, ::sqrt;
using ::expf, ::fabsf, ::fmaxf, ::fminf, ::logf, ::powf, ::sqrtf, ::tanhf;
using ::isfinite, ::isinf, ::isnan, ::nearbyint, ::signbit, ::trunc;
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
}  // namespace std

#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define HUGE_VALF INFINITY
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#define FLT_MAX 3.4028234663852886e38f
#define FLT_MIN 1.1754943508222875e-38f
#define FLT_EPSILON 1.1920928955078125e-7f
#define DBL_MAX 1.7976931348623157e308
#define DBL_MIN 2.2250738585072014e-308
#define DBL_EPSILON 2.220446049250313e-16
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffu
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX 0x7fffffffffffffffll
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 0xffffffffffffffffull
#define SIZE_MAX UINT64_MAX

// clang-format off
struct __half; struct __half2; struct __nv_bfloat16; struct __nv_bfloat162;
struct __nv_fp8_e4m3; struct __nv_fp8x2_e4m3; struct __nv_fp8x4_e4m3;
struct __nv_fp8_e5m2; struct __nv_fp8x2_e5m2; struct __nv_fp8x4_e5m2; struct __nv_fp8_e8m0;

// A type's code is its place in ELEMENTS of c_types.py, plus 100 for each lane of a vector, plus
// 1000 for a pointer to that, or 2000 for a pointer to const.
template <class T, bool = __is_enum(T)> struct torchbridge_code { enum { value = 0 }; };
template <class T> struct torchbridge_code<T, true> : torchbridge_code<__underlying_type(T)> {};
template <class T> struct torchbridge_code<const T, false> : torchbridge_code<T> {};
template <class T> struct torchbridge_code<volatile T, false> : torchbridge_code<T> {};
template <class T> struct torchbridge_code<const volatile T, false> : torchbridge_code<T> {};
template <class T> struct torchbridge_code<T*, false> {
  enum { value = 1000 + (torchbridge_code<T>::value < 1000 ? torchbridge_code<T>::value : 0) };
};
template <class T> struct torchbridge_code<const T*, false> {
  enum { value = 1000 + torchbridge_code<T*>::value };
};

#define TORCHBRIDGE_CODE(T, code) \
  template <> struct torchbridge_code<T, false> { enum { value = code }; };
#define TORCHBRIDGE_CODES(T, vector, code) \
  TORCHBRIDGE_CODE(T, code) TORCHBRIDGE_CODE(vector##1, 100 + code) \
  TORCHBRIDGE_CODE(vector##2, 200 + code) TORCHBRIDGE_CODE(vector##3, 300 + code) \
  TORCHBRIDGE_CODE(vector##4, 400 + code)
TORCHBRIDGE_CODE(void, 1) TORCHBRIDGE_CODE(bool, 2) TORCHBRIDGE_CODE(char, 3)
TORCHBRIDGE_CODES(signed char, char, 4) TORCHBRIDGE_CODES(short, short, 5)
TORCHBRIDGE_CODES(int, int, 6) TORCHBRIDGE_CODES(long long, longlong, 7)
TORCHBRIDGE_CODES(long, long, (sizeof(long) == 8 ? 7 : 6))
TORCHBRIDGE_CODES(unsigned char, uchar, 8) TORCHBRIDGE_CODES(unsigned short, ushort, 9)
TORCHBRIDGE_CODES(unsigned, uint, 10) TORCHBRIDGE_CODES(unsigned long long, ulonglong, 11)
TORCHBRIDGE_CODES(unsigned long, ulong, (sizeof(long) == 8 ? 11 : 10))
TORCHBRIDGE_CODE(__half, 12) TORCHBRIDGE_CODE(__half2, 212)
TORCHBRIDGE_CODE(__nv_bfloat16, 13) TORCHBRIDGE_CODE(__nv_bfloat162, 213)
TORCHBRIDGE_CODES(float, float, 14) TORCHBRIDGE_CODES(double, double, 15)
TORCHBRIDGE_CODE(__nv_fp8_e4m3, 16) TORCHBRIDGE_CODE(__nv_fp8x2_e4m3, 216)
TORCHBRIDGE_CODE(__nv_fp8x4_e4m3, 416)
TORCHBRIDGE_CODE(__nv_fp8_e5m2, 17) TORCHBRIDGE_CODE(__nv_fp8x2_e5m2, 217)
TORCHBRIDGE_CODE(__nv_fp8x4_e5m2, 417)
TORCHBRIDGE_CODE(__nv_fp8_e8m0, 18)

// The mangled name of torchbridge_probe<torchbridge_codes_of<decltype(kernel)>::all_codes> has them.
template <int...> struct torchbridge_codes {};
template <class Kernel> struct torchbridge_codes_of;
template <class... P> struct torchbridge_codes_of<void(P...)> {
  using all_codes = torchbridge_codes<torchbridge_code<P>::value...>;
};
#if __cplusplus >= 201703L
template <class... P> struct torchbridge_codes_of<void(P...) noexcept> : torchbridge_codes_of<void(P...)> {};
#endif
template <class Codes> __global__ void torchbridge_probe() {}
