#include "api/call_shape.hpp"

#include "base/arguments.hpp"

namespace bridge {
namespace {

Slots::Slot read_slot(const Record& slot) {
  return {slot["name"].get(), slot["position"].is_none() ? PY_SSIZE_T_MAX : slot.number("position"),
          slot.flag("by_keyword"), slot.flag("has_default") ? slot["default"].get() : nullptr};
}

}  // namespace

Slots::Slots(const Record& description) : stream(read_slot(Record(description["stream"]))) {
  description.for_each("arrays", [&](const Record& slot) { arrays.push_back(read_slot(slot)); });
  description.for_each("positional_only",
                       [&](const Record& slot) { positional_only.push_back(read_slot(slot)); });
  description.for_each("filled", [&](const Record& one) {
    filled.push_back({one["name"].get(), one.number("dimension")});
  });
}

CallShape::CallShape(const Slots& slots, Py_ssize_t nargs, PyObject* kwnames)
    : given_positional(nargs), given_keywords(Ref::share(kwnames)), defaults(nargs) {
  while (defaults.size() < slots.positional_only.size() &&
         slots.positional_only[defaults.size()].fallback) {
    defaults.push_back(slots.positional_only[defaults.size()].fallback);
  }
  positional = defaults.size();

  std::vector<PyObject*> names;
  const auto add_keyword = [&](PyObject* name, PyObject* value) -> Py_ssize_t {
    names.push_back(name);
    defaults.push_back(value);
    return defaults.size() - 1;
  };
  const Py_ssize_t given = kwnames ? Py_SIZE(kwnames) : 0;
  for (Py_ssize_t i = 0; i < given; ++i) add_keyword(PyTuple_GetItem(kwnames, i), nullptr);
  const auto find_keyword = [&](PyObject* name) -> Py_ssize_t {
    for (Py_ssize_t i = 0; i < given; ++i) {
      if (same_name(names[i], name)) return positional + i;
    }
    return -1;
  };
  const auto find = [&](const Slots::Slot& slot) -> Py_ssize_t {
    const Py_ssize_t at = slot.position < positional ? slot.position
                          : slot.by_keyword          ? find_keyword(slot.name)
                                                     : -1;
    if (at < 0 && !(slot.fallback && slot.by_keyword)) {
      fail(PyExc_TypeError, "the call is missing the argument %R", slot.name);
    }
    return at;
  };

  for (const Slots::Slot& slot : slots.arrays) {
    const Py_ssize_t at = find(slot);
    arrays.push_back(at < 0 ? add_keyword(slot.name, slot.fallback) : at);
  }
  stream = find(slots.stream);
  for (const Slots::Filled& one : slots.filled) {
    if (find_keyword(one.name) < 0)
      dimensions.emplace_back(add_keyword(one.name, nullptr), one.dimension);
  }
  if (names.empty()) return;
  keywords = tuple_of(names.size(), [&](Py_ssize_t i) { return Ref::share(names[i]); });
}

bool CallShape::fits(Py_ssize_t other_nargs, PyObject* other_kwnames) const {
  PyObject* ours = given_keywords.get();
  if (other_nargs != given_positional) return false;
  if (other_kwnames == ours) return true;
  if (!ours || !other_kwnames || Py_SIZE(ours) != Py_SIZE(other_kwnames)) return false;
  for (Py_ssize_t i = 0; i < Py_SIZE(ours); ++i) {
    if (!same_name(PyTuple_GetItem(ours, i), PyTuple_GetItem(other_kwnames, i))) return false;
  }
  return true;
}

}  // namespace bridge
