#include "api/delivery.hpp"

#include <cstring>

#include "base/upcalls.hpp"

namespace bridge {
namespace {

const Name kLastInstruction("f_lasti");

thread_local struct {
  const void *result, *frame;  // Only ever compared.
  int64_t instruction;
} newest;

}  // namespace

void note_returning(const void* result) {
  newest.result = nullptr;
  auto* frame = result ? reinterpret_cast<PyObject*>(PyEval_GetFrame()) : nullptr;
  const auto note = [&] {
    newest = {result, frame, as_int64(attribute(frame, kLastInstruction).get())};
  };
  if (frame && status_of(note)) PyErr_Clear();
}

// A C function such as sum() drops a result before the caller's frame joins the traceback, and an
// instruction such as [*results] is no call.
bool was_lost_on_return(const void* result, PyObject* traceback) {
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
