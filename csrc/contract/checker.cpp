#include "contract/checker.hpp"

#include <algorithm>
#include <utility>

namespace bridge {
namespace {

using Item = Pattern::Item;
using std::to_string;

std::string shape_text(const Description& array) {
  return tuple_text(array.layout.axes.shape(), array.layout.axes.ndim());
}

std::string layout_text(const Description& array) {
  const Axes& axes = array.layout.axes;
  return "strides " + tuple_text(axes.strides(), axes.ndim()) + " for shape " + shape_text(array);
}

std::string from(Label label) { return " (from " + label.text() + ")"; }

[[noreturn]] BRIDGE_COLD void fail_pattern_rank(Label label, const Pattern& pattern,
                                                bool of_strides, const Description& array) {
  fail_rank(label,
            to_string(pattern.fixed_rank()) + (pattern.rest_at < 0 ? "" : " or more") +
                (of_strides ? ", strides " : ", shape ") + pattern.text,
            array);
}

[[noreturn]] BRIDGE_COLD void fail_axis(const CallState& call, int i, int axis, bool of_strides,
                                        const std::string& expected) {
  const Axes& axes = call.arrays[i]->layout.axes;
  const std::string rule = "axis " + to_string(axis) + " is " + expected + ", got ";
  fail_for(call.label(i), of_strides
                              ? "the stride of " + rule + to_string(axes.strides()[axis]) +
                                    "; pass a copy with strides " + call.rules.specs[i].strides.text
                              : rule + to_string(axes.shape()[axis]));
}

BRIDGE_COLD void fail_order(Label label, const Spec& spec, const Description& array) {
  const char* format = spec.order_rank == 4 ? "channels_last" : "channels_last_3d";
  std::string order = "C-contiguous", remedy = "call contiguous() first";
  if (!array.is_tensor) remedy = "pass a copy in that order";
  if (spec.order == Order::kFortran) {
    order = "Fortran-contiguous";
    remedy = "pass a copy in that order";
  } else if (spec.order == Order::kChannelsLast) {
    order = format;
    if (array.is_tensor) remedy = "call contiguous(memory_format=torch." + order + ") first";
    if (array.layout.axes.ndim() != spec.order_rank) {
      fail_rank(label, to_string(spec.order_rank) + ", for " + order, array);
    }
  }
  fail_for(label, "expected " + order + " memory, got " + layout_text(array) + "; " + remedy);
}

BRIDGE_COLD void fail_device(Label label, dl::Device expected, Label model,
                             const Description& array) {
  fail_for(label, "expected device " + device_name(expected) + (model.name ? from(model) : "") +
                      ", got " + device_name(array.layout.device));
}

}  // namespace

void fail_for(Label label, const std::string& message) {
  throw Violation(label.name ? label.text() + ": " + message : message);
}

void fail_dtype(Label label, const std::string& expected, const Description& array) {
  fail_for(label, "expected dtype " + expected + ", got " + array.dtype->name);
}

void fail_rank(Label label, const std::string& expected, const Description& array) {
  fail_for(label, "expected rank " + expected + ", got rank " +
                      to_string(array.layout.axes.ndim()) + ", shape " + shape_text(array));
}

void fail_overlap(Label exclusive, Label other) {
  fail_for(exclusive, "expected memory that does not overlap " + other.text() +
                          ", as restrict demands; pass a separate array");
}

void require_device(Label label, dl::Device expected, const Description& array) {
  if (expected.type == kAny) return;
  const dl::Device device = compute_device(array.layout.device);
  if (device.type != expected.type || (expected.id != kAny && device.id != expected.id)) {
    fail_device(label, expected, nullptr, array);
  }
}

void require_alignment(Label label, uintptr_t align, const Description& array) {
  if (array.layout.data & (align - 1) && array.layout.size() > 0) {
    fail_for(
        label,
        "expected a pointer aligned to " + to_string(align) + " bytes, got alignment " +
            to_string(array.layout.alignment()) +
            (array.is_tensor && align <= kAllocatorAlignment
                 ? "; pass a clone(), or declare copy=True, since torch.compile may drop a clone"
                 : "; pass a copy at such an address"));
  }
}

void require_writable(Label label, const Description& array) {
  if (array.readonly) {
    fail_for(label, "expected writable memory, got a read-only array; pass a writable copy");
  }
  require_distinct_elements(label, array);
}

void require_distinct_elements(Label label, const Description& array) {
  if (may_overlap_itself(array.layout)) {
    fail_for(label, "expected writable memory that does not overlap itself, got " +
                        layout_text(array) + "; pass a contiguous array");
  }
}

BRIDGE_NOINLINE void Checker::match_rest(int i, const Pattern& pattern, bool of_strides) {
  const Layout& layout = arrays[i]->layout;
  const int count = layout.axes.ndim() - pattern.fixed_rank(), first = pattern.rest_at;
  if (!is_known(pattern.rest_name)) {
    values[pattern.rest_name] = {count,      {arrays[i]}, i, static_cast<uint8_t>(first),
                                 of_strides, Value::kAxis};
    return;
  }
  int64_t known[kMaxRank];
  const int64_t* found = (of_strides ? layout.axes.strides() : layout.axes.shape()) + first;
  bool same = read(pattern.rest_name, known) == count;
  for (int k = 0; same && k < count; ++k) {
    same = found[k] == known[k] || (of_strides && is_stride_unused(layout, first + k));
  }
  if (same) return;
  fail_for(label(i), (of_strides ? "the strides of the axes from " : "the axes from ") +
                         to_string(first) + " are " + explain(pattern.rest_name) + ", got " +
                         tuple_text(found, count));
}

template <bool OfStrides>
void Checker::match(int i, const Pattern& pattern) {
  const Description& array = *arrays[i];
  const Axes& axes = array.layout.axes;
  const int ndim = axes.ndim();
  const int64_t* found = OfStrides ? axes.strides() : axes.shape();
  if (!pattern.admits(ndim)) fail_pattern_rank(label(i), pattern, OfStrides, array);
  for (int k = 0, count = pattern.fixed_rank(); k < count; ++k) {
    const Item item = pattern.items[k];
    const int axis = pattern.axis_of(k, ndim);
    const auto unused = [&] { return OfStrides && is_stride_unused(array.layout, axis); };
    if (item.kind == Item::kName) {
      Value& value = values[item.value];
      if (unused()) {
        const bool own =
            !array.is_new &&
            (choices_.own_strides >> std::min(choices_.unused++, kMostChoices - 1) & 1);
        if (value.source > (own ? Value::kUnusedStride : Value::kNone)) continue;
        value = {own ? found[axis] : axes.packed_stride(axis),
                 {&array},
                 i,
                 0,
                 true,
                 Value::kUnusedStride};
      } else if (value.source <= Value::kUnusedStride) {
        value = {found[axis], {&array}, i, 0, OfStrides, Value::kAxis};
      } else if (value.number != found[axis]) {
        fail_axis(*this, i, axis, OfStrides, explain(item.value));
      }
    } else if (item.kind == Item::kNumber && item.value != found[axis] && !unused()) {
      fail_axis(*this, i, axis, OfStrides, to_string(item.value));
    }
  }
  if (pattern.rest_name >= 0) match_rest(i, pattern, OfStrides);
}

void Checker::check_dtype_and_shape(int i) {
  const Spec& spec = rules.specs[i];
  const Description& array = *arrays[i];
  if (!spec.dtypes[array.dtype->index]) fail_dtype(label(i), spec.dtypes_text, array);
  if (spec.shape.given) match<false>(i, spec.shape);
  if (spec.device.type != kAny) require_device(label(i), spec.device, array);
}

void Checker::check_layout(int i) {
  const Spec& spec = rules.specs[i];
  const Description& array = *arrays[i];
  const Layout& layout = array.layout;
  if (spec.packed && ((spec.order_rank != kAny && spec.order_rank != layout.axes.ndim()) ||
                      !layout.is_packed(spec.order))) {
    fail_order(label(i), spec, array);
  }
  if (spec.strides.given) match<true>(i, spec.strides);
  if (layout.data & (spec.align - 1)) require_alignment(label(i), spec.align, array);
  if (spec.index_32 && !layout.fits_32_bit_index()) {
    fail_for(label(i), "expected a size and element offsets that fit in int32, got " +
                           layout_text(array) + "; pass it in smaller parts");
  }
  if (spec.writes) require_writable(label(i), array);
}

void Checker::check_shared_device(int i) {
  if (!rules.specs[i].shares_device()) return;
  const Description& array = *arrays[i];
  if (!leader_) {
    leader_ = &array;
    leader_label_ = label(i);
  } else if (compute_device(array.layout.device) != compute_device(leader_->layout.device)) {
    fail_device(label(i), compute_device(leader_->layout.device), leader_label_, array);
  }
}

BRIDGE_FLAT void Checker::check_argument(int i) {
  check_dtype_and_shape(i);
  if (!rules.specs[i].copy) check_layout(i);  // A copy adapts to what the others demand.
  check_shared_device(i);
}

void Checker::check_expressions(int i, const Pattern& pattern, bool of_strides) const {
  const Layout& layout = arrays[i]->layout;
  for (int k = 0; k < pattern.fixed_rank(); ++k) {
    const int axis = pattern.axis_of(k, layout.axes.ndim());
    if (pattern.items[k].kind != Item::kExpression ||
        (of_strides && is_stride_unused(layout, axis)))
      continue;
    const Expression& expression = pattern.expressions[pattern.items[k].value];
    const std::optional<int64_t> expected = evaluate(expression);
    if (expected && *expected != (of_strides ? layout.axes.strides() : layout.axes.shape())[axis]) {
      fail_axis(*this, i, axis, of_strides,
                expression.text + " = " + to_string(*expected) + " with " + explain(expression));
    }
  }
}

int Checker::first_present(const std::vector<int>& models) const {
  for (const int model : models) {
    if (arrays[model]->dtype) return model;
  }
  return kAny;
}

std::pair<const DType*, int> Checker::model_dtype(const Spec& spec) const {
  for (const int model : spec.dtype_like) {
    if (model >= 0 && arrays[model]->dtype) return {arrays[model]->dtype, model};
    if (model < 0 && is_known(~model)) return {values[~model].dtype, model};
  }
  return {nullptr, 0};
}

std::string Checker::dtype_text(const DType& dtype, int model) const {
  return dtype.name + from(model < 0 ? rules.dimensions[~model].text.c_str() : label(model));
}

void Checker::check_related(int i) const {
  const Spec& spec = rules.specs[i];
  const Description& array = *arrays[i];
  if (!array.dtype) return;
  if (const auto [dtype, model] = model_dtype(spec); dtype && dtype != array.dtype) {
    fail_dtype(label(i), dtype_text(*dtype, model), array);
  }
  if (const int model = first_present(spec.shape_like); model >= 0) {
    const Axes &ours = array.layout.axes, &theirs = arrays[model]->layout.axes;
    if (!std::equal(ours.shape(), ours.strides(), theirs.shape(), theirs.strides())) {
      fail_for(label(i), "expected shape " + shape_text(*arrays[model]) + from(label(model)) +
                             ", got " + shape_text(array));
    }
  }
  if (!spec.shape.expressions.empty()) check_expressions(i, spec.shape, false);
  if (!spec.strides.expressions.empty()) check_expressions(i, spec.strides, true);
  if (!spec.order_like.empty()) check_order(i);
}

BRIDGE_NOINLINE void Checker::check_order(int i) const {
  const Spec& spec = rules.specs[i];
  const int model = first_present(spec.order_like);
  const bool is_too_early = model < 0 && rules.specs[spec.order_like.back()].allocate;
  if (is_too_early || is_packed_like_model(i)) return;
  if (model < 0) fail_order(label(i), spec, *arrays[i]);
  fail_for(label(i), "expected memory that is packed in the order of " + label(model).text() +
                         ", which has " + layout_text(*arrays[model]) + ", got " +
                         layout_text(*arrays[i]) + "; make it with torch.empty_like");
}

void Checker::check_relations() const {
  for (const int i : scope_->related) check_related(i);
  for (const int k : scope_->conditions) {
    const Expression& condition = rules.conditions[k];
    if (evaluate(condition).value_or(1)) continue;
    fail_for(nullptr, condition.text + " does not hold: " + explain(condition));
  }
}

// Only memory that exists can break it.
void Checker::check_exclusive(int i) const {
  const auto exists = [&](int k) { return arrays[k]->dtype && !arrays[k]->is_new; };
  for (int other = 0; exists(i) && other < rules.count(); ++other) {
    if (other != i && exists(other) && may_overlap(arrays[i]->layout, arrays[other]->layout)) {
      fail_overlap(label(i), label(other));
    }
  }
}

dl::Device Checker::device() const {
  if (leader_) return compute_device(leader_->layout.device);
  for (int i = 0; i < rules.count(); ++i) {
    const Description& array = *arrays[i];
    if (array.dtype && !is_host(array.layout.device)) return compute_device(array.layout.device);
  }
  return device_of_lists_;
}

}  // namespace bridge
