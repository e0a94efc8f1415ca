// An ordinary torch extension, with torch's own caster and its own copy of pybind11.
#include <torch/csrc/utils/pybind.h>
#include <torchbridge/pybind11.hpp>

namespace lib = pybind11;
using Module = lib::module_;

#include "bindings.hpp"

PYBIND11_MODULE(with_pybind11, m, lib::mod_gil_not_used()) {
  define(m, "with_pybind11");
  m.def("beside_aten", [](const at::Tensor& x, Out out) {
    fill(out, static_cast<float>(x.numel()));
    return std::make_pair(x, out);
  });
}
