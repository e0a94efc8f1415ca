#include "kernels.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using torchbridge::Call;
using torchbridge::dispatch;

namespace {

constexpr int kWarp = 32, kThreads = 256;

// Every thread of the block gets the sum.
__device__ float block_sum(float value) {
  __shared__ float of_warp[kThreads / kWarp];
  for (int step = kWarp / 2; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  __syncthreads();  // The last sums may still be being read.
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  float sum = 0;
  for (const float part : of_warp) sum += part;
  return sum;
}

template <class T>
__device__ float scale_of(const T* row, int64_t width, float eps) {
  float squares = 0;
  for (int64_t i = threadIdx.x; i < width; i += kThreads) squares += float(row[i]) * float(row[i]);
  return rsqrtf(block_sum(squares) / width + eps);
}

// In these two, a block takes one row at a time.
template <class T>
__global__ void normalize(const T* x, const T* weight, T* out, int64_t rows, int64_t width,
                          float eps) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t start = row * width;
    const float scale = scale_of(x + start, width, eps);
    for (int64_t i = threadIdx.x; i < width; i += kThreads) {
      out[start + i] = T(float(x[start + i]) * scale * float(weight[i]));
    }
  }
}

template <class T>
__global__ void to_x(const T* grad_out, const T* x, const T* weight, float* scales, T* grad_x,
                     int64_t rows, int64_t width, float eps) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t start = row * width;
    const auto pull = [&](int64_t i) { return float(grad_out[start + i]) * float(weight[i]); };
    const float scale = scale_of(x + start, width, eps);
    float sum = 0;
    for (int64_t i = threadIdx.x; i < width; i += kThreads) sum += pull(i) * float(x[start + i]);
    const float along = block_sum(sum) / width * scale * scale;
    for (int64_t i = threadIdx.x; i < width; i += kThreads) {
      grad_x[start + i] = T(scale * (pull(i) - float(x[start + i]) * along));
    }
    if (threadIdx.x == 0) scales[row] = scale;
  }
}

// A block takes one column at a time.
template <class T>
__global__ void to_weight(const T* grad_out, const T* x, const float* scales, T* grad_weight,
                          int64_t rows, int64_t width) {
  for (int64_t i = blockIdx.x; i < width; i += gridDim.x) {
    float sum = 0;
    for (int64_t row = threadIdx.x; row < rows; row += kThreads) {
      sum += float(grad_out[row * width + i]) * float(x[row * width + i]) * scales[row];
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) grad_weight[i] = T(sum);
  }
}

template <class... Parameters, class... Arguments>
void launch(const Call& call, int64_t lines, void (*kernel)(Parameters...), Arguments... all) {
  if (lines == 0) return;
  const unsigned blocks = lines < 65535 ? static_cast<unsigned>(lines) : 65535;
  kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(call.stream())>>>(all...);
  if (const cudaError_t error = cudaGetLastError()) {
    throw std::runtime_error(cudaGetErrorString(error));
  }
}

}  // namespace

void forward_on_cuda(Call& call) {
  dispatch<float, __half, __nv_bfloat16>(call["x"].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const int64_t rows = count_rows(call);
    launch(call, rows, normalize<T>, call.data<const T>("x"), call.data<const T>("weight"),
           call.data<T>("out"), rows, call.dim("D"), call.scalar<float>("eps"));
  });
}

void backward_on_cuda(Call& call) {
  dispatch<float, __half, __nv_bfloat16>(call["x"].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const T *grad_out = call.data<const T>("grad_out"), *x = call.data<const T>("x");
    float* scales = call.data<float>("scales");
    const int64_t rows = count_rows(call), width = call.dim("D");
    launch(call, rows, to_x<T>, grad_out, x, call.data<const T>("weight"), scales,
           call.data<T>("grad_x"), rows, width, call.scalar<float>("eps"));
    launch(call, width, to_weight<T>, grad_out, x, scales, call.data<T>("grad_weight"), rows,
           width);
  });
}
