// The dtype, shape, strides and device of outputs that are yet to be allocated.
#include <algorithm>
#include <exception>

#include "contract/checker.hpp"

namespace bridge {
namespace {

using Item = Pattern::Item;

std::optional<int64_t> value_of(const Dimensions& known, const Pattern& pattern, Item item) {
  if (item.kind == Item::kNumber) return item.value;
  if (item.kind == Item::kExpression) return known.evaluate(pattern.expressions[item.value]);
  if (item.kind == Item::kName && known.is_known(item.value))
    return known.values[item.value].number;
  return std::nullopt;
}

// Raises where a size or a stride comes out negative.
int64_t non_negative(const Dimensions& known, const Spec& spec, const Pattern& pattern, Item item,
                     int64_t value) {
  if (value >= 0) return value;
  std::string source = std::to_string(value);
  if (item.kind == Item::kName) source = known.explain(item.value);
  if (item.kind == Item::kExpression) {
    const Expression& expression = pattern.expressions[item.value];
    source = expression.text + " = " + source + " with " + known.explain(expression);
  }
  fail_for(spec.name.c_str(), "an output cannot have a negative size or stride: " + source);
}

void plan_shape(const Dimensions& known, const Spec& spec, Axes& out) {
  const Pattern& pattern = spec.shape;
  int64_t shape[2 * kMaxRank];
  int ndim = pattern.fixed_rank();
  if (pattern.rest_at >= 0) ndim += known.read(pattern.rest_name, shape + pattern.rest_at);
  for (int k = 0; k < pattern.fixed_rank(); ++k) {
    const Item item = pattern.items[k];
    shape[pattern.axis_of(k, ndim)] =
        non_negative(known, spec, pattern, item, value_of(known, pattern, item).value());
  }
  out.assign(ndim, shape, nullptr);
}

// Each axis takes the stride that the spec gives it, or else lies just outside the faster axes.
void plan_strides(const Dimensions& known, const Spec& spec, Axes& axes) {
  constexpr int64_t kFree = -1;
  const Pattern& pattern = spec.strides;
  const int ndim = axes.ndim();
  int64_t* strides = axes.strides();
  std::fill_n(strides, ndim, kFree);
  int64_t next = 1;
  if (pattern.given && pattern.admits(ndim) && !spec.packed) {
    if (pattern.rest_name >= 0 && known.is_known(pattern.rest_name) &&
        known.values[pattern.rest_name].number == ndim - pattern.fixed_rank()) {
      known.read(pattern.rest_name, strides + pattern.rest_at);
    }
    for (int k = 0; k < pattern.fixed_rank(); ++k) {
      const Item item = pattern.items[k];
      const std::optional<int64_t> stride = value_of(known, pattern, item);
      if (!stride) continue;
      const int axis = pattern.axis_of(k, ndim);
      strides[axis] = non_negative(known, spec, pattern, item, *stride);
      if (item.kind == Item::kNumber && item.value == 1) next = std::max(next, axes.shape()[axis]);
    }
  }
  for (int step = 0; step < ndim; ++step) {
    const int axis = axis_by_speed(spec.order, ndim, step);
    if (strides[axis] < 0) strides[axis] = next;
    int64_t span;
    if (multiply_overflows(strides[axis], axes.shape()[axis], span)) span = INT64_MAX;
    next = std::max(next, span);
  }
}

void plan_output(const Dimensions& known, int i) {
  const Spec& spec = known.rules.specs[i];
  Description& array = *known.arrays[i];
  Axes& axes = array.layout.axes;
  array.set_dtype(spec.only_dtype ? *spec.only_dtype : *known.arrays[spec.dtype_like]->dtype);
  try {
    if (spec.shape_like >= 0) {
      const Axes& model = known.arrays[spec.shape_like]->layout.axes;
      axes.assign(model.ndim(), model.shape(), nullptr);
    } else {
      plan_shape(known, spec, axes);
    }
    if (spec.strides.given || spec.order != Order::kC) plan_strides(known, spec, axes);
    array.layout.measure();
  } catch (const Refusal& refusal) {
    fail_for(spec.name.c_str(), refusal.what());
  }
}

dl::Device device_of_output(const Checker& call, const Spec& spec, CurrentDevice current) {
  if (!spec.shares_device()) return {spec.device.type, std::max(spec.device.id, 0)};
  const dl::Device shared = call.device();
  const bool first_of_its_type =
      call.device_leader() < 0 && spec.device.type != kAny && spec.device.type != shared.type;
  return first_of_its_type ? current(spec.device.type) : shared;
}

BRIDGE_NOINLINE void plan_outputs(Checker& call, CurrentDevice current) {
  const Rules& rules = call.rules;
  // Those with a shape of their own come first, since the others may be like them.
  for (const bool is_like : {false, true}) {
    for (const int i : rules.outputs) {
      Description& output = *call.arrays[i];
      if (output.dtype || (rules.specs[i].shape_like >= 0) != is_like) continue;
      output.layout.device = device_of_output(call, rules.specs[i], current);
      output.is_new = true;
      plan_output(call, i);
      call.check_argument(i);
    }
  }
  if (rules.outputs_are_related) call.check_relations();
}

}  // namespace

void check_and_plan(Checker& call, CurrentDevice current) {
  std::exception_ptr first;
  do {
    try {
      call.check_together();
      if (!call.rules.outputs.empty()) plan_outputs(call, current);
      return;
    } catch (const Violation&) {
      if (!first) first = std::current_exception();
    }
  } while (call.start_again());
  std::rethrow_exception(first);
}

}  // namespace bridge
