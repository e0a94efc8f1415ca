// For each row, with scale = 1 / sqrt(mean(x * x) + eps) and pull = grad_out * weight:
//
//   out = x * scale * weight
//   grad_x = scale * (pull - x * scale * scale * mean(pull * x))
//   grad_weight = the sum over the rows of grad_out * x * scale
#pragma once

#include <torchbridge/operator.hpp>

void forward_on_cpu(torchbridge::Call& call);
void backward_on_cpu(torchbridge::Call& call);
void forward_on_cuda(torchbridge::Call& call);
void backward_on_cuda(torchbridge::Call& call);

inline int64_t count_rows(const torchbridge::Call& call) {
  int64_t rows = 1;
  for (const int64_t size : call.axes("B")) rows *= size;
  return rows;
}
