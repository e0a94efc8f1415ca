// One call's Python objects against a signature: for bind(), the decorator and C alike.
#pragma once

#include "contract/dimensions.hpp"
#include "core/array.hpp"

namespace bridge {

struct Place {
  dl::Device device = kHost;
  Stream stream = kNoStream;
};

// Here every description is part of an Array.
inline Array& array_at(const Dimensions& call, int i) {
  return static_cast<Array&>(*call.arrays[i]);
}

// Describes, checks, plans, allocates and commits. `objects` has one for each parameter, which is
// null where it was not passed. The arrays and values must be new.
Place bind_arguments(const Dimensions& call, PyObject* const* objects, PyObject* stream);

// Asks a producer whether the array is read-only, where its capsule could not say.
void settle_readonly(Array& array);

// Makes each producer's stream wait for the one that the call worked on.
void hand_back(const Dimensions& call);

// An int or a tuple, for a name that is known.
Ref dimension_object(const Dimensions& call, int name);

// None, one alone, or a tuple.
Ref result_of(const Dimensions& call);
Ref outputs_of(const Dimensions& call);

// A BoundArguments. Its arrays and values lie in the same allocation as the object.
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

PyTypeObject* make_bound_class();

}  // namespace bridge
