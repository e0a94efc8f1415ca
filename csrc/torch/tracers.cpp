#include "torch/tracers.hpp"

#include "base/upcalls.hpp"
#include "torch/methods.hpp"

namespace bridge {

void ask_and_warn_if_traced() {
  // make_fx always has a function mode on, and TorchScript's tracer makes numel() a tensor.
  if (pytorch.numel && !function_mode_is_on() &&
      PyLong_Check(own(pytorch.numel(pytorch.plain_tensor)).get())) {
    return;
  }
  const Ref message = upcalls.warning(pytorch.plain_tensor);
  if (!message.is_none()) check(PyErr_WarnEx(PyExc_UserWarning, as_utf8(message.get()), 1));
}

void init_tracers() {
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
