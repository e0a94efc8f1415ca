// What autograd and the caching allocator must hear of work that torch cannot see.
#pragma once

#include "core/array.hpp"
#include "torch/shims.hpp"

namespace bridge {

// Tells autograd of a write to a tensor, or to each in a list. Runs Python code.
void mark_modified(PyObject* tensors);

// Keeps autograd from recording, for a scope.
struct GradMode : Immovable {
  const bool before = aoti_torch_grad_mode_is_enabled();
  explicit GradMode(bool may_be_on) { aoti_torch_grad_mode_set_enabled(before && may_be_on); }
  ~GradMode() { aoti_torch_grad_mode_set_enabled(before); }
};

inline PyObject* lasting_streams;  // A dict, by device and handle. Entries are never removed.

// A stream that can be named to the allocator for work on `producer`: that stream if it is
// known to be torch's own, which is never destroyed, and else the default one. Null for an
// allocator that must not be told.
BRIDGE_NOINLINE const LastingStream* stream_for_allocator(dl::Device device, Stream producer);

// Keeps a tensor's memory from reuse until the work that `stream` has when it is freed is done.
void record_stream(const Array& array, PyObject* stream);

}  // namespace bridge
