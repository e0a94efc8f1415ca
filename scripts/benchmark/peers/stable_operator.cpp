// The benchmark's RMSNorm on torch's stable ABI, with checks by hand. Its launch does nothing.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

volatile uintptr_t sink;

Tensor norm(const Tensor& x, const Tensor& weight, double eps) {
  const ScalarType type = x.scalar_type();
  STD_TORCH_CHECK(type == ScalarType::Half || type == ScalarType::BFloat16, "x: dtype");
  STD_TORCH_CHECK(weight.scalar_type() == type, "weight: dtype");
  STD_TORCH_CHECK(x.dim() == 2 && weight.dim() == 1, "rank");
  const int64_t rows = x.size(0), width = x.size(1), ld = x.stride(0);
  STD_TORCH_CHECK(x.stride(1) == 1 && width % 8 == 0 && ld % 8 == 0, "x: layout");
  STD_TORCH_CHECK(weight.size(0) == width && weight.is_contiguous(), "weight: layout");
  STD_TORCH_CHECK(weight.device() == x.device(), "weight: device");
  const void* pointer = x.const_data_ptr();
  STD_TORCH_CHECK(reinterpret_cast<uintptr_t>(pointer) % 16 == 0, "x: alignment");
  Tensor out = torch::stable::empty_like(x);
  const void* pointers[] = {pointer, weight.const_data_ptr(), out.mutable_data_ptr()};
  for (const void* one : pointers) sink = reinterpret_cast<uintptr_t>(one);
  for (const int64_t size : {rows, width, ld}) sink = size;
  sink = eps > 0;
  return out;
}

}  // namespace

STABLE_TORCH_LIBRARY(stable_peer, library) {
  library.def("norm(Tensor x, Tensor weight, float eps) -> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL(stable_peer, CPU, library) { library.impl("norm", TORCH_BOX(&norm)); }
