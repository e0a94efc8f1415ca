// A kernel and its binding in one unit, as nvcc sees them. CUDA's headers come last on purpose.
#include <torchbridge/nanobind.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace tb = torchbridge;

static_assert(tb::dtype_of<__half> == TORCHBRIDGE_FLOAT16);
static_assert(tb::dtype_of<__nv_bfloat16> == TORCHBRIDGE_BFLOAT16);
static_assert(tb::dtype_of<__nv_fp8_e4m3> == TORCHBRIDGE_FLOAT8_E4M3FN);
static_assert(tb::dtype_of<__nv_fp8_e5m2> == TORCHBRIDGE_FLOAT8_E5M2);
#if CUDART_VERSION >= 12080
static_assert(tb::dtype_of<__nv_fp8_e8m0> == TORCHBRIDGE_FLOAT8_E8M0FNU);
#endif

template <class T>
__global__ void widen(tb::Span<const T, 1> x, tb::Span<float, 1> y) {
  for (int64_t i = threadIdx.x; i < x.size(); i += blockDim.x) y(i) = static_cast<float>(x(i));
}

static const tb::Signature widening(tb::Spec("x").shape("N").device("cuda"),
                                    tb::Spec("y").dtype("float32").shape("N").allocate());

NB_MODULE(cuda_binding, m) {
  m.def("typed", [](tb::Tensor<const __half, 1, TORCHBRIDGE_CUDA> x) {
    auto y = tb::Tensor<float, 1, TORCHBRIDGE_CUDA>::empty(x.shape(), x.device());
    widen<<<1, 32, 0, static_cast<cudaStream_t>(x.stream())>>>(x.span(), y.span());
    return y;
  });
  m.def("declared", [](nanobind::handle x) {
    auto args = widening.bind({x, nullptr});
    tb::dispatch<__nv_bfloat16, __nv_fp8_e4m3>(args[0].dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      widen<<<1, 32, 0, static_cast<cudaStream_t>(args.stream())>>>(args.span<const T, 1>(0),
                                                                    args.span<float, 1>(1));
    });
    return args.finish();
  });
}
