// The values of a signature's names, from Python and to it.
#pragma once

#include "base/python.hpp"
#include "contract/call_state.hpp"

namespace bridge {

// Gives each scalar parameter that was passed its value. The arguments are those of a Binding.
// Raises ValueError for an object of the wrong kind.
void read_scalars(const CallState& call, int64_t* tuples, PyObject* const* objects);

// Whether an object that was read for this scalar is already what dimension_object() would make.
inline bool is_clean(const Dimension& dimension, PyObject* object) {
  return dimension.type == Dimension::kInt ? PyLong_CheckExact(object)
         : dimension.type == Dimension::kBool
             ? PyBool_Check(object)
             : PyFloat_CheckExact(object) && dimension.type == Dimension::kFloat;
}

// For C, and with no need of the GIL. Writes as many of a name's numbers as there is room for, and
// returns how many it has. A dtype gives its code, and a name of some lists each item's in turn.
int64_t read_numbers(const CallState& call, int name, int64_t* out, int64_t capacity);

// Null where the name has no value. One that has a value for each item gives a tuple of them.
Ref dimension_object(const CallState& call, int name);

}  // namespace bridge
