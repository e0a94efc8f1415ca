// What an autograd.Function keeps of a call. It is in C++ since a frame of Python here would cost
// as much as all of a call's checks. torchbridge/_operator/nodes.py describes the plan.
#pragma once

#include "base/python.hpp"

namespace bridge {

// forward(run, plan, ctx, *values): calls run(*values), saves by the plan, and returns the results.
Ref forward_and_save(PyObject*, PyObject* const* args, Py_ssize_t nargs);

}  // namespace bridge
