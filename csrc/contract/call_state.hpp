// The values that one call gives to a signature's names, and the arithmetic on them.
#pragma once

#include <optional>

#include "contract/rules.hpp"

namespace bridge {

struct Value {
  enum Source : uint8_t {
    kNone,
    kUnusedStride,  // So any other axis may replace it.
    kAxis,
    kList,  // An item's axis, for a name that all items share.
    kCaller,
    kKernel  // A count of rows, which is their room until the kernel reports it.
  };

  int64_t number;  // For a tuple, its length.
  union {
    const Description* array;  // That gave it. A tuple lies in its shape or strides.
    const int64_t* items;      // These three are of a scalar parameter.
    const DType* dtype;
    double real;
  };
  int32_t from;  // That array's spec.
  uint8_t first_axis;
  bool of_strides;
  Source source = kNone;
};

struct List {
  bool present = false;
  // An output that is left out has as many blank ones as the lists that it is tied to.
  std::vector<Description*> items;
};

// One call's lists, and the values of the names that have one for each item.
struct Lists {
  static constexpr int64_t kLongest = 1'000'000;

  std::vector<List> of_spec;
  // For each item in turn, how many numbers the name has, or kAny for no value, and then those.
  std::vector<std::vector<int64_t>> of_name;
};

// An argument's name in a message, with its place if it is an item of a list.
struct Label {
  Label(const char* name, int64_t item = kAny) : name(name), item(item) {}
  std::string text() const { return item < 0 ? name : name + ("[" + std::to_string(item) + "]"); }

  const char* name;
  int64_t item;
};

// Whether the array is never stepped along `axis`, so that its stride there means nothing.
inline bool is_stride_unused(const Layout& layout, int axis) {
  return layout.axes.shape()[axis] <= 1 || layout.size() == 0;
}

// Borrows everything. The array of an absent argument has no dtype, and nor has that of a list,
// except that a checker puts each item there in turn.
struct CallState {
  const Rules& rules;
  Description* const* arrays;
  Value* values;
  Lists* lists = nullptr;  // Only where the rules have some.
  int64_t item = kAny;
  int multiprocessors = 0;  // Only for a launch of CUDA source that names them.

  bool is_known(int64_t name) const { return values[name].source != Value::kNone; }
  bool has_array(int i) const {
    return rules.specs[i].scope ? lists->of_spec[i].present : arrays[i]->dtype != nullptr;
  }
  Label label(int i) const {
    return {rules.specs[i].name.c_str(), rules.specs[i].scope ? item : kAny};
  }

  // Calls visit(array, label) for an argument, or for each item of a list, absent ones too.
  template <class Visit>
  void for_each(int i, Visit visit) const {
    const char* name = rules.specs[i].name.c_str();
    if (!rules.specs[i].scope) return visit(*arrays[i], Label(name));
    int64_t k = 0;
    for (Description* one : lists->of_spec[i].items) visit(*one, Label(name, k++));
  }

  // From the first argument in which that axis's stride is used, if there is one.
  std::optional<int64_t> item_of_tuple(int64_t name, int item) const;

  // Writes a name's numbers into `out`, which has room for kMaxRank. Returns their count, which is
  // 0 where the name is unknown.
  BRIDGE_NOINLINE int read(int64_t name, int64_t* out) const;

  // Nothing where it depends on a name that is unknown. Throws a Violation on overflow or division
  // by zero.
  std::optional<int64_t> evaluate(const Expression& expression) const;

  // For messages: "D = 20 (from x)", and the same for each name in an expression.
  BRIDGE_NOINLINE std::string explain(int64_t name) const;
  std::string explain(const Expression& expression) const;
};

}  // namespace bridge
