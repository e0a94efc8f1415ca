// Tensors as parameters and results of nanobind functions, with no set-up call and nothing of
// torch.
//
//   using torchbridge::Tensor;
//
//   m.def("axpy", [](float a, Tensor<const float, 1> x, Tensor<float, 1> y) {
//     if (x.shape() != y.shape()) throw nb::value_error("x and y must have one shape");
//     for (int64_t i = 0; i < x.size(); ++i) y(i) += a * x(i);
//   });
//
// To check arguments against each other and allocate outputs, see operator.hpp, or the example at
// the top of signature.hpp, which this includes.
#ifndef TORCHBRIDGE_NANOBIND_HPP
#define TORCHBRIDGE_NANOBIND_HPP

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include "containers.hpp"
#include "signature.hpp"

namespace torchbridge::detail {

TORCHBRIDGE_PER_MODULE inline const bool nanobind_is_waiting = [] {
  introduce_to_nanobind = [] {
    nanobind::register_exception_translator(
        [](const std::exception_ptr& thrown, void*) { pass_on(thrown); });
  };
  return true;
}();

// nanobind lets no exception out of from_python, so a refusal is raised when a value is asked for.
// Values are asked for in any order, and so each argument must know of the others' refusals.
class Refusal;
TORCHBRIDGE_PER_MODULE inline thread_local Refusal* newest_refusal = nullptr;

class Refusal {
 public:
  // Takes the exception that is set. `call` tells one call from another that runs inside it.
  explicit Refusal(const void* call)
      : call_(call), reason_(fetch_exception()), older_(std::exchange(newest_refusal, this)) {}
  ~Refusal() {
    Refusal** link = &newest_refusal;
    while (*link != this) link = &(*link)->older_;
    *link = older_;
  }

  static void raise_first_of(const void* call) {
    Refusal* first = nullptr;
    for (Refusal* each = newest_refusal; each; each = each->older_) {
      if (each->call_ == call && each->reason_) first = each;
    }
    if (!first) return;
    restore_exception(std::move(first->reason_));
    throw nanobind::python_error();
  }

 private:
  const void* call_;
  Reference reason_;
  Refusal* older_;
};

template <class Type>
class NanobindCaster {
  static constexpr size_t kLength = Conversion<Type>::name.size;

 public:
  using Value = Type;
  static constexpr auto Name =
      spell<nanobind::detail::descr<kLength>, Value>(std::make_index_sequence<kLength>());
  template <class Wanted>
  using Cast = nanobind::detail::movable_cast_t<Wanted>;

  bool from_python(nanobind::handle object, uint32_t flags,
                   nanobind::detail::cleanup_list* call) noexcept {
    refusal_.reset();
    call_ = call;
    const auto convert = static_cast<uint32_t>(nanobind::detail::cast_flags::convert);
    const Match match = argument_.read(object.ptr(), (flags & convert) != 0);
    if (match == Match::kRefused) refusal_.emplace(call);
    return match != Match::kNo;
  }

  // Only nanobind's own containers and try_cast ask this, and they cannot take an exception next.
  template <class Wanted>
  bool can_cast() const noexcept {
    if (!refusal_ && argument_.commit()) return true;
    PyErr_Clear();
    return false;
  }

  explicit operator Value*() { return &accepted().value(); }
  explicit operator Value&() { return accepted().value(); }
  explicit operator Value&&() { return accepted().give(); }

  static nanobind::handle from_cpp(const Value& value, nanobind::rv_policy,
                                   nanobind::detail::cleanup_list*) noexcept {
    return Conversion<Value>::write(value);
  }

 private:
  // nanobind asks for values before a call guard releases the GIL.
  Argument<Value>& accepted() {
    if (refusal_ || argument_.has_effects()) {
      Refusal::raise_first_of(call_);
      if (!argument_.commit()) throw nanobind::python_error();
    }
    return argument_;
  }

  mutable Argument<Value> argument_;
  const void* call_ = nullptr;
  std::optional<Refusal> refusal_;
};

}  // namespace torchbridge::detail

namespace nanobind::detail {

TORCHBRIDGE_CASTERS(torchbridge::detail::NanobindCaster)

template <>
struct type_caster<torchbridge::Outputs> {
  static constexpr auto Name = const_name("typing.Any");

  static handle from_cpp(const torchbridge::Outputs& outputs, rv_policy, cleanup_list*) noexcept {
    return handle(outputs.ptr()).inc_ref();
  }
};

}  // namespace nanobind::detail

#endif  // TORCHBRIDGE_NANOBIND_HPP
