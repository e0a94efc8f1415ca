// Runs code that Dynamo must leave alone.
//
// Where Dynamo has given up on a frame, it still compiles each function that the frame calls.
// Wrapping ours in torch.compiler.disable would import Dynamo, and slow every call. So each goes
// through run_uncompiled() in torchbridge/_runtime/uncompiled.py, which disables Dynamo only when
// it is being compiled itself. That takes no arguments, so that Dynamo compiles it only once.
#pragma once

#include "base/upcalls.hpp"

namespace bridge {

struct PendingCall {
  Ref (*run)(void* closure);
  void* closure;
};
inline thread_local const PendingCall* pending_call = nullptr;

// Returns body(). Whatever that throws arrives here as a PythonError.
template <class Body>
Ref uncompiled(Body body) {
  const PendingCall call = {[](void* closure) { return (*static_cast<Body*>(closure))(); }, &body};
  struct Restore {
    const PendingCall* outer;  // A signal's handler may call an operator in between.
    ~Restore() { pending_call = outer; }
  } restore{std::exchange(pending_call, &call)};
  return upcalls.run_uncompiled();
}

// The arguments are those of a vectorcall.
inline Ref call_uncompiled(PyObject* function, PyObject* const* args, size_t nargsf,
                           PyObject* kwnames = nullptr) {
  return uncompiled([&] { return own(vectorcall(function, args, nargsf, kwnames)); });
}

// What run_uncompiled() calls.
inline Ref resume_call() {
  const PendingCall* call = std::exchange(pending_call, nullptr);
  if (!call) fail(PyExc_RuntimeError, "no call is pending");
  return call->run(call->closure);
}

// call_uncompiled(function, *args, **kwargs)
inline Ref call_uncompiled_function(PyObject*, PyObject* const* args, Py_ssize_t nargs,
                                    PyObject* kwnames) {
  if (!nargs) fail(PyExc_TypeError, "expected a function");
  return call_uncompiled(args[0], args + 1, nargs - 1, kwnames);
}

}  // namespace bridge
