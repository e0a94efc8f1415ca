// StridedView's attributes and methods in C. torchbridge/_view.py adds what no launch needs.
#pragma once

#include "python.hpp"

namespace bridge {

// The base class that carries them. Only its sealed subclass has instances.
Ref make_view_base();

// A tp_getattro that finds what every launch reads ahead of the search through the class.
PyObject* view_attribute(PyObject* self, PyObject* name);

}  // namespace bridge
