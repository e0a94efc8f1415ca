// A torch extension's functions of three tensors, through at::Tensor and through torchbridge's
// caster, and the benchmark's RMSNorm as an operator on at::Tensor.
#include <ATen/ops/empty_like.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
#include <torchbridge/pybind11.hpp>

namespace {

const void* volatile sink;

// What Tensor<const float, 3> requires. const_data_ptr checks that there is storage.
const float* checked(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.scalar_type() == at::kFloat, "expected float32");
  TORCH_CHECK(tensor.dim() == 3, "expected rank 3");
  TORCH_CHECK(tensor.is_cpu(), "expected the CPU");
  TORCH_CHECK(tensor.layout() == at::kStrided, "expected a strided tensor");
  TORCH_CHECK(!tensor.is_neg() && !tensor.is_conj(), "expected no lazy bit");
  const float* data = tensor.const_data_ptr<float>();
  TORCH_CHECK(reinterpret_cast<uintptr_t>(data) % alignof(float) == 0, "expected alignment");
  return data;
}

at::Tensor norm(const at::Tensor& x, const at::Tensor& weight, double eps) {
  TORCH_CHECK(x.scalar_type() == at::kHalf || x.scalar_type() == at::kBFloat16, "x: dtype");
  TORCH_CHECK(weight.scalar_type() == x.scalar_type(), "weight: dtype");
  TORCH_CHECK(x.dim() == 2 && weight.dim() == 1, "rank");
  TORCH_CHECK(x.stride(1) == 1 && x.size(1) % 8 == 0 && x.stride(0) % 8 == 0, "x: layout");
  TORCH_CHECK(weight.size(0) == x.size(1) && weight.is_contiguous(), "weight: layout");
  TORCH_CHECK(weight.device() == x.device(), "weight: device");
  TORCH_CHECK(reinterpret_cast<uintptr_t>(x.const_data_ptr()) % 16 == 0, "x: alignment");
  at::Tensor out = at::empty_like(x);
  sink = weight.const_data_ptr();
  sink = eps > 0 ? out.mutable_data_ptr() : nullptr;
  return out;
}

}  // namespace

TORCH_LIBRARY(aten_peer, library) {
  library.def("norm(Tensor x, Tensor weight, float eps) -> Tensor");
}
TORCH_LIBRARY_IMPL(aten_peer, CPU, library) { library.impl("norm", norm); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using Tensor = torchbridge::Tensor<const float, 3>;
  module.def("aten", [](const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) {
    sink = checked(a);
    sink = checked(b);
    sink = checked(c);
  });
  module.def("caster", [](const Tensor& a, const Tensor& b, const Tensor& c) {
    sink = a.data();
    sink = b.data();
    sink = c.data();
  });
}
