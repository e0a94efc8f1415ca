// Shapes and strides as tuples.
#include <algorithm>

#include "base/python.hpp"

namespace bridge {
namespace {

constexpr int kLongest = 6;
constexpr int kIndexBits = 8;

struct Recent {
  PyObject* tuple;  // Owned, or null.
  int count;
  int64_t values[kLongest];

  bool holds(const int64_t* wanted, int wanted_count) const {
    if (!tuple || count != wanted_count) return false;
    for (int i = 0; i < count; ++i) {
      if (values[i] != wanted[i]) return false;
    }
    return true;
  }
} recent[1 << kIndexBits];

BRIDGE_NOINLINE Ref new_tuple(const int64_t* values, int count) {
  return tuple_of(count, [&](Py_ssize_t i) { return integer(values[i]); });
}

}  // namespace

Ref int_tuple(const int64_t* values, int count) {
  if (!kHasGil || count > kLongest) return new_tuple(values, count);
  uint64_t hash = 0;
  for (int i = 0; i < count; ++i) hash = (hash + values[i]) * 0x9E3779B97F4A7C15;
  Recent& slot = recent[hash >> (64 - kIndexBits)];
  if (slot.holds(values, count)) return Ref::share(slot.tuple);

  Ref tuple = new_tuple(values, count);
  const Ref replaced = Ref::steal(std::exchange(slot.tuple, Py_NewRef(tuple.get())));
  slot.count = count;
  std::copy_n(values, count, slot.values);
  return tuple;
}

}  // namespace bridge
