// out = x / sqrt(mean(x * x) + eps) * weight, for each row. The kernels know nothing of Python.
#pragma once

#include <torchbridge/span.hpp>

#include "halves.hpp"

#ifdef RMSNORM_CUDA
inline constexpr bool kHasCuda = true;
#else
inline constexpr bool kHasCuda = false;
#endif

template <class T>
struct Operands {
  torchbridge::Span<const T, 2> x;
  torchbridge::Span<const T, 1> weight;
  torchbridge::Span<T, 2> out;
  float eps;
};

template <class T>
void rmsnorm_cpu(const Operands<T>& operands) {
  const auto& [x, weight, out, eps] = operands;
  const int64_t rows = x.shape[0], width = x.shape[1];
  for (int64_t row = 0; row < rows; ++row) {
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += double{widen(x(row, i))} * widen(x(row, i));
    const auto scale = static_cast<float>(1 / std::sqrt(squares / width + eps));
    for (int64_t i = 0; i < width; ++i) {
      store(out(row, i), widen(x(row, i)) * scale * widen(weight(i)));
    }
  }
}

// Queues the kernel on a cudaStream_t of the current device.
template <class T>
void rmsnorm_cuda(const Operands<T>& operands, void* stream);
