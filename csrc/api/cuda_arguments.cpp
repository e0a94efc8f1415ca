#include "api/cuda_arguments.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cuda/tensor_map.hpp"
#include "torchbridge/halves.hpp"

namespace bridge {
namespace {

constexpr const char* kRealKinds[] = {
    // clang-format off
    "constant", "integer", "name", "if",
    "+", "-", "*", "/", "**", "min", "max",
    "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "log10", "floor", "ceil", "abs"
    // clang-format on
};

// As IEEE 754 has it, and so as a launcher in C++ would: 1 / 0 is infinite.
double evaluate(const CallState& call, const Real& real) {
  if (real.kind == Real::kConstant) return real.value;
  if (real.kind == Real::kInteger) return static_cast<double>(value_of(call, real.expression));
  if (real.kind == Real::kIf) {
    return evaluate(call, real.operands[value_of(call, real.expression) ? 0 : 1]);
  }
  if (real.kind == Real::kName) {
    const auto name = static_cast<int64_t>(real.value);
    if (call.is_known(name)) return call.values[name].real;
    throw Violation("needs " + call.rules.dimensions[name].text +
                    ", but that is None; choose by 'is None' in the launch");
  }
  const double a = evaluate(call, real.operands[0]);
  const double b = real.kind < Real::kSqrt ? evaluate(call, real.operands[1]) : 0;
  switch (real.kind) {
      // clang-format off
    case Real::kAdd: return a + b;
    case Real::kSub: return a - b;
    case Real::kMul: return a * b;
    case Real::kDiv: return a / b;
    case Real::kPow: return std::pow(a, b);
    case Real::kMin: return std::min(a, b);
    case Real::kMax: return std::max(a, b);
    case Real::kSqrt: return std::sqrt(a);
    case Real::kRsqrt: return 1 / std::sqrt(a);
    case Real::kExp: return std::exp(a);
    case Real::kExp2: return std::exp2(a);
    case Real::kLog: return std::log(a);
    case Real::kLog2: return std::log2(a);
    case Real::kLog10: return std::log10(a);
    case Real::kFloor: return std::floor(a);
    case Real::kCeil: return std::ceil(a);
    default: return std::abs(a);
      // clang-format on
  }
}

template <class T>
bool put(T value, char* out) {
  std::memcpy(out, &value, sizeof value);
  return true;
}

// These two give false where the value does not fit.
bool put_real(double value, const Field& field, char* out) {
  if (field.kind == Field::kFloat64) return put(value, out);
  // From here on, a double would round to a float's infinity.
  constexpr double kTooLarge = 0x1.ffffffp127;
  if (std::isfinite(value) && std::abs(value) >= kTooLarge) return false;
  const auto single = static_cast<float>(value);
  if (field.kind == Field::kFloat32) return put(single, out);
  const auto put_half = [&](auto narrow) {
    return std::isinf(float{narrow}) == std::isinf(value) && put(narrow, out);
  };
  return field.kind == Field::kFloat16 ? put_half(torchbridge::Float16(single))
                                       : put_half(torchbridge::BFloat16(single));
}

bool put_integer(int64_t value, const Field& field, char* out) {
  if (field.kind >= Field::kFloat16) return put_real(static_cast<double>(value), field, out);
  const bool is_signed = field.kind == Field::kSigned;
  const int value_bits = field.kind == Field::kBool ? 1 : 8 * field.size - is_signed;
  const int64_t above = value >> std::min(value_bits, 63);
  if (above != 0 && !(above == -1 && is_signed)) return false;
  if (field.size == 4) return put(static_cast<uint32_t>(value), out);
  if (field.size == 8) return put(value, out);
  return field.size == 2 ? put(static_cast<uint16_t>(value), out)
                         : put(static_cast<uint8_t>(value), out);
}

[[noreturn]] BRIDGE_COLD void refuse_value(const Operand& operand, const Field& field,
                                           const Ref& value) {
  throw Violation("takes " + field.type + " for " + operand.place + ", which cannot hold " +
                  operand.text + " = " + as_utf8(own(PyObject_Repr(value.get())).get()) +
                  "; give it a type that can");
}

[[noreturn]] BRIDGE_COLD void refuse_cast(const Operand& operand, const Field& field,
                                          const Layout& layout) {
  const std::string wanted = std::to_string(field.alignment);
  throw Violation("needs " + operand.text + " to be aligned to " + wanted + " bytes, for " +
                  operand.place + ", but it is aligned to " + std::to_string(layout.alignment()) +
                  "; declare align=" + wanted + " with copy=True, or choose a launch by aligned()");
}

void write_number(const CallState& call, const Operand& operand, const Field& field, char* out) {
  const Node& root = operand.expression.root;
  if (root.kind == Node::kName && !call.is_known(root.value)) return;
  const int64_t value = root.kind == Node::kName ? call.values[root.value].number
                                                 : value_of(call, operand.expression);
  if (!put_integer(value, field, out)) refuse_value(operand, field, integer(value));
}

void write_real(const CallState& call, const Operand& operand, const Field& field, char* out) {
  const Real& real = operand.real;
  if (real.kind == Real::kName && !call.is_known(static_cast<int64_t>(real.value))) return;
  const double value = evaluate(call, real);
  if (!put_real(value, field, out)) refuse_value(operand, field, own(PyFloat_FromDouble(value)));
}

BRIDGE_NOINLINE void write_tensor_map(const CallState& call, const Operand& operand, char* out) {
  int64_t box[cuda::TensorMap::kMostAxes];
  const int rank = static_cast<int>(operand.box.size());
  for (int axis = 0; axis < rank; ++axis) box[axis] = value_of(call, operand.box[axis]);
  const int64_t swizzle = value_of(call, operand.expression);
  int status;
  try {
    status =
        cuda::encode(cuda::tensor_map_of(*call.arrays[operand.array], box, rank, swizzle), out);
  } catch (const Violation& violation) {
    throw Violation("takes " + operand.text + ", which " + violation.what());
  }
  if (status) {
    throw Violation("takes " + operand.text + ", which the driver refused with " +
                    cuda::error_text(status));
  }
}

}  // namespace

Real::Real(const Record& record)
    : kind(enum_named<Kind>(record.text("kind"), kRealKinds)),
      value(PyFloat_AsDouble(record["value"].get())),
      expression(read_expression(Record(record["expression"]))) {
  record.for_each("operands", [&](const Record& one) { operands.emplace_back(one); });
}

Operand::Operand(const Record& record)
    : kind(enum_named<Kind>(record.text("kind"), {"array", "cast", "number", "real", "tensor map",
                                                  "null", "struct", "list"})),
      array(static_cast<int>(record.number("array"))),
      expression(read_expression(Record(record["expression"]))),
      real(Record(record["real"])),
      text(record.text("text")),
      place(record.text("place")) {
  record.for_each("box", [&](const Record& one) { box.push_back(read_expression(one)); });
}

Field::Field(const Record& record)
    : kind(enum_named<Kind>(record.text("kind"), {"none", "bool", "signed", "unsigned", "float16",
                                                  "bfloat16", "float32", "float64"})),
      offset(static_cast<int>(record.number("offset"))),
      size(static_cast<int>(record.number("size"))),
      alignment(record.number("alignment")),
      type(record.text("type")) {}

int64_t evaluate_for_launch(const CallState& call, const Expression& expression) {
  std::optional<int64_t> value;
  try {
    value = call.evaluate(expression);
  } catch (const Violation& violation) {
    throw Violation(std::string("cannot be launched, since ") + violation.what());
  }
  if (value) return *value;
  throw Violation("needs " + expression.text + ", but " + call.explain(expression) +
                  "; choose by 'is None' in the launch");
}

void write_arguments(const CallState& call, const std::vector<Operand>& operands,
                     const std::vector<Field>& fields, char* bytes) {
  const Field* next = fields.data();
  for (const Operand& operand : operands) {
    const Field& field = *next++;
    char* const out = bytes + field.offset;
    if (operand.kind == Operand::kNumber) {
      write_number(call, operand, field, out);
    } else if (operand.kind == Operand::kReal) {
      write_real(call, operand, field, out);
    } else if (operand.array == kAny || !call.arrays[operand.array]->dtype) {
      continue;
    } else if (operand.kind == Operand::kTensorMap) {
      write_tensor_map(call, operand, out);
    } else {
      const Layout& layout = call.arrays[operand.array]->layout;
      if (layout.data & (field.alignment - 1) && layout.size()) refuse_cast(operand, field, layout);
      put(layout.data, out);
    }
  }
}

}  // namespace bridge
