// Whether the result of from_blob ever reached its caller.
//
// CPython handles signals as a call returns, and drops the result if a handler raises. The caller
// then sees from_blob raise, and frees the memory, so the deleter must not run. CPython has no hook
// for this. It shows only in where the exception was raised: at the very call instruction that
// made the tensor, after that call had ended. So this reads a frame's `f_lasti`.
#pragma once

#include <cstring>

#include "base/upcalls.hpp"

namespace bridge {

inline const Name kLastInstruction("f_lasti");

inline thread_local struct Returning {
  const void *result, *frame;  // Only ever compared.
  int64_t instruction;
} newest;

// Notes this thread's newest result, or null for none. Neither function leaves an exception set.
inline void note_returning(const void* result) {
  newest.result = nullptr;
  auto* frame = result ? reinterpret_cast<PyObject*>(PyEval_GetFrame()) : nullptr;
  const auto note = [&] {
    newest = {result, frame, as_int64(attribute(frame, kLastInstruction).get())};
  };
  if (frame && status_of(note)) PyErr_Clear();
}

// For a result that is being dropped, given the pending exception's traceback or null. A C function
// such as sum() drops one before the caller's frame joins the traceback, and an instruction such as
// [*results] is no call.
inline bool was_lost_on_return(const void* result, PyObject* traceback) {
  if (!traceback || result != newest.result) return false;
  bool lost = true;  // In doubt, a leak is better than freeing twice.
  const int status = status_of([&] {
    const Record raised(Ref::share(traceback)), frame(raised["tb_frame"]);
    lost = frame.object().get() == newest.frame && raised.number("tb_lasti") == newest.instruction;
    if (!lost) return;
    const Ref opcode =
        own(PySequence_GetItem(Record(frame["f_code"])["co_code"].get(), newest.instruction));
    lost = std::strstr(as_utf8(own(PyObject_GetItem(upcalls.opname.get(), opcode.get())).get()),
                       "CALL");
  });
  if (status) PyErr_Clear();
  return lost;
}

}  // namespace bridge
