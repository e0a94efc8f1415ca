// What autograd, the caching allocator and a tracer must hear of work that torch cannot see.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Raises BufferError where a write through `array`, described some time ago, would be put down to
// the wrong tensor.
BRIDGE_NOINLINE void check_markable(const Array& array);

// Tells autograd of a write to a tensor, or to each in a tuple. Runs Python code.
void mark_modified(PyObject* tensors);

// A stream that can be named to the allocator for work on `producer`: that stream if it is
// known to be torch's own, which is never destroyed, and else the default one. Null for an
// allocator that must not be told.
BRIDGE_NOINLINE const LastingStream* stream_for_allocator(dl::Device device, Stream producer);

// Keeps a tensor's memory from reuse until the work that `stream` has when it is freed is done.
void record_stream(const Array& array, PyObject* stream);

// The code objects of the functions that run a tracer.
inline PyObject* tracers[4];
inline int tracer_count = 0;

BRIDGE_COLD void ask_and_warn_if_traced();

// A tracer records none of what is done through a pointer, so the user must be told.
inline void warn_if_traced() {
  // Asking torch would add a fifth to a view. But a running function's frame holds a reference to
  // its code, so no tracer runs while only its function and our table hold one.
  bool may_be_running = !kHasGil;
  for (int i = 0; i < tracer_count; ++i) may_be_running |= Py_REFCNT(tracers[i]) > 2;
  if (may_be_running) ask_and_warn_if_traced();
}

void init_notices();

}  // namespace bridge
