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

std::string from(const Spec& spec) { return " (from " + spec.name + ")"; }

[[noreturn]] BRIDGE_COLD void fail_pattern_rank(const Spec& spec, const Pattern& pattern,
                                                const Description& array) {
  fail_rank(spec.name.c_str(),
            to_string(pattern.fixed_rank()) + (pattern.rest_at < 0 ? "" : " or more") +
                (&pattern == &spec.shape ? ", shape " : ", strides ") + pattern.text,
            array);
}

[[noreturn]] BRIDGE_COLD void fail_axis(const Spec& spec, const Description& array, int axis,
                                        bool of_strides, const std::string& expected) {
  const Axes& axes = array.layout.axes;
  const std::string rule = "axis " + to_string(axis) + " is " + expected + ", got ";
  fail_for(spec.name.c_str(), of_strides
                                  ? "the stride of " + rule + to_string(axes.strides()[axis]) +
                                        "; pass a copy with strides " + spec.strides.text
                                  : rule + to_string(axes.shape()[axis]));
}

BRIDGE_COLD void fail_order(const Spec& spec, const Description& array) {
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
      fail_rank(spec.name.c_str(), to_string(spec.order_rank) + ", for " + order, array);
    }
  }
  fail_for(spec.name.c_str(),
           "expected " + order + " memory, got " + layout_text(array) + "; " + remedy);
}

BRIDGE_COLD void fail_device(const char* name, dl::Device expected, const Spec* model,
                             const Description& array) {
  fail_for(name, "expected device " + device_name(expected) + (model ? from(*model) : "") +
                     ", got " + device_name(array.layout.device));
}

}  // namespace

void fail_for(const char* name, const std::string& message) {
  throw Violation(name ? name + (": " + message) : message);
}

void fail_dtype(const char* name, const std::string& expected, const Description& array) {
  fail_for(name, "expected dtype " + expected + ", got " + array.dtype->name);
}

void fail_rank(const char* name, const std::string& expected, const Description& array) {
  fail_for(name, "expected rank " + expected + ", got rank " + to_string(array.layout.axes.ndim()) +
                     ", shape " + shape_text(array));
}

void require_device(const char* name, dl::Device expected, const Description& array) {
  if (expected.type == kAny) return;
  const dl::Device device = compute_device(array.layout.device);
  if (device.type != expected.type || (expected.id != kAny && device.id != expected.id)) {
    fail_device(name, expected, nullptr, array);
  }
}

void require_alignment(const char* name, uintptr_t align, const Description& array) {
  if (array.layout.data & (align - 1) && array.layout.size() > 0) {
    fail_for(name, "expected a pointer aligned to " + to_string(align) + " bytes, got alignment " +
                       to_string(array.layout.alignment()) +
                       (array.is_tensor && align <= kAllocatorAlignment
                            ? "; pass a clone()"
                            : "; pass a copy at such an address"));
  }
}

void require_writable(const char* name, const Description& array) {
  if (array.readonly) {
    fail_for(name, "expected writable memory, got a read-only array; pass a writable copy");
  }
  if (may_overlap_itself(array.layout)) {
    fail_for(name, "expected writable memory that does not overlap itself, got " +
                       layout_text(array) + "; pass a contiguous array");
  }
}

BRIDGE_NOINLINE void Checker::match_rest(int i, const Pattern& pattern, bool of_strides) {
  const Layout& layout = arrays[i]->layout;
  const int count = layout.axes.ndim() - pattern.fixed_rank(), first = pattern.rest_at;
  Value& value = values[pattern.rest_name];
  if (value.from < 0) {
    value = {count, i, static_cast<uint8_t>(first), of_strides, false};
    return;
  }
  int64_t known[kMaxRank];
  const int64_t* found = (of_strides ? layout.axes.strides() : layout.axes.shape()) + first;
  bool same = read(pattern.rest_name, known) == count;
  for (int k = 0; same && k < count; ++k) {
    same = found[k] == known[k] || (of_strides && is_idle(layout, first + k));
  }
  if (same) return;
  fail_for(rules.specs[i].name.c_str(),
           (of_strides ? "the strides of the axes from " : "the axes from ") + to_string(first) +
               " are " + explain(pattern.rest_name) + ", got " + tuple_text(found, count));
}

template <bool OfStrides>
void Checker::match(int i, const Pattern& pattern) {
  const Spec& spec = rules.specs[i];
  const Description& array = *arrays[i];
  const Axes& axes = array.layout.axes;
  const int ndim = axes.ndim();
  const int64_t* found = OfStrides ? axes.strides() : axes.shape();
  if (!pattern.admits(ndim)) fail_pattern_rank(spec, pattern, array);
  for (int k = 0, count = pattern.fixed_rank(); k < count; ++k) {
    const Item item = pattern.items[k];
    const int axis = pattern.axis_of(k, ndim);
    const auto idle = [&] { return OfStrides && is_idle(array.layout, axis); };
    if (item.kind == Item::kName) {
      Value& value = values[item.value];
      if (idle()) {
        const bool own = !array.is_new && (own_strides_ >> std::min(idle_++, kMostChoices - 1) & 1);
        if (value.from >= 0 && !(value.provisional && own)) continue;
        value = {own ? found[axis] : axes.packed_stride(axis), i, 0, true, true};
      } else if (value.from < 0 || value.provisional) {
        value = {found[axis], i, 0, OfStrides, false};
      } else if (value.number != found[axis]) {
        fail_axis(spec, array, axis, OfStrides, explain(item.value));
      }
    } else if (item.kind == Item::kNumber && item.value != found[axis] && !idle()) {
      fail_axis(spec, array, axis, OfStrides, to_string(item.value));
    }
  }
  if (pattern.rest_name >= 0) match_rest(i, pattern, OfStrides);
}

BRIDGE_FLAT void Checker::check_argument(int i) {
  const Spec& spec = rules.specs[i];
  const Description& array = *arrays[i];
  const Layout& layout = array.layout;
  const char* name = spec.name.c_str();
  if (!spec.dtypes[array.dtype->index]) fail_dtype(name, spec.dtypes_text, array);
  if (spec.shape.given) match<false>(i, spec.shape);
  require_device(name, spec.device, array);
  if (spec.packed && ((spec.order_rank != kAny && spec.order_rank != layout.axes.ndim()) ||
                      !layout.is_packed(spec.order))) {
    fail_order(spec, array);
  }
  if (spec.strides.given) match<true>(i, spec.strides);
  require_alignment(name, spec.align, array);
  if (spec.index_32 && !layout.fits_32_bit_index()) {
    fail_for(name, "expected a size and element offsets that fit in int32, got " +
                       layout_text(array) + "; pass it in smaller parts");
  }
  if (spec.writes) require_writable(name, array);
  if (!spec.shares_device()) return;
  if (leader_ < 0) leader_ = i;
  const dl::Device shared = compute_device(arrays[leader_]->layout.device);
  if (compute_device(layout.device) != shared) {
    fail_device(name, shared, &rules.specs[leader_], array);
  }
}

void Checker::check_expressions(int i, const Pattern& pattern, bool of_strides) const {
  if (pattern.expressions.empty()) return;
  const Layout& layout = arrays[i]->layout;
  for (int k = 0; k < pattern.fixed_rank(); ++k) {
    const int axis = pattern.axis_of(k, layout.axes.ndim());
    if (pattern.items[k].kind != Item::kExpression || (of_strides && is_idle(layout, axis)))
      continue;
    const Expression& expression = pattern.expressions[pattern.items[k].value];
    const std::optional<int64_t> expected = evaluate(expression);
    if (expected && *expected != (of_strides ? layout.axes.strides() : layout.axes.shape())[axis]) {
      fail_axis(rules.specs[i], *arrays[i], axis, of_strides,
                expression.text + " = " + to_string(*expected) + " with " + explain(expression));
    }
  }
}

void Checker::check_related(int i) const {
  const Spec& spec = rules.specs[i];
  const Description& array = *arrays[i];
  if (!array.dtype) return;
  if (spec.dtype_like >= 0) {
    const DType* expected = arrays[spec.dtype_like]->dtype;
    if (expected && expected != array.dtype) {
      fail_dtype(spec.name.c_str(), expected->name + from(rules.specs[spec.dtype_like]), array);
    }
  }
  if (spec.shape_like >= 0 && arrays[spec.shape_like]->dtype) {
    const Description& model = *arrays[spec.shape_like];
    const Axes &ours = array.layout.axes, &theirs = model.layout.axes;
    if (!std::equal(ours.shape(), ours.strides(), theirs.shape(), theirs.strides())) {
      fail_for(spec.name.c_str(), "expected shape " + shape_text(model) +
                                      from(rules.specs[spec.shape_like]) + ", got " +
                                      shape_text(array));
    }
  }
  check_expressions(i, spec.shape, false);
  check_expressions(i, spec.strides, true);
}

void Checker::check_condition(const Expression& condition) const {
  if (evaluate(condition).value_or(1)) return;
  fail_for(nullptr, condition.text + " does not hold: " + explain(condition));
}

void Checker::check_exclusive(int i) const {
  for (int other = 0; arrays[i]->dtype && other < rules.count(); ++other) {
    if (other == i || !arrays[other]->dtype) continue;
    if (may_overlap(arrays[i]->layout, arrays[other]->layout)) {
      fail_for(rules.specs[i].name.c_str(), "expected memory that does not overlap " +
                                                rules.specs[other].name +
                                                ", as restrict demands; pass a separate array");
    }
  }
}

bool Checker::start_again() {
  if (++own_strides_ >> std::min(idle_, kMostChoices)) return false;
  idle_ = 0;
  leader_ = kAny;
  std::fill_n(values, rules.dimensions.size(), Value{});
  for (int i = 0; i < rules.count(); ++i) {
    if (std::exchange(arrays[i]->is_new, false)) arrays[i]->dtype = nullptr;
    if (arrays[i]->dtype) check_argument(i);
  }
  return true;
}

dl::Device Checker::device() const {
  if (leader_ >= 0) return compute_device(arrays[leader_]->layout.device);
  for (int i = 0; i < rules.count(); ++i) {
    const Description& array = *arrays[i];
    if (array.dtype && !is_host(array.layout.device)) return compute_device(array.layout.device);
  }
  return kHost;
}

}  // namespace bridge
