// Enough of CUDA C++ for the tests' kernels to compile for the host, where the stand-in runs them.
// Blocks run one after another. Each thread of a block is a fiber, which gives way at a barrier.
#include <ucontext.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "torchbridge/halves.hpp"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

using __half = torchbridge::Float16;
using __nv_bfloat16 = torchbridge::BFloat16;
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) int4 {
  int x, y, z, w;
};
struct dim3 {
  unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace host_cuda {

struct Barrier {
  unsigned expected = 0, arrived = 0, generation = 0;
};
struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  bool is_done;
};
constexpr size_t kStack = 1 << 16;

static Fiber fibers[1024];
static ucontext_t scheduler;
static Barrier of_block, of_warps[32];
static unsigned current;
static std::function<void()> thread_body;
static std::vector<float4> dynamic_shared;

static void open_if_full(Barrier& barrier) {
  if (barrier.arrived == barrier.expected) barrier.arrived = 0, ++barrier.generation;
}

static void wait_at(Barrier& barrier) {
  const unsigned generation = barrier.generation;
  ++barrier.arrived, open_if_full(barrier);
  while (barrier.generation == generation) swapcontext(&fibers[current].context, &scheduler);
}

// No barrier waits for a thread that has returned.
static void run_fiber() {
  thread_body();
  for (Barrier* barrier : {&of_block, &of_warps[current / 32]})
    --barrier->expected, open_if_full(*barrier);
  fibers[current].is_done = true;
}

static void select_thread(unsigned i) {
  current = i;
  threadIdx = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
}

static void run_block(unsigned threads, bool has_barriers) {
  for (unsigned i = 0; !has_barriers && i < threads; ++i) select_thread(i), thread_body();
  for (unsigned i = 0; has_barriers && i < threads; ++i) {
    Fiber& fiber = fibers[i];
    if (!fiber.stack) fiber.stack.reset(new char[kStack]);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack.get(), 0, kStack};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, run_fiber, 0);
    fiber.is_done = false, ++of_block.expected, ++of_warps[i / 32].expected;
  }
  for (unsigned i = 0; of_block.expected; i = (i + 1) % threads) {
    if (!fibers[i].is_done) select_thread(i), swapcontext(&scheduler, &fibers[i].context);
  }
}

template <class... P, size_t... I>
void launch(void (*kernel)(P...), const unsigned* sizes, void** parameters, bool has_barriers,
            std::index_sequence<I...>) {
  gridDim = {sizes[0], sizes[1], sizes[2]}, blockDim = {sizes[3], sizes[4], sizes[5]};
  dynamic_shared.assign(sizes[6] / sizeof(float4) + 1, {NAN, NAN, NAN, NAN});
  thread_body = [=] { kernel(*static_cast<P*>(parameters[I])...); };
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
        run_block(sizes[3] * sizes[4] * sizes[5], has_barriers);
    }
  }
}

template <class... P>
void launch(void (*kernel)(P...), const unsigned* sizes, void** parameters, bool has_barriers) {
  launch(kernel, sizes, parameters, has_barriers, std::index_sequence_for<P...>());
}

}  // namespace host_cuda

inline void __syncthreads() { host_cuda::wait_at(host_cuda::of_block); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int lanes) {
  using namespace host_cuda;
  static T values[1024];
  values[current] = value;
  wait_at(of_warps[current / 32]);
  value = values[current ^ lanes];
  wait_at(of_warps[current / 32]);
  return value;
}

template <class T, class U>
T atomicAdd(T* address, U value) {
  return std::exchange(*address, *address + value);
}

inline float rsqrtf(float value) { return 1 / std::sqrt(value); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

template <class To, class From>
To same_bits(From from) {
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

#define HALF_FUNCTIONS(Half, name)                                                      \
  inline float __##name##2float(Half value) { return value; }                           \
  inline Half __float2##name##_rn(float value) { return Half(value); }                  \
  inline Half __ushort_as_##name(unsigned short bits) { return same_bits<Half>(bits); } \
  inline unsigned short __##name##_as_ushort(Half value) {                              \
    return same_bits<unsigned short>(value);                                            \
  }
HALF_FUNCTIONS(__half, half)
HALF_FUNCTIONS(__nv_bfloat16, bfloat16)

using std::max, std::min;
