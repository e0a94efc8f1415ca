// The launch of an operator's kernel in C or C++: bind, and call it without the GIL.
#pragma once

#include "api/signature.hpp"
#include "torchbridge.h"

namespace bridge {

struct Kernels {
  // The first for that type, or else the first for any, or null.
  const torchbridge_kernel* for_device(int32_t type) const;

  std::string name;  // The operator's.
  std::vector<torchbridge_kernel> all;
};

// They pass through the Python half in a capsule, which owns them.
Ref capsule_of(std::unique_ptr<Kernels> kernels);
const Kernels& kernels_in(PyObject* capsule);

// `objects` has one for each parameter, and its arrays are tensors, perhaps lent ones. So may the
// results be. `began` is set once anything has been done that could be seen.
Ref launch_kernel(const Declaration& rules, const Kernels& kernels, PyObject* const* objects,
                  bool& began);

// The C table's entry.
int fail_call(torchbridge_call* call, PyObject* type, const char* message);

}  // namespace bridge
