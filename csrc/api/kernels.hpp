// The launch of an operator's kernel in C or C++: its arguments as plain structs, and no GIL.
#pragma once

#include "api/binding.hpp"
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

// Commits the binding, runs the kernel for its device, and takes its counts of rows.
void launch_kernel(const Kernels& kernels, const Dimensions& bound, Binding& binding);

// The C table's entry.
int fail_call(torchbridge_call* call, PyObject* type, const char* message);

}  // namespace bridge
