// Turns the arguments of a launch of CUDA source into the bytes that the kernel takes. The records
// are those of torchbridge/_cuda, which has made sure that each operand's kind fits its type.
#pragma once

#include "api/declaration.hpp"
#include "contract/call_state.hpp"

namespace bridge {

// An expression in double precision.
struct Real {
  explicit Real(const Record& record);

  // cuda_arguments.cpp has the spellings, in this order.
  enum Kind : uint8_t {
    // clang-format off
    kConstant, kInteger, kName, kIf,
    kAdd, kSub, kMul, kDiv, kPow, kMin, kMax,
    kSqrt, kRsqrt, kExp, kExp2, kLog, kLog2, kLog10, kFloor, kCeil, kAbs
    // clang-format on
  } kind;
  double value;           // The constant, or the index of a dimension.
  Expression expression;  // The integer, or the test.
  std::vector<Real> operands;
};

// What a launch passes for a parameter, or for a part of one.
struct Operand {
  explicit Operand(const Record& record);

  enum Kind : uint8_t { kArray, kCast, kNumber, kReal, kTensorMap, kNull, kStruct, kList } kind;
  int array;              // Into the specs.
  Expression expression;  // The number, or the swizzle.
  Real real;
  std::vector<Expression> box;
  std::string text, place;
};

// Where an operand goes in one instantiation of the kernel.
struct Field {
  explicit Field(const Record& record);

  enum Kind : uint8_t {
    // clang-format off
    kNoNumber, kBool, kSigned, kUnsigned, kFloat16, kBFloat16, kFloat32, kFloat64
    // clang-format on
  } kind;
  int offset, size;
  uintptr_t alignment;  // Of what a pointer points to.
  std::string type;
};

// These throw a Violation, whose message continues a sentence that starts with the kernel's name.
int64_t evaluate_for_launch(const CallState& call, const Expression& expression);
inline int64_t value_of(const CallState& call, const Expression& expression) {
  if (expression.root.kind == Node::kNumber) return expression.root.value;
  return evaluate_for_launch(call, expression);
}
// `bytes` must be zeros, which is what stays for an absent array or name. A descriptor needs the
// driver to be loaded.
void write_arguments(const CallState& call, const std::vector<Operand>& operands,
                     const std::vector<Field>& fields, char* bytes);

}  // namespace bridge
