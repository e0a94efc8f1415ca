// The example project's CUDA kernel for ctypes, so that its test needs nvcc and nothing else.
#include "../../examples/rmsnorm/src/rmsnorm_cuda.cu"

#define LAUNCHER(name, T)                                                               \
  extern "C" int name(const T* x, const T* weight, T* out, int64_t rows, int64_t width, \
                      int64_t ld, float eps, void* stream) {                            \
    try {                                                                               \
      rmsnorm_cuda<T>({{x, {{rows, width}}, {{ld, 1}}},                                 \
                       {weight, {{width}}, {{1}}},                                      \
                       {out, {{rows, width}}, {{width, 1}}},                            \
                       eps},                                                            \
                      stream);                                                          \
    } catch (const std::exception&) {                                                   \
      return 1;                                                                         \
    }                                                                                   \
    return 0;                                                                           \
  }

LAUNCHER(float32, float)
LAUNCHER(float16, Float16)
LAUNCHER(bfloat16, BFloat16)
