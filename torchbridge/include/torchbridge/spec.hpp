// The arrays of an Operator or a Signature, and its lists of them.
#ifndef TORCHBRIDGE_SPEC_HPP
#define TORCHBRIDGE_SPEC_HPP

#include "python.hpp"

namespace torchbridge {

class Signature;

namespace detail {

class Declaration;

class Parameter {
 protected:
  friend class torchbridge::Signature;
  friend class Declaration;
  torchbridge_parameter fields_{};
};

}  // namespace detail

// One argument, as in Python's Spec. Commas separate the items of a text, and "_" is an axis of any
// size. A Signature does not copy the texts, so pass literals.
class Spec : public detail::Parameter {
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
    static_assert(!whole || std::is_signed_v<Number> || sizeof(Number) < 8, "pass an int64_t");
    fields_.integer = whole ? static_cast<int64_t>(number) : 0;
    fields_.real = whole ? 0 : static_cast<double>(number);
    return add(TORCHBRIDGE_SPEC_FILL);
  }

 private:
  template <class Field>
  Spec& set(Field& field, Field value) {
    field = value;
    return *this;
  }
  Spec& add(uint32_t flag) { return set(fields_.spec.flags, fields_.spec.flags | flag); }
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_SPEC_HPP
