// The values that one call gives to a signature's names, and the arithmetic on them.
#pragma once

#include <optional>

#include "contract/rules.hpp"

namespace bridge {

struct Value {
  int64_t number;       // For a tuple, its length.
  int32_t from = kAny;  // The argument that gave it; kAny while none has.
  uint8_t first_axis;   // A tuple lies in that argument's shape or strides, from this axis.
  bool of_strides;
  bool provisional;  // An idle axis gave it, so any other may replace it.
};

// Whether the array is never stepped along `axis`, so that its stride there means nothing.
inline bool is_idle(const Layout& layout, int axis) {
  return layout.axes.shape()[axis] <= 1 || layout.size() == 0;
}

// Borrows everything. An absent argument's array has no dtype.
struct Dimensions {
  const Rules& rules;
  Description* const* arrays;
  Value* values;

  bool is_known(int64_t name) const { return values[name].from >= 0; }

  // From the first argument in which that axis is not idle, if there is one.
  std::optional<int64_t> item_of_tuple(int64_t name, int item) const;

  // Writes a name's numbers into `out`, which has room for kMaxRank. Returns their count, which is
  // 0 where the name is unknown.
  BRIDGE_NOINLINE int read(int64_t name, int64_t* out) const;

  // Nothing where a name is unknown. Throws a Violation on overflow or division by zero.
  std::optional<int64_t> evaluate(const Expression& expression) const;

  // For messages: "D = 20 (from x)", and the same for each name in an expression.
  BRIDGE_NOINLINE std::string explain(int64_t name) const;
  std::string explain(const Expression& expression) const;
};

}  // namespace bridge
