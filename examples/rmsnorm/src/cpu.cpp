#include "kernels.hpp"

#include <cmath>

using namespace torchbridge;

namespace {

// So many lines of this length are worth a thread.
int64_t grain_for(int64_t length) { return 32768 / (length + 1); }

template <class T>
float scale_of(const T* row, int64_t width, double eps) {
  double squares = 0;
  for (int64_t i = 0; i < width; ++i) squares += double{row[i]} * row[i];
  return static_cast<float>(1 / std::sqrt(squares / width + eps));
}

}  // namespace

void forward_on_cpu(Call& call) {
  dispatch<float, Float16, BFloat16>(call["x"].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const T *x = call.data<const T>("x"), *weight = call.data<const T>("weight");
    T* out = call.data<T>("out");
    const int64_t width = call.dim("D");
    const double eps = call.scalar<double>("eps");
    parallel_for(0, count_rows(call), grain_for(width), [&](int64_t from, int64_t to) {
      for (int64_t start = from * width; start < to * width; start += width) {
        const float scale = scale_of(x + start, width, eps);
        for (int64_t i = 0; i < width; ++i) out[start + i] = x[start + i] * scale * weight[i];
      }
    });
  });
}

void backward_on_cpu(Call& call) {
  dispatch<float, Float16, BFloat16>(call["x"].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const T *x = call.data<const T>("x"), *weight = call.data<const T>("weight");
    const T* grad_out = call.data<const T>("grad_out");
    T *grad_x = call.data<T>("grad_x"), *grad_weight = call.data<T>("grad_weight");
    float* scales = call.data<float>("scales");
    const int64_t rows = count_rows(call), width = call.dim("D");
    const double eps = call.scalar<double>("eps");
    parallel_for(0, rows, grain_for(width), [&](int64_t from, int64_t to) {
      for (int64_t row = from, start = from * width; row < to; ++row, start += width) {
        const float scale = scales[row] = scale_of(x + start, width, eps);
        double sum = 0;
        for (int64_t i = 0; i < width; ++i) sum += grad_out[start + i] * weight[i] * x[start + i];
        const auto along = static_cast<float>(sum / width) * scale * scale;
        for (int64_t i = 0; i < width; ++i) {
          grad_x[start + i] = scale * (grad_out[start + i] * weight[i] - x[start + i] * along);
        }
      }
    });
    parallel_for(0, width, grain_for(rows), [&](int64_t from, int64_t to) {
      std::vector<double> sums(to - from);
      for (int64_t row = 0, start = 0; row < rows; ++row, start += width) {
        for (int64_t i = from; i < to; ++i) {
          sums[i - from] += grad_out[start + i] * x[start + i] * scales[row];
        }
      }
      for (int64_t i = from; i < to; ++i) grad_weight[i] = static_cast<float>(sums[i - from]);
    });
  });
}
