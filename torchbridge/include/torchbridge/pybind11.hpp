// Tensors as parameters and results of pybind11 functions, with no set-up call. It needs pybind11 3
// and nothing of torch, and also works in a torch extension, beside at::Tensor.
//
//   using torchbridge::Tensor;
//
//   m.def("axpy", [](float a, Tensor<const float, 1> x, Tensor<float, 1> y) {
//     if (x.shape() != y.shape()) throw py::value_error("x and y must have one shape");
//     for (int64_t i = 0; i < x.size(); ++i) y(i) += a * x(i);
//   });
//
// To check arguments against each other and allocate outputs, see operator.hpp, or the example at
// the top of signature.hpp, which this includes.
#ifndef TORCHBRIDGE_PYBIND11_HPP
#define TORCHBRIDGE_PYBIND11_HPP

#include <pybind11/pybind11.h>

#include "containers.hpp"
#include "signature.hpp"

#if PYBIND11_VERSION_MAJOR < 3
#error "torchbridge needs pybind11 3 or later"
#endif

namespace torchbridge::detail {

TORCHBRIDGE_PER_MODULE inline const bool pybind11_is_waiting = [] {
  introduce_to_pybind11 = [] {
    pybind11::register_local_exception_translator(
        [](std::exception_ptr thrown) { pass_on(thrown); });
  };
  return true;
}();

template <class Value>
class Pybind11Caster {
  static constexpr size_t kLength = Conversion<Value>::name.size;

 public:
  static constexpr auto name =
      spell<pybind11::detail::descr<kLength>, Value>(std::make_index_sequence<kLength>());
  template <class Wanted>
  using cast_op_type = pybind11::detail::movable_cast_op_type<Wanted>;

  bool load(pybind11::handle object, bool convert) {
    const Match match = object ? argument_.read(object.ptr(), convert) : Match::kNo;
    if (match == Match::kRefused) throw pybind11::error_already_set();
    return match == Match::kYes;
  }

  operator Value*() { return &accepted().value(); }
  operator Value&() { return accepted().value(); }
  operator Value&&() && { return accepted().give(); }

  static pybind11::handle cast(const Value& value, pybind11::return_value_policy,
                               pybind11::handle) {
    return Conversion<Value>::write(value);
  }

 private:
  // pybind11 asks for values inside a call guard, which may have released the GIL.
  Argument<Value>& accepted() {
    if (argument_.has_effects()) {
      const HoldGil gil;
      if (!argument_.commit()) throw pybind11::error_already_set();
    }
    return argument_;
  }

  Argument<Value> argument_;
};

}  // namespace torchbridge::detail

namespace PYBIND11_NAMESPACE {
namespace detail {

TORCHBRIDGE_CASTERS(torchbridge::detail::Pybind11Caster)

template <>
struct type_caster<torchbridge::Outputs> {
  static constexpr auto name = const_name("typing.Any");

  static handle cast(const torchbridge::Outputs& outputs, return_value_policy, handle) {
    return handle(outputs.ptr()).inc_ref();
  }
};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE

#endif  // TORCHBRIDGE_PYBIND11_HPP
