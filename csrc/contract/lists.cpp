// Lists of arrays. Each item of some tied lists is checked as if it were a small call of its own.
#include <algorithm>
#include <utility>

#include "contract/checker.hpp"

namespace bridge {

int64_t length_of(const CallState& call, const Scope& scope) {
  const auto length = [&](int i) { return call.lists->of_spec[i].items.size(); };
  int first = kAny;
  for (const int i : scope.members) {
    if (!call.has_array(i)) continue;
    if (first < 0) first = i;
    if (length(i) == length(first)) continue;
    fail_for(call.rules.specs[i].name.c_str(), "expected " + std::to_string(length(first)) +
                                                   " items (from " + call.rules.specs[first].name +
                                                   "), got " + std::to_string(length(i)));
  }
  return first < 0 ? kAny : static_cast<int64_t>(length(first));
}

template <class Check>
void Checker::for_each_item(const Scope& scope, Check check) {
  std::vector<Description*> frame(arrays, arrays + rules.count());
  Description* const* const outer = std::exchange(arrays, frame.data());
  const int64_t length = length_of(*this, scope);
  for (item = 0; item < length; ++item) {
    for (const int i : scope.members) {
      if (has_array(i)) frame[i] = lists->of_spec[i].items[item];
    }
    check();
    for (const int name : scope.names) values[name].source = Value::kNone;
  }
  item = kAny;
  arrays = outer;
}

void Checker::solve_layouts_with_lists() {
  const auto note_device = [&](int i) {
    if (device_of_lists_ == kHost) device_of_lists_ = compute_device(arrays[i]->layout.device);
  };
  // The other arguments may depend on the lists' shared sizes and on their device.
  for (const Scope& scope : rules.tied) {
    if (rules.single.names.empty() && rules.allocated.empty()) break;
    for_each_item(scope, [&] {
      for (const int i : scope.members) {
        if (!arrays[i]->dtype) continue;
        check_dtype_and_shape(i);
        check_shared_device(i);
        note_device(i);
      }
      for (const int name : rules.single.names) {
        Value& value = values[name];
        if (value.source == Value::kAxis && rules.specs[value.from].scope) {
          value.source = Value::kList;
        }
      }
    });
  }
  solve_layouts();
  for (const int name : rules.single.names) {
    if (values[name].source == Value::kUnusedStride) values[name].source = Value::kAxis;
  }
  lists->of_name.resize(rules.dimensions.size());
  for (const Scope& scope : rules.tied) {
    scope_ = &scope;
    const bool has_length = length_of(*this, scope) >= 0;
    for (const int i : scope.outputs) {
      if ((lists->of_spec[i].present = is_wanted(i)) && !has_length) {
        fail_for(label(i), "its length is unknown, since each list that it is tied to is None");
      }
    }
    for_each_item(scope, [&] {
      choices_ = {};
      for (const int i : scope.members) {
        if (arrays[i]->dtype) check_argument(i), note_device(i);
      }
      solve_layouts();
      for (const int name : scope.names) {
        int64_t numbers[1 + kMaxRank];
        const int count = read(name, numbers + 1);
        numbers[0] = is_known(name) ? count : kAny;
        lists->of_name[name].insert(lists->of_name[name].end(), numbers, numbers + 1 + count);
      }
    });
  }
  find_overlaps(true);
}

// Sweeps through memory, so that only arrays whose ranges of addresses meet are compared. The final
// sweep throws at a break of `restrict`, and an earlier one only picks the arguments to copy.
void Checker::find_overlaps(bool is_final) {
  const auto is_exclusive = [&](const Spec& spec) {
    return spec.exclusive && (is_final || spec.copy);
  };
  if (std::none_of(rules.specs.begin(), rules.specs.end(), is_exclusive)) return;
  struct Range {
    uintptr_t begin, end;
    Description* array;
    Label label;
    bool exclusive;
  };
  std::vector<Range> ranges;
  for (int i = 0; i < rules.count(); ++i) {
    for_each(i, [&](Description& array, Label label) {
      const Extent extent = array.dtype && !array.is_new ? array.layout.measure() : Extent{};
      if (extent.empty()) return;
      const uintptr_t data = array.layout.data;
      ranges.push_back(
          {data + extent.low, data + extent.high, &array, label, is_exclusive(rules.specs[i])});
    });
  }
  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Range& a, const Range& b) { return a.begin < b.begin; });
  std::vector<const Range*> open[2];  // Those that may share, and those that may not.
  for (const Range& next : ranges) {
    for (int kind = !next.exclusive; kind < 2; ++kind) {
      const auto is_over = [&](const Range* one) {
        return one->end <= next.begin || one->array->overlaps;
      };
      open[kind].erase(std::remove_if(open[kind].begin(), open[kind].end(), is_over),
                       open[kind].end());
      for (const Range* other : open[kind]) {
        if (next.array->overlaps) break;
        if (!may_overlap(next.array->layout, other->array->layout)) continue;
        const Range& culprit = next.exclusive ? next : *other;
        if (is_final) fail_overlap(culprit.label, next.exclusive ? other->label : next.label);
        culprit.array->overlaps = true;
      }
    }
    open[next.exclusive].push_back(&next);
  }
}

}  // namespace bridge
