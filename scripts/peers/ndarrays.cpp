// The benchmark's nanobind peer: a function of three ndarray arguments.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace {
void* volatile sink;
}

NB_MODULE(ndarrays, module) {
  using Array = nanobind::ndarray<>;
  module.def("take", [](Array a, Array b, Array c) {
    sink = a.data();
    sink = b.data();
    sink = c.data();
  });
}
