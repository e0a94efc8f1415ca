// Span in a kernel, with no Python.h on the include path.
#include <torchbridge/span.hpp>

using torchbridge::Span;

__global__ void transpose(Span<const float, 2> in, Span<float, 2> out, Span<int64_t, 0> count) {
  for (int64_t i = blockIdx.x; i < in.shape[0]; i += gridDim.x) {
    for (int64_t j = threadIdx.x; j < in.shape[1]; j += blockDim.x) out(j, i) = in(i, j);
  }
  // A kernel may also make a span of its own, and change it.
  Span<const float, 1> row{in.data, {in.shape[1]}, {in.strides[1]}};
  row.shape[0] *= in.shape[in.shape.size() - 2];
  if (blockIdx.x == 0 && threadIdx.x == 0) count() = row.size();
}

extern "C" int launch(const float* in, const int64_t* shape, const int64_t* strides, float* out,
                      int64_t* count, cudaStream_t stream) {
  // On the host, the axes still behave as std::array.
  const std::array<int64_t, 2> sizes = {shape[0], shape[1]};
  Span<const float, 2> source{in, {}, {}};
  source.shape = sizes;
  source.strides = {strides[0], strides[1]};
  const auto [rows, columns] = source.shape;
  if (source.shape != sizes) return -1;
  transpose<<<2, 32, 0, stream>>>(source, {out, {columns, rows}, {rows, 1}}, {count, {}, {}});
  return cudaGetLastError();
}
