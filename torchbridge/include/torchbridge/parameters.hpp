// The parameters of a torchbridge::Signature: arrays, lists of arrays and scalars.
#ifndef TORCHBRIDGE_PARAMETERS_HPP
#define TORCHBRIDGE_PARAMETERS_HPP

#include "python.hpp"

#include <vector>

namespace torchbridge {

// One argument, as in Python's Spec. Commas part the items of a text, and "_" is an axis of any
// size. Texts are not copied, so pass literals.
class Spec {
 public:
  explicit Spec(const char* name) { fields_.spec.name = name; }

  Spec& dtype(const char* names) { return set(fields_.spec.dtype, names); }
  Spec& shape(const char* axes) { return set(fields_.spec.shape, axes); }
  Spec& strides(const char* axes) { return set(fields_.spec.strides, axes); }
  Spec& like(const char* argument) { return set(fields_.spec.like, argument); }
  Spec& contiguous(const char* order = "C") { return set(fields_.spec.contiguous, order); }
  Spec& device(const char* name) { return set(fields_.spec.device, name); }
  Spec& align(uint32_t bytes) { return set(fields_.spec.align, bytes); }
  Spec& writes() { return add(TORCHBRIDGE_SPEC_WRITES); }
  Spec& optional() { return add(TORCHBRIDGE_SPEC_OPTIONAL); }
  Spec& restrict() { return add(TORCHBRIDGE_SPEC_RESTRICT); }
  Spec& allocate() { return add(TORCHBRIDGE_SPEC_ALLOCATE); }
  Spec& index32() { return add(TORCHBRIDGE_SPEC_INDEX32); }

  // These need table 1.2.
  Spec& allocate(const char* condition) { return allocate().set(fields_.wanted, condition); }
  Spec& copy() { return add(TORCHBRIDGE_SPEC_COPY); }
  Spec& scratch() { return add(TORCHBRIDGE_SPEC_SCRATCH); }
  Spec& list() { return set(fields_.kind, int64_t{TORCHBRIDGE_PARAMETER_LIST}); }
  template <class Number>
  Spec& fill(Number number) {
    static_assert(std::is_arithmetic_v<Number>, "fill() takes a number");
    constexpr bool whole = std::is_integral_v<Number>;
    fields_.fill_integer = whole ? static_cast<int64_t>(number) : 0;
    fields_.fill_real = whole ? 0 : static_cast<double>(number);
    return add(TORCHBRIDGE_SPEC_FILL);
  }

 private:
  friend class Signature;

  template <class Field>
  Spec& set(Field& field, Field value) {
    field = value;
    return *this;
  }
  Spec& add(uint32_t flag) { return set(fields_.spec.flags, fields_.spec.flags | flag); }

  torchbridge_parameter fields_{};
};

// Stands for torch.dtype in Scalar<ScalarDtype>.
struct ScalarDtype;

// A parameter that is no array. T is bool, an integer or floating type, std::vector<int64_t> for a
// tuple, or ScalarDtype. Needs table 1.2.
template <class T>
class Scalar {
 public:
  explicit Scalar(const char* name) {
    constexpr bool tuple = std::is_same_v<T, std::vector<int64_t>>;
    static_assert(std::is_arithmetic_v<T> || tuple || std::is_same_v<T, ScalarDtype>,
                  "a scalar is a number, a bool, a std::vector<int64_t> or a ScalarDtype");
    fields_.spec.name = name;
    fields_.kind = std::is_same_v<T, bool>       ? TORCHBRIDGE_PARAMETER_BOOL
                   : std::is_integral_v<T>       ? TORCHBRIDGE_PARAMETER_INT
                   : std::is_floating_point_v<T> ? TORCHBRIDGE_PARAMETER_FLOAT
                   : tuple                       ? TORCHBRIDGE_PARAMETER_TUPLE
                                                 : TORCHBRIDGE_PARAMETER_DTYPE;
  }

  Scalar& optional() {
    fields_.spec.flags = TORCHBRIDGE_SPEC_OPTIONAL;
    return *this;
  }

 private:
  friend class Signature;

  torchbridge_parameter fields_{};
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_PARAMETERS_HPP
