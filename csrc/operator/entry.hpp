// The call of an operator's function, and the Python class that has it.
#pragma once

#include "base/python.hpp"

namespace bridge {

// The base of Definition, in torchbridge/_operator/definition.py.
PyTypeObject* make_operator_base();

// Of a tuple of arguments. No subclass answers in a tensor's place.
Ref any_requires_grad(PyObject*, PyObject* values);

}  // namespace bridge
