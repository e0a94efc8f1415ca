// BoundArguments: what Signature.bind returns.
#pragma once

#include "spec.hpp"

namespace bridge {

// Its arrays and named axes lie in the same allocation as the object.
struct Bound {
  PyVarObject ob_base;
  Ref axis_names;  // Null until the bind has succeeded, and after release().
  Py_ssize_t array_count;
  Stream stream;

  // An optional argument that was left out has no source.
  Array* begin() { return reinterpret_cast<Array*>(this + 1); }
  Array* end() { return begin() + array_count; }
  NamedAxis* named() { return reinterpret_cast<NamedAxis*>(end()); }
};

inline Bound& bound_of(PyObject* object) { return *reinterpret_cast<Bound*>(object); }

Ref new_bound(Py_ssize_t array_count, Py_ssize_t axis_count);

Ref make_bound_class();

}  // namespace bridge
