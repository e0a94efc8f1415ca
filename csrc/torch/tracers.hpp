// A tracer records none of what is done through a pointer, so the user must be told.
//
// Asking torch whether it is tracing would add a fifth to a view, and torch has no hook for the
// start of a trace. But a running function's frame holds a reference to its code. So no tracer runs
// while only its function and our table hold one, and torch is asked only otherwise.
#pragma once

#include "base/upcalls.hpp"
#include "torch/methods.hpp"

namespace bridge {

// The code objects of the functions that run a tracer, kept for good.
inline PyObject* tracers[4];
inline int tracer_count = 0;
inline bool counts_say_nothing = !kHasGil;

BRIDGE_COLD inline void ask_about_tracers(bool changes_tensors) {
  // make_fx always has a function mode on, and TorchScript's tracer makes numel() a tensor.
  if (pytorch.numel && !function_mode_is_on() &&
      PyLong_Check(own(pytorch.numel(pytorch.plain_tensor)).get())) {
    return;
  }
  const Ref message = upcalls.warn_or_refuse(pytorch.plain_tensor, boolean(changes_tensors));
  if (!message.is_none()) check(PyErr_WarnEx(PyExc_UserWarning, as_utf8(message.get()), 1));
}

inline bool may_be_traced() {
  bool may_be_running = counts_say_nothing;
  for (int i = 0; i < tracer_count; ++i) may_be_running |= Py_REFCNT(tracers[i]) > 2;
  return may_be_running;
}

// Raises if the kernel writes or allocates a tensor, since the graph would then be wrong. Otherwise
// it warns.
inline void notice_tracer(bool changes_tensors) {
  if (may_be_traced()) ask_about_tracers(changes_tensors);
}

inline void init_tracers() {
  const auto watch = [](const char* name) {
    Ref code = upcalls.code_of(string(name));
    return !code.is_none() && (tracers[tracer_count++] = code.release());
  };
  // These two run inside other entry points, which may outlive their names.
  if (!watch("fx.Tracer.trace") || !watch("jit.ONNXTracedModule.forward"))
    counts_say_nothing = true;
  watch("jit.trace");
  watch("jit.trace_module");
}

}  // namespace bridge
