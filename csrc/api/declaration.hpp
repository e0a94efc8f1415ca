// A compiled signature, and the C base of Signature, which owns one.
#pragma once

#include <algorithm>

#include "base/owning_class.hpp"
#include "contract/rules.hpp"

namespace bridge {

// For a record's field that names a member of an enum, given all the names in their order.
template <class Enum, size_t N>
Enum enum_named(const std::string& name, const char* const (&names)[N]) {
  const auto found = std::find(names, names + N, name);
  if (found == names + N) fail(PyExc_ValueError, "unknown kind '%s'", name.c_str());
  return static_cast<Enum>(found - names);
}

Expression read_expression(const Record& record);

// The rules, and what a call from Python needs besides. It holds only strings and numbers, so it
// takes no part in garbage collection.
struct Declaration : Rules {
  explicit Declaration(const Record& record);

  PyObject* self;                    // Which owns this.
  std::vector<Ref> names;            // Of the parameters.
  std::vector<Ref> dimension_names;  // None for axes that are shared without a name.
  std::vector<Ref> fills;            // For each spec, a number or None.
  bool gives_tensors;                // To the function, in place of views.
  // So many parameters come first that have no keyword, and so many that have a position.
  Py_ssize_t positional_only = 0, positional = 0;
  Ref keywords;  // A tuple of the other names; null for none.
};

inline const Declaration& declaration_of(PyObject* signature) {
  return Owning<Declaration>::in(signature);
}
// The same, but raises TypeError for an object that is no Signature.
const Declaration& require_signature(PyObject* object);

PyTypeObject* make_signature_base();

}  // namespace bridge
