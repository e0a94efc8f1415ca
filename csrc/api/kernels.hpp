// An operator's body where that is not Python: an extension's kernels, or launches of CUDA source.
#pragma once

#include "api/binding.hpp"
#include "torchbridge.h"

namespace bridge {

struct Kernels : Immovable {
  explicit Kernels(std::string own_name) : name(std::move(own_name)) {}
  virtual ~Kernels() = default;  // Needs the GIL.

  // Commits the binding, runs the kernel for its device without the GIL, and takes its counts of
  // rows. Tensors on torch's current stream leave nothing to hand back.
  virtual void launch(const CallState& bound, Binding& binding) const = 0;

  const std::string name;  // The operator's.
};

// Functions in C or C++, which get their arguments as plain structs.
struct ExtensionKernels final : Kernels {
  using Kernels::Kernels;
  void launch(const CallState& bound, Binding& binding) const override;
  // The first for that type, or else the first for any, or null.
  const torchbridge_kernel* for_device(int32_t type) const;

  std::vector<torchbridge_kernel> all;
};

// They pass through the Python half in a capsule, which owns them.
Ref capsule_of(std::unique_ptr<Kernels> kernels);
const Kernels& kernels_in(PyObject* capsule);

// The capsule for a Program of torchbridge/_cuda. It is in cuda_kernels.cpp.
Ref cuda_kernels(PyObject*, PyObject* program);

// The C table's entry.
int fail_call(torchbridge_call* call, PyObject* type, const char* message);

}  // namespace bridge
