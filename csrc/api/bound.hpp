// BoundArguments: what Signature.bind returns.
#pragma once

#include "api/binding.hpp"

namespace bridge {

// Its arrays and values lie in the same allocation as the object.
struct Bound {
  PyVarObject ob_base;
  Ref signature;  // Owns the rules.
  Dimensions call;
  Place place;
  bool live;  // From a successful bind until release().
};

Ref new_bound(PyObject* signature, PyObject* const* objects, PyObject* stream);

// Needs the object Locked. Raises TypeError for any other object, and BufferError after release().
const Bound& live_bound(PyObject* object);

void release_bound(PyObject* object);

Ref make_bound_class();

}  // namespace bridge
