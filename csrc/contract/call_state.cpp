#include "contract/call_state.hpp"

#include <algorithm>

namespace bridge {
namespace {

constexpr char kOverflow[] = "overflows int64", kUnknown[] = "is unknown";

// Division and remainder round down, as Python's do.
const char* divide(Node::Kind kind, int64_t& a, int64_t b) {
  if (b == 0) return "divides by zero";
  if (b == -1) {
    if (kind == Node::kMod) a = 0;
    return subtract_overflows(0, a, a) ? kOverflow : nullptr;
  }
  const int64_t rest = a % b;
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  a = kind == Node::kMod ? rest + (rounded_up ? b : 0)
                         : a / b - rounded_up + (kind == Node::kCeilDiv && rest != 0);
  return nullptr;
}

// Leaves the result in `a`. Returns what went wrong, or null.
const char* apply(Node::Kind kind, int64_t& a, int64_t b) {
  if (kind >= Node::kEq) {
    const bool comparisons[] = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
    return a = comparisons[kind - Node::kEq], nullptr;
  }
  if (kind >= Node::kDiv) return divide(kind, a, b);
  if (kind == Node::kAdd) return add_overflows(a, b, a) ? kOverflow : nullptr;
  if (kind == Node::kSub) return subtract_overflows(a, b, a) ? kOverflow : nullptr;
  if (kind == Node::kMul) return multiply_overflows(a, b, a) ? kOverflow : nullptr;
  return a = kind == Node::kMin ? std::min(a, b) : std::max(a, b), nullptr;
}

struct Outcome {
  int64_t number;
  const char* fault = nullptr;
};

BRIDGE_NOINLINE Outcome arithmetic(const CallState& known, const Node& node);
BRIDGE_NOINLINE Outcome evaluate_other(const CallState& known, const Node& node);

BRIDGE_INLINE Outcome evaluate_node(const CallState& known, const Node& node) {
  if (node.kind >= Node::kAdd) return arithmetic(known, node);
  if (node.kind == Node::kNumber) return {node.value};
  if (node.kind != Node::kName) return evaluate_other(known, node);
  return known.is_known(node.value) ? Outcome{known.values[node.value].number}
                                    : Outcome{0, kUnknown};
}

// A fault counts only once every name has proved to be known.
Outcome arithmetic(const CallState& known, const Node& node) {
  Outcome left = evaluate_node(known, node.operands[0]);
  const Outcome right = evaluate_node(known, node.operands[1]);
  if (left.fault || right.fault) return !left.fault || right.fault == kUnknown ? right : left;
  left.fault = apply(node.kind, left.number, right.number);
  return left;
}

Outcome product(const CallState& known, int64_t name) {
  Outcome result{1, known.is_known(name) ? nullptr : kUnknown};
  int64_t items[kMaxRank];
  for (int k = 0, count = known.read(name, items); k < count && !result.fault; ++k) {
    result.fault = apply(Node::kMul, result.number, items[k]);
  }
  return result;
}

Outcome next_power_of_2(Outcome least) {
  constexpr int64_t kLargest = int64_t{1} << 62;
  if (least.fault) return least;
  if (least.number > kLargest) return {0, kOverflow};
  int64_t power = 1;
  while (power < least.number) power *= 2;
  return {power};
}

// An absent array is a null pointer.
Outcome fact_about(const Description& array, Node::Kind kind) {
  if (kind == Node::kAddress) return {array.dtype ? static_cast<int64_t>(array.layout.data) : 0};
  return array.dtype ? Outcome{array.layout.itemsize} : Outcome{0, kUnknown};
}

Outcome evaluate_other(const CallState& known, const Node& node) {
  if (node.kind == Node::kProduct) return product(known, node.value);
  if (node.kind == Node::kHasScalar) return {known.values[node.value].source == Value::kCaller};
  if (node.kind == Node::kHasArray) return {known.has_array(static_cast<int>(node.value))};
  if (node.kind <= Node::kItemSize) return fact_about(*known.arrays[node.value], node.kind);
  if (node.kind == Node::kMultiprocessors) return {known.multiprocessors};
  if (node.kind == Node::kNextPowerOf2) {
    return next_power_of_2(evaluate_node(known, node.operands[0]));
  }
  if (node.kind == Node::kIf) {
    const Outcome test = evaluate_node(known, node.operands[0]);
    return test.fault ? test : evaluate_node(known, node.operands[test.number ? 1 : 2]);
  }
  // An operand that is unknown counts only where no other one decides.
  Outcome last{0}, unknown{0};
  for (const Node& operand : node.operands) {
    last = evaluate_node(known, operand);
    if (last.fault == kUnknown) {
      unknown = last;
    } else if (last.fault || (last.number != 0) == (node.kind == Node::kOr)) {
      return last;
    }
  }
  return unknown.fault ? unknown : last;
}

[[noreturn]] BRIDGE_COLD void fail_to_evaluate(const CallState& known, const Expression& expression,
                                               const char* fault) {
  throw Violation(expression.text + " " + fault + ": " + known.explain(expression));
}

void list_sources(const CallState& known, const Node& node, std::vector<std::string>& all) {
  for (const Node& operand : node.operands) list_sources(known, operand, all);
  if (node.kind == Node::kNumber || node.kind > Node::kItemSize) return;
  std::string text;
  if (node.kind >= Node::kAddress) {
    if (known.arrays[node.value]->dtype) return;
    text = known.rules.specs[node.value].name + " is None";
  } else if (node.kind == Node::kHasArray || node.kind == Node::kHasScalar) {
    text = node.kind == Node::kHasArray ? known.rules.specs[node.value].name
                                        : known.rules.dimensions[node.value].text;
    text += evaluate_other(known, node).number ? " is given" : " is None";
  } else {
    text = known.explain(node.value);
  }
  if (!std::count(all.begin(), all.end(), text)) all.push_back(text);
}

}  // namespace

std::optional<int64_t> CallState::item_of_tuple(int64_t name, int item) const {
  const Value& value = values[name];
  for (int i = value.from; i < rules.count(); ++i) {
    const Spec& spec = rules.specs[i];
    if (!arrays[i]->dtype || ((arrays[i]->is_new || spec.copy) && i != value.from)) continue;
    const Layout& layout = arrays[i]->layout;
    const auto has_it = [&](const Pattern& pattern) {
      return pattern.rest_name == name && layout.axes.ndim() - pattern.fixed_rank() == value.number;
    };
    if (has_it(spec.shape)) return layout.axes.shape()[spec.shape.rest_at + item];
    const int axis = spec.strides.rest_at + item;
    if (has_it(spec.strides) && !is_stride_unused(layout, axis)) return layout.axes.strides()[axis];
  }
  return std::nullopt;
}

int CallState::read(int64_t name, int64_t* out) const {
  const Value& value = values[name];
  if (!is_known(name)) return 0;
  if (!rules.dimensions[name].is_tuple()) return *out = value.number, 1;
  for (int k = 0; k < value.number; ++k) {
    if (value.source == Value::kCaller) {
      out[k] = value.items[k];
      continue;
    }
    const Axes& axes = value.array->layout.axes;
    const int axis = value.first_axis + k;
    out[k] = !value.of_strides ? axes.shape()[axis]
                               : item_of_tuple(name, k).value_or(axes.packed_stride(axis));
  }
  return static_cast<int>(value.number);
}

std::optional<int64_t> CallState::evaluate(const Expression& expression) const {
  const Outcome result = evaluate_node(*this, expression.root);
  if (!result.fault) return result.number;
  if (result.fault == kUnknown) return std::nullopt;
  fail_to_evaluate(*this, expression, result.fault);
}

std::string CallState::explain(int64_t name) const {
  const Dimension& dimension = rules.dimensions[name];
  const Value& value = values[name];
  if (!is_known(name)) return dimension.text + " is None";
  int64_t items[kMaxRank];
  std::string text = std::to_string(value.number), source = "the caller";
  if (dimension.type == Dimension::kTuple) text = tuple_text(items, read(name, items));
  if (dimension.type == Dimension::kBool) text = value.number ? "True" : "False";
  if (value.source == Value::kList) {
    const std::vector<Description*>& all = lists->of_spec[value.from].items;
    const auto at = std::find(all.begin(), all.end(), value.array);
    source = Label(label(value.from).name, at - all.begin()).text();
  } else if (value.source != Value::kCaller) {
    source = label(value.from).text();
  }
  return dimension.text + " = " + text + " (from " + source + ")";
}

std::string CallState::explain(const Expression& expression) const {
  std::vector<std::string> all;
  list_sources(*this, expression.root, all);
  std::string text;
  for (const std::string& one : all) text += (text.empty() ? "" : ", ") + one;
  return text;
}

}  // namespace bridge
