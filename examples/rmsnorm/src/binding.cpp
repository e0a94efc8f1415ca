#include <torchbridge/nanobind.hpp>

#include <stdexcept>

#include "rmsnorm.hpp"

namespace nb = nanobind;
namespace tb = torchbridge;
using namespace nb::literals;

template <>
inline constexpr uint32_t tb::dtype_of<Float16> = TORCHBRIDGE_FLOAT16;
template <>
inline constexpr uint32_t tb::dtype_of<BFloat16> = TORCHBRIDGE_BFLOAT16;

static const tb::Signature signature(
    "D % 8 == 0", "ld % 8 == 0",
    tb::Spec("x").dtype("float32, float16, bfloat16").shape("T, D").strides("ld, 1").align(16),
    tb::Spec("weight").like("x").shape("D").contiguous(),
    tb::Spec("out").like("x").allocate().restrict());

tb::Outputs norm(nb::handle x, nb::handle weight, float eps, nb::handle out, nb::handle stream) {
  auto args = signature.bind({x, weight, out}, stream);
  tb::dispatch<float, Float16, BFloat16>(args[0].dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const Operands<T> operands{args.span<const T, 2>(0), args.span<const T, 1>(1),
                               args.span<T, 2>(2), eps};
    const nb::gil_scoped_release unlocked;
    if (args.device().type == TORCHBRIDGE_CPU) return rmsnorm_cpu(operands);
    if constexpr (kHasCuda) {
      if (args.device().type == TORCHBRIDGE_CUDA) return rmsnorm_cuda(operands, args.stream());
    }
    throw std::invalid_argument("this build has no kernel for that device; pass CPU arrays");
  });
  return args.finish();
}

NB_MODULE(rmsnorm, m) {
  m.def("rmsnorm", norm, "x"_a, "weight"_a, "eps"_a = 1e-6, "out"_a = nb::none(),
        "stream"_a = nb::none(), "Normalises each row of x into out, or into a new tensor.");
  m.attr("has_cuda") = kHasCuda;
}
