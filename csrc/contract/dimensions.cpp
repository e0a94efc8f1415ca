#include "contract/dimensions.hpp"

#include <algorithm>

namespace bridge {
namespace {

using Operator = Expression::Operator;

constexpr const char* kOverflow = "overflows int64";

// Division and remainder round down, as Python's do.
const char* divide(int64_t& a, int64_t b, bool remainder) {
  if (b == 0) return "divides by zero";
  if (b == -1) {
    if (remainder) a = 0;
    return subtract_overflows(0, a, a) ? kOverflow : nullptr;
  }
  const int64_t rest = a % b;
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  a = remainder ? rest + (rounded_up ? b : 0) : a / b - rounded_up;
  return nullptr;
}

// Leaves the result in `a`. Returns what went wrong, or null.
const char* apply(Operator what, int64_t& a, int64_t b) {
  if (what == Operator::kAdd) return add_overflows(a, b, a) ? kOverflow : nullptr;
  if (what == Operator::kSub) return subtract_overflows(a, b, a) ? kOverflow : nullptr;
  if (what == Operator::kMul) return multiply_overflows(a, b, a) ? kOverflow : nullptr;
  if (what < Operator::kEq) return divide(a, b, what == Operator::kMod);
  const bool comparisons[] = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
  a = comparisons[static_cast<int>(what) - static_cast<int>(Operator::kEq)];
  return nullptr;
}

}  // namespace

std::optional<int64_t> Dimensions::item_of_tuple(int64_t name, int item) const {
  const Value& value = values[name];
  for (int i = value.from; i < rules.count(); ++i) {
    if (!arrays[i]->dtype || (arrays[i]->is_new && i != value.from)) continue;
    const Layout& layout = arrays[i]->layout;
    const auto has_it = [&](const Pattern& pattern) {
      return pattern.rest_name == name && layout.axes.ndim() - pattern.fixed_rank() == value.number;
    };
    const Pattern &shape = rules.specs[i].shape, &strides = rules.specs[i].strides;
    if (has_it(shape)) return layout.axes.shape()[shape.rest_at + item];
    const int axis = strides.rest_at + item;
    if (has_it(strides) && !is_idle(layout, axis)) return layout.axes.strides()[axis];
  }
  return std::nullopt;
}

int Dimensions::read(int64_t name, int64_t* out) const {
  const Value& value = values[name];
  if (!is_known(name)) return 0;
  if (!rules.dimensions[name].is_tuple) return *out = value.number, 1;
  const Axes& axes = arrays[value.from]->layout.axes;
  for (int item = 0, axis = value.first_axis; item < value.number; ++item, ++axis) {
    out[item] = !value.of_strides ? axes.shape()[axis]
                                  : item_of_tuple(name, item).value_or(axes.packed_stride(axis));
  }
  return static_cast<int>(value.number);
}

std::optional<int64_t> Dimensions::evaluate(const Expression& expression) const {
  int64_t stack[Expression::kMostOperands];
  int depth = 0;
  stack[0] = 0;
  const char* fault = nullptr;  // It counts only once every name has proved to be known.
  for (const Expression::Step& step : expression.steps) {
    if (step.what == Operator::kNumber) {
      stack[depth++] = step.operand;
    } else if (step.what == Operator::kName) {
      if (!is_known(step.operand)) return std::nullopt;
      stack[depth++] = values[step.operand].number;
    } else {
      --depth;
      if (!fault) fault = apply(step.what, stack[depth - 1], stack[depth]);
    }
  }
  if (fault) throw Violation(expression.text + " " + fault + ": " + explain(expression));
  return stack[0];
}

std::string Dimensions::explain(int64_t name) const {
  const Dimension& dimension = rules.dimensions[name];
  int64_t items[kMaxRank];
  const std::string value = dimension.is_tuple ? tuple_text(items, read(name, items))
                                               : std::to_string(values[name].number);
  return dimension.text + " = " + value + " (from " + rules.specs[values[name].from].name + ")";
}

std::string Dimensions::explain(const Expression& expression) const {
  std::vector<int64_t> seen;
  std::string text;
  for (const Expression::Step& step : expression.steps) {
    if (step.what != Operator::kName || std::count(seen.begin(), seen.end(), step.operand))
      continue;
    text += (seen.empty() ? "" : ", ") + explain(step.operand);
    seen.push_back(step.operand);
  }
  return text;
}

}  // namespace bridge
