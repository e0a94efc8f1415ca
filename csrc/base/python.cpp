#include "base/python.hpp"

#include <cstdarg>
#include <new>

namespace bridge {

void fail(PyObject* type, const char* format, ...) {
  va_list values;
  va_start(values, format);
  PyErr_FormatV(type, format, values);
  va_end(values);
  throw PythonError{};
}

void fail_from_pending(PyObject* type, const char* context) {
  const Ref original = take_exception();
  if (!original) fail(type, "%s", context);
  PyErr_Format(type, "%s: %S", context, original.get());
  Ref reworded = take_exception();
  if (const Ref traceback = Ref::steal(PyException_GetTraceback(original.get()))) {
    PyException_SetTraceback(reworded.get(), traceback.get());
  }
  if (PyObject* cause = PyException_GetCause(original.get())) {
    PyException_SetCause(reworded.get(), cause);
  }
  raise(std::move(reworded));
  throw PythonError{};
}

Ref take_exception() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const Ref owned[] = {Ref::steal(type), Ref::steal(traceback)};
  if (owned[1]) PyException_SetTraceback(value, traceback);
  return Ref::steal(value);
}

void raise(Ref exception) {
  PyObject* value = exception.release();
  PyErr_Restore(PyObject_Type(value), value, PyException_GetTraceback(value));
}

void drop_last(Ref last) {
  constexpr int kDeepestNesting = 32;
  struct Unwinding {
    int depth;
    std::vector<Ref>* postponed;
  };
  thread_local Unwinding this_thread{};
  Unwinding& state = this_thread;
  if (state.depth == kDeepestNesting) return state.postponed->push_back(std::move(last));
  std::vector<Ref> postponed;
  if (state.depth++ == 0) state.postponed = &postponed;
  last = Ref();
  while (!postponed.empty()) {
    const Ref next = std::move(postponed.back());
    postponed.pop_back();
  }
  --state.depth;
}

void set_python_error(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error)) {
    PyErr_NoMemory();
  } else {
    PyObject* type = dynamic_cast<const Refusal*>(&error)     ? PyExc_BufferError
                     : dynamic_cast<const Violation*>(&error) ? PyExc_ValueError
                                                              : PyExc_RuntimeError;
    PyErr_Format(type, "%s", error.what());
  }
}

}  // namespace bridge
