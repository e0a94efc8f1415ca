#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <stdexcept>

#include "rmsnorm.hpp"

namespace {

constexpr int kWarp = 32, kThreads = 256;
constexpr int64_t kMostBlocks = 65535;

__device__ float get(float value) { return value; }
__device__ float get(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
__device__ float get(BFloat16 value) { return __bfloat162float(__ushort_as_bfloat16(value.bits)); }

__device__ void put(float& to, float value) { to = value; }
__device__ void put(Float16& to, float value) { to.bits = __half_as_ushort(__float2half(value)); }
__device__ void put(BFloat16& to, float value) {
  to.bits = __bfloat16_as_ushort(__float2bfloat16(value));
}

// Every thread of the block gets the sum.
__device__ float block_sum(float value) {
  __shared__ float of_warp[kThreads / kWarp];
  for (int step = kWarp / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  __syncthreads();  // The last row's sums may still be being read.
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  float sum = 0;
  for (const float part : of_warp) sum += part;
  return sum;
}

// A block takes one row at a time.
template <class T>
__global__ void normalize(torchbridge::Span<const T, 2> x, torchbridge::Span<const T, 1> weight,
                          torchbridge::Span<T, 2> out, float eps) {
  const int64_t rows = x.shape[0], width = x.shape[1];
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    float squares = 0;
    for (int64_t i = threadIdx.x; i < width; i += kThreads) {
      squares += get(x(row, i)) * get(x(row, i));
    }
    const float scale = rsqrtf(block_sum(squares) / width + eps);
    for (int64_t i = threadIdx.x; i < width; i += kThreads) {
      put(out(row, i), get(x(row, i)) * scale * get(weight(i)));
    }
  }
}

}  // namespace

template <class T>
void rmsnorm_cuda(const Operands<T>& operands, void* stream) {
  const auto& [x, weight, out, eps] = operands;
  if (x.size() == 0) return;
  const auto blocks = static_cast<unsigned>(std::min(x.shape[0], kMostBlocks));
  normalize<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(x, weight, out, eps);
  if (const cudaError_t error = cudaGetLastError()) {
    throw std::runtime_error(cudaGetErrorString(error));
  }
}

template void rmsnorm_cuda(const Operands<float>&, void*);
template void rmsnorm_cuda(const Operands<Float16>&, void*);
template void rmsnorm_cuda(const Operands<BFloat16>&, void*);
