// A torch extension's functions of three tensors, through at::Tensor and through torchbridge's
// caster.
#include <torch/csrc/utils/pybind.h>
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

}  // namespace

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
