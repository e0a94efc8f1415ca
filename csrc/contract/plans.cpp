// The dtype, shape, strides and device of the outputs and copies that are yet to be allocated.
#include <algorithm>
#include <cstdlib>
#include <exception>
#include <utility>

#include "contract/checker.hpp"

namespace bridge {
namespace {

using Item = Pattern::Item;

std::optional<int64_t> value_of(const CallState& known, const Pattern& pattern, Item item) {
  if (item.kind == Item::kNumber) return item.value;
  if (item.kind == Item::kExpression) return known.evaluate(pattern.expressions[item.value]);
  if (item.kind == Item::kName && known.is_known(item.value))
    return known.values[item.value].number;
  return std::nullopt;
}

[[noreturn]] BRIDGE_COLD void fail_unknown(Label label, const char* what, const std::string& why) {
  fail_for(label, std::string("its ") + what + " is unknown, since " + why +
                      "; pass that, or the output itself");
}

// Raises where a size or a stride is unknown, or comes out negative.
int64_t non_negative(const CallState& known, int i, const Pattern& pattern, Item item,
                     std::optional<int64_t> value) {
  if (value && *value >= 0) return *value;
  std::string source = value ? std::to_string(*value) : "";
  if (item.kind == Item::kName) source = known.explain(item.value);
  if (item.kind == Item::kExpression) {
    const Expression& expression = pattern.expressions[item.value];
    source = (value ? expression.text + " = " + source + " with " : "") + known.explain(expression);
  }
  if (!value) fail_unknown(known.label(i), "size", source);
  fail_for(known.label(i), "an output cannot have a negative size or stride: " + source);
}

// As torch.empty_like does: by stride and then by size, where an axis of stride 0 keeps its place.
void sort_fastest_first(const Axes& model, int* axes) {
  const auto stride = [&](int axis) { return std::abs(model.strides()[axis]); };
  for (int step = 0; step < model.ndim(); ++step) {
    axes[step] = model.ndim() - 1 - step;
    for (int at = step, before = step - 1; before >= 0 && stride(axes[at]); --before) {
      const int ours = axes[at], other = axes[before];
      if (stride(other) && stride(other) < stride(ours)) break;
      if (stride(other) > stride(ours) ||
          (stride(other) == stride(ours) && model.shape()[other] > model.shape()[ours])) {
        std::swap(axes[before], axes[at]);
        at = before;
      }
    }
  }
}

bool has_strides(const Layout& layout, const int64_t* strides) {
  for (int axis = 0; axis < layout.axes.ndim(); ++axis) {
    if (layout.axes.strides()[axis] != strides[axis] && !is_stride_unused(layout, axis))
      return false;
  }
  return true;
}

bool runs_forwards(const Layout& layout) {
  const int64_t* strides = layout.axes.strides();
  return std::all_of(strides, strides + layout.axes.ndim(), [](int64_t s) { return s >= 0; });
}

dl::Device device_of_output(const Checker& call, const Spec& spec, CurrentDevice current) {
  if (!spec.shares_device()) return {spec.device.type, std::max(spec.device.id, 0)};
  const dl::Device shared = call.device();
  const bool first_of_its_type =
      !call.device_leader() && spec.device.type != kAny && spec.device.type != shared.type;
  return first_of_its_type ? current(spec.device.type) : shared;
}

}  // namespace

// In C order where the model is absent.
void Checker::pack_like_model(int i, Axes& axes) const {
  const int model = first_present(rules.specs[i].order_like), ndim = axes.ndim();
  if (model < 0) return axes.assign(ndim, Axes(axes).shape(), nullptr);
  const Layout& theirs = arrays[model]->layout;
  if (theirs.axes.ndim() != ndim) {
    fail_rank(label(i),
              std::to_string(theirs.axes.ndim()) + ", for the order of " + label(model).text(),
              *arrays[i]);
  }
  int order[kMaxRank];
  sort_fastest_first(theirs.axes, order);
  int64_t next = 1;
  for (int step = 0; step < ndim; ++step) {
    axes.strides()[order[step]] = next;
    if (multiply_overflows(next, std::max<int64_t>(axes.shape()[order[step]], 1), next)) next = 0;
  }
  // Torch keeps even the unused strides of a model that is packed.
  if (std::equal(axes.shape(), axes.shape() + ndim, theirs.axes.shape()) &&
      has_strides(theirs, axes.strides()) && runs_forwards(theirs)) {
    std::copy_n(theirs.axes.strides(), ndim, axes.strides());
  }
}

bool Checker::is_packed_like_model(int i) const {
  Axes packed = arrays[i]->layout.axes;
  pack_like_model(i, packed);
  return has_strides(arrays[i]->layout, packed.strides());
}

// Each axis takes the stride that the spec gives it, or else lies just outside the faster axes.
void Checker::plan_strides(int i) {
  constexpr int64_t kFree = -1;
  const Spec& spec = rules.specs[i];
  const Pattern& pattern = spec.strides;
  Axes& axes = arrays[i]->layout.axes;
  if (!spec.order_like.empty()) return pack_like_model(i, axes);
  const int ndim = axes.ndim();
  int64_t* strides = axes.strides();
  std::fill_n(strides, ndim, kFree);
  int64_t next = 1;
  if (pattern.given && pattern.admits(ndim) && !spec.packed) {
    if (pattern.rest_name >= 0 && is_known(pattern.rest_name) &&
        values[pattern.rest_name].number == ndim - pattern.fixed_rank()) {
      read(pattern.rest_name, strides + pattern.rest_at);
    }
    for (int k = 0; k < pattern.fixed_rank(); ++k) {
      const Item item = pattern.items[k];
      const std::optional<int64_t> stride = value_of(*this, pattern, item);
      if (!stride) continue;
      const int axis = pattern.axis_of(k, ndim);
      strides[axis] = non_negative(*this, i, pattern, item, stride);
      const bool is_chosen =
          item.kind == Item::kExpression && pattern.expressions[item.value].root.kind == Node::kIf;
      if (*stride == 1 && (item.kind == Item::kNumber || is_chosen)) {
        next = std::max(next, axes.shape()[axis]);
      }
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

void Checker::plan_shape(int i) {
  const Spec& spec = rules.specs[i];
  const Pattern& pattern = spec.shape;
  Axes& out = arrays[i]->layout.axes;
  if (!pattern.given) {
    const int model = first_present(spec.shape_like);
    if (model < 0) fail_unknown(label(i), "size", label(spec.shape_like[0]).text() + " is None");
    const Axes& theirs = arrays[model]->layout.axes;
    return out.assign(theirs.ndim(), theirs.shape(), nullptr);
  }
  int64_t shape[2 * kMaxRank];
  int ndim = pattern.fixed_rank();
  if (pattern.rest_at >= 0) {
    if (!is_known(pattern.rest_name)) fail_unknown(label(i), "size", explain(pattern.rest_name));
    ndim += read(pattern.rest_name, shape + pattern.rest_at);
  }
  for (int k = 0; k < pattern.fixed_rank(); ++k) {
    const Item item = pattern.items[k];
    shape[pattern.axis_of(k, ndim)] =
        non_negative(*this, i, pattern, item, value_of(*this, pattern, item));
  }
  out.assign(ndim, shape, nullptr);
}

void Checker::plan_output(int i) {
  const Spec& spec = rules.specs[i];
  Description& array = *arrays[i];
  const auto [dtype, model] = model_dtype(spec);
  if (!dtype && !spec.only_dtype) fail_unknown(label(i), "dtype", "all that it is like is None");
  if (dtype && !spec.dtypes[dtype->index]) {
    fail_for(label(i), "expected dtype " + spec.dtypes_text + ", got " + dtype_text(*dtype, model));
  }
  array.layout.device = device_of_output(*this, spec, current_);
  array.is_new = true;
  array.set_dtype(dtype ? *dtype : *spec.only_dtype);
  try {
    plan_shape(i);
    if (spec.strides.given || spec.order != Order::kC || !spec.order_like.empty()) {
      array.layout.measure();
      plan_strides(i);
    }
    array.layout.measure();
  } catch (const Refusal& refusal) {
    fail_for(label(i), refusal.what());
  }
  check_argument(i);
}

bool Checker::is_wanted(int i) const {
  const std::optional<Expression>& wanted = rules.specs[i].wanted;
  if (!wanted || evaluate(*wanted).value_or(0)) return true;
  if (!has_array(i)) return false;
  fail_for(rules.specs[i].name.c_str(), "this output exists only where " + wanted->text + ", but " +
                                            explain(*wanted) + "; leave it out");
}

BRIDGE_NOINLINE void Checker::plan_outputs() {
  for (const int i : scope_->outputs) {
    const bool wanted = rules.specs[i].scope ? has_array(i) : is_wanted(i);
    if (wanted && !arrays[i]->dtype) plan_output(i);
  }
  if (scope_->outputs_are_related) check_relations();
}

// As far as the names are known. This throws nothing in the usual case, since that is slow.
bool Checker::has_its_layout(int i) const {
  const Spec& spec = rules.specs[i];
  const Layout& layout = arrays[i]->layout;
  if (spec.packed && !layout.is_packed(spec.order)) return false;
  if (!spec.order_like.empty() && !is_packed_like_model(i)) return false;
  const Pattern& pattern = spec.strides;
  const int ndim = layout.axes.ndim();
  for (int k = 0; pattern.admits(ndim) && k < pattern.fixed_rank(); ++k) {
    const Item item = pattern.items[k];
    const int axis = pattern.axis_of(k, ndim);
    if (is_stride_unused(layout, axis) || (item.kind != Item::kNumber && choices_.unused)) continue;
    const std::optional<int64_t> stride = value_of(*this, pattern, item);
    if (stride && *stride != layout.axes.strides()[axis]) return false;
  }
  return true;
}

BRIDGE_NOINLINE void Checker::plan_copies() {
  for (const int i : scope_->copies) {
    const Spec& spec = rules.specs[i];
    Description& array = *arrays[i];
    Layout& layout = array.layout;
    if (!array.dtype) continue;
    const bool is_chosen =
        spec.choice >= 0 && (choices_.copies >> std::min(spec.choice, kMostChoices - 1) & 1);
    const bool fits = !is_chosen && has_its_layout(i);
    // Tracing sees no address, so no other array's layout may depend on one.
    const bool keeps_strides = fits && spec.strides_matter && runs_forwards(layout);
    if (!fits || array.overlaps || (layout.data & (spec.align - 1) && layout.size() > 0)) {
      replacements.push_back({&array, layout, i, item});
      array.is_new = true;
      layout.data = 0;
      if (!keeps_strides) plan_strides(i);
      blaming_arguments([&] { layout.measure(); });
    }
    check_layout(i);
    if (array.is_new && !keeps_strides) require_distinct_elements(label(i), array);
  }
}

// Takes the next mix of choices, with the fewest copies first. False once every mix has been tried.
bool Checker::choose_again(size_t kept_replacements) {
  choices_.most_unused = std::max(choices_.most_unused, std::exchange(choices_.unused, 0));
  if (++choices_.own_strides >> std::min(choices_.most_unused, kMostChoices)) {
    choices_.own_strides = 0;
    if (++choices_.copies >> std::min(scope_->choices, kMostChoices)) return false;
  }
  forget_plans(kept_replacements);
  return true;
}

void Checker::forget_plans(size_t kept_replacements) {
  for (; replacements.size() > kept_replacements; replacements.pop_back()) {
    replacements.back().array->layout = replacements.back().original;
    replacements.back().array->is_new = false;
  }
  for (const int name : scope_->names) {
    if (values[name].source <= Value::kAxis) values[name].source = Value::kNone;
  }
  for (const int i : scope_->outputs) {
    if (!std::exchange(arrays[i]->is_new, false)) continue;
    arrays[i]->dtype = nullptr;
    if (leader_ == arrays[i]) leader_ = nullptr;
  }
  for (const int i : scope_->members) {
    if (arrays[i]->dtype) check_argument(i);
  }
}

bool Checker::conditions_hold() const {
  return std::all_of(scope_->conditions.begin(), scope_->conditions.end(),
                     [&](int k) { return evaluate(rules.conditions[k]).value_or(1); });
}

// Throwing is slow, so the first round skips each combination that breaks a condition. If none
// fits, a second round finds the error to report.
void Checker::solve_layouts() {
  const size_t kept_replacements = replacements.size();
  std::optional<Violation> fault;
  for (bool is_first_round = true;; is_first_round = false) {
    bool skipped = false;
    do {
      try {
        if (!scope_->copies.empty()) plan_copies();
        if (is_first_round && (choices_.unused || scope_->choices) && !conditions_hold()) {
          skipped = true;
          continue;
        }
        check_relations();
        if (!lists) {
          for (const int i : scope_->exclusive) check_exclusive(i);
        }
        if (!scope_->outputs.empty()) plan_outputs();
        return;
      } catch (const Violation& violation) {
        // A later combination has more copies, so no copy would have fixed its fault.
        if (!choices_.own_strides) fault = violation;
      }
    } while (choose_again(kept_replacements));
    if (!skipped) throw *fault;
    choices_ = {};
    forget_plans(kept_replacements);
  }
}

}  // namespace bridge
