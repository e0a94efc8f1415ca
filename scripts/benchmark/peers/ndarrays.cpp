// nanobind functions of three arrays, through nb::ndarray and through torchbridge's caster.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <torchbridge/nanobind.hpp>

namespace nb = nanobind;

namespace {

const void* volatile sink;

template <class Input, class Last = Input>
void take(Input a, Input b, Last c) {
  sink = a.data();
  sink = b.data();
  sink = c.data();
}

}  // namespace

NB_MODULE(ndarrays, module) {
  using Tensor = torchbridge::Tensor<const float, 3>;
  module.def("take", take<nb::ndarray<>>);
  module.def("constrained", take<nb::ndarray<const float, nb::ndim<3>, nb::device::cpu>>);
  module.def("address_of", [](nb::ndarray<nb::ro> array) { return uintptr_t(array.data()); });
  module.def("caster", take<Tensor>);
  module.def("caster_writing", take<Tensor, torchbridge::Tensor<float, 3>>);
}
