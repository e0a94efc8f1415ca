// For scripts/compare.py: the address that nanobind's ndarray gives.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

NB_MODULE(address, module) {
  module.def("address_of", [](nanobind::ndarray<nanobind::ro> array) {
    return reinterpret_cast<uintptr_t>(array.data());
  });
}
