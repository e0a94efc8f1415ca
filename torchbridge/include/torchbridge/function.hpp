// What Operator::define() gives, and how nanobind and pybind11 take it. Their casters are declared
// here, so that their headers may come before this one, after it, or not at all.
#ifndef TORCHBRIDGE_FUNCTION_HPP
#define TORCHBRIDGE_FUNCTION_HPP

#include "python.hpp"

namespace torchbridge::detail {

// Owns an operator's Python function.
struct Function : OwnedObject {
  using OwnedObject::OwnedObject;
};

struct FunctionCaster {
  template <class... Unused>
  static PyObject* cast(const Function& function, Unused...) noexcept {
    Py_INCREF(function.ptr());
    return function.ptr();
  }
  template <class... Unused>
  static PyObject* from_cpp(const Function& function, Unused...) noexcept {
    return cast(function);
  }
};

}  // namespace torchbridge::detail

// clang-format off
namespace nanobind TORCHBRIDGE_PER_MODULE { namespace detail {
template <class, class> struct type_caster;
template <> struct type_caster<torchbridge::detail::Function, int>
    : torchbridge::detail::FunctionCaster {};
} }
namespace pybind11 TORCHBRIDGE_PER_MODULE { namespace detail {
template <class, class> class type_caster;
template <> class type_caster<torchbridge::detail::Function, void>
    : public torchbridge::detail::FunctionCaster {};
} }
// clang-format on

#endif  // TORCHBRIDGE_FUNCTION_HPP
