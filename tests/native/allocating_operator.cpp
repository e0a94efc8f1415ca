// Someone else's operator, which allocates its output in C++ and writes `extra` elements past it.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

using torch::stable::Tensor;

Tensor ones_like(Tensor x, int64_t extra) {
  Tensor out = torch::stable::empty_like(x);
  for (int64_t i = 0; i < x.numel() + extra; ++i) static_cast<float*>(out.data_ptr())[i] = 1;
  return out;
}

STABLE_TORCH_LIBRARY(allocating, library) {
  library.def("ones_like(Tensor x, int extra) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(allocating, CPU, library) {
  library.impl("ones_like", TORCH_BOX(&ones_like));
}
