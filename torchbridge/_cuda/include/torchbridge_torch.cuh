// Torch's names for element types, which device code uses to choose a type or a specialisation.
// clang-format off
#include "torchbridge_scalar.cuh"

namespace torchbridge {
template <class T> struct Widened { using type = T; };
template <class Raw> struct Widened<Scalar<Raw>> { using type = float; };
template <class T, class = int> struct Accumulator : Widened<T> {};
template <class T> struct Accumulator<T, typename torchbridge_integer<T>::type> { using type = int64_t; };
template <> struct Accumulator<bool, int> { using type = bool; };
template <class T, bool OnCuda> struct AccumulatorOn : Accumulator<T> {};
template <> struct AccumulatorOn<float, false> { using type = double; };
}

namespace c10 {
using Half = torchbridge::Scalar<__half>;
using BFloat16 = torchbridge::Scalar<__nv_bfloat16>;
using Float8_e4m3fn = __nv_fp8_e4m3;
using Float8_e5m2 = __nv_fp8_e5m2;
struct Float8_e4m3fnuz;  // CUDA has no such types, so code may only compare with these.
struct Float8_e5m2fnuz;
}

namespace at {
using namespace c10;
template <class T> using opmath_type = typename torchbridge::Widened<T>::type;
template <class T, bool OnCuda> using acc_type = typename torchbridge::AccumulatorOn<T, OnCuda>::type;
}
