// A tracer records none of what is done through a pointer, so the user must be told.
//
// Asking torch whether it is tracing would add a fifth to a view, and torch has no hook for the
// start of a trace. But a running function's frame holds a reference to its code. So no tracer runs
// while only its function and our table hold one, and torch is asked only otherwise.
#pragma once

#include "base/python.hpp"

namespace bridge {

// The code objects of the functions that run a tracer, kept for good.
inline PyObject* tracers[4];
inline int tracer_count = 0;
inline bool counts_say_nothing = !kHasGil;

BRIDGE_COLD void ask_and_warn_if_traced();

inline void warn_if_traced() {
  bool may_be_running = counts_say_nothing;
  for (int i = 0; i < tracer_count; ++i) may_be_running |= Py_REFCNT(tracers[i]) > 2;
  if (may_be_running) ask_and_warn_if_traced();
}

void init_tracers();

}  // namespace bridge
