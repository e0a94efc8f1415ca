// A C function that torch.compile steps around quietly. A plain builtin would get the same graph
// break, with a warning to rewrite it.
#pragma once

#include "base/python.hpp"

namespace bridge {

// `definition` must be METH_FASTCALL | METH_KEYWORDS and static, and its `self` is unused.
Ref make_function(PyMethodDef* definition);

}  // namespace bridge
