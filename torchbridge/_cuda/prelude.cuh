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
namespace std {
using ::int16_t, ::int32_t, ::int64_t, ::int8_t, ::intptr_t, ::ptrdiff_t, ::size_t;
using ::uint16_t, ::uint32_t, ::uint64_t, ::uint8_t, ::uintptr_t;
using ::abs, ::ceil, ::cos, ::erf, ::exp, ::exp2, ::expm1, ::fabs, ::floor, ::fma, ::fmax, ::fmin;
using ::isfinite, ::isinf, ::isnan, ::log, ::log1p, ::log2, ::pow, ::round, ::sin, ::sqrt, ::tanh;
}  // namespace std

#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#define M_PI 3.14159265358979323846
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define INT_MAX 0x7fffffff
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffu
#define INT64_MAX 0x7fffffffffffffffll
#define INT64_MIN (-INT64_MAX - 1)

// clang-format off
struct __half; struct __half2; struct __nv_bfloat16; struct __nv_bfloat162;
struct __nv_fp8_e4m3; struct __nv_fp8x2_e4m3; struct __nv_fp8x4_e4m3;
struct __nv_fp8_e5m2; struct __nv_fp8x2_e5m2; struct __nv_fp8x4_e5m2; struct __nv_fp8_e8m0;

// A type's code is its place in ELEMENTS of c_types.py, plus 100 for each lane of a vector, plus
// 1000 for a pointer to that.
template <class T, bool = __is_enum(T)> struct torchbridge_code { enum { value = 0 }; };
template <class T> struct torchbridge_code<T, true> : torchbridge_code<__underlying_type(T)> {};
template <class T> struct torchbridge_code<const T, false> : torchbridge_code<T> {};
template <class T> struct torchbridge_code<volatile T, false> : torchbridge_code<T> {};
template <class T> struct torchbridge_code<const volatile T, false> : torchbridge_code<T> {};
template <class T> struct torchbridge_code<T*, false> {
  enum { value = 1000 + (torchbridge_code<T>::value < 1000 ? torchbridge_code<T>::value : 0) };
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

// The mangled name of torchbridge_probe<torchbridge_codes_of<decltype(kernel)>::type> has the codes.
template <int...> struct torchbridge_codes {};
template <class Kernel> struct torchbridge_codes_of;
template <class... P> struct torchbridge_codes_of<void(P...)> {
  using type = torchbridge_codes<torchbridge_code<P>::value...>;
};
template <class... P> struct torchbridge_codes_of<void(P...) noexcept> : torchbridge_codes_of<void(P...)> {};
template <class Codes> __global__ void torchbridge_probe() {}
