// The border with Python: exceptions, the GIL, and this module's pointer to the table.
#ifndef TORCHBRIDGE_PYTHON_HPP
#define TORCHBRIDGE_PYTHON_HPP

#include "span.hpp"
#include "types.hpp"

#include <atomic>
#include <cstdio>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <utility>

// Without this, the loader would share a variable between modules built from different releases.
#if defined(__GNUC__) && !defined(_WIN32)
#define TORCHBRIDGE_PER_MODULE __attribute__((visibility("hidden")))
#else
#define TORCHBRIDGE_PER_MODULE
#endif

namespace torchbridge {

class PythonError;

namespace detail {

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Decref>;  // Needs the GIL to die.

class HoldGil {
 public:
  HoldGil() : state_(PyGILState_Ensure()) {}
  ~HoldGil() { PyGILState_Release(state_); }
  HoldGil(const HoldGil&) = delete;
  HoldGil& operator=(const HoldGil&) = delete;

 private:
  PyGILState_STATE state_;
};

struct DecrefWithGil {
  void operator()(PyObject* object) const {
    const HoldGil gil;
    Py_DECREF(object);
  }
};

// A reference that may die on any thread.
class OwnedObject {
 public:
  explicit OwnedObject(Reference object) : object_(object.release()) {}
  PyObject* ptr() const { return object_.get(); }
  PyObject* release() { return object_.release(); }

 private:
  std::unique_ptr<PyObject, DecrefWithGil> object_;
};

// False on a worker that C++ has started. Such a thread must not wait for the GIL, since whoever
// joins it may hold that.
inline bool is_python_thread() { return PyGILState_GetThisThreadState() != nullptr; }

// In a handler. At exit, Python ends a daemon thread by unwinding it, which must not be stopped.
inline bool is_being_ended() { return !std::current_exception() && !Py_IsInitialized(); }

// Clears the exception that is set, and returns it; null if there is none.
inline Reference fetch_exception() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (value && traceback) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return Reference(value);
}

inline void restore_exception(Reference exception) {
  if (PyObject* value = exception.release()) {
    PyErr_Restore(PyObject_Type(value), value, PyException_GetTraceback(value));
  }
}

// The header of a binding library leaves a function here as the module loads, to teach that library
// about PythonError. It runs before that is first needed, which is why there is no set-up call.
using Introduction = std::atomic<void (*)()>;
TORCHBRIDGE_PER_MODULE inline Introduction introduce_to_nanobind{}, introduce_to_pybind11{};

inline void make_introductions() {
  for (auto* waiting : {&introduce_to_nanobind, &introduce_to_pybind11}) {
    // Cleared only afterwards: a thread that gets here meanwhile must not throw too early.
    if (const auto introduce = waiting->load()) introduce();
    *waiting = nullptr;
  }
}

// The message of a ValueError that its own thread could not set.
struct Unraised {
  const char* message;
};

// Sets its Python exception, unless one is set. Needs the GIL.
inline void leave_set(const PythonError& error);

}  // namespace detail

// Thrown once a Python exception is set, which it leaves set. guarded(), nanobind and pybind11 pass
// that exception on to the caller. To carry on instead, call PyErr_Clear(). On a thread that Python
// does not know, nothing is set until those three catch it.
class PythonError : public std::exception {
 public:
  PythonError() {
    const detail::HoldGil gil;
    detail::Reference raised = detail::fetch_exception();
    if (raised) {
      const detail::Reference text(PyObject_Str(raised.get()));
      const detail::Reference bytes(text ? PyUnicode_AsUTF8String(text.get()) : nullptr);
      if (bytes) message_ = std::make_shared<std::string>(PyBytes_AsString(bytes.get()));
      PyErr_Clear();
    }
    detail::make_introductions();
    detail::restore_exception(std::move(raised));
  }

  explicit PythonError(detail::Unraised error)
      : message_(std::make_shared<std::string>(error.message)), is_unraised_(true) {}

  // The Python exception's message. Needs no GIL.
  const char* what() const noexcept override {
    return message_ ? message_->c_str() : "a Python exception is set";
  }

 private:
  friend void detail::leave_set(const PythonError& error);

  std::shared_ptr<const std::string> message_;  // Shared, so that a copy cannot throw.
  bool is_unraised_ = false;
};

inline void detail::leave_set(const PythonError& error) {
  if (PyErr_Occurred()) return;
  PyErr_Format(error.is_unraised_ ? PyExc_ValueError : PyExc_RuntimeError, "%s", error.what());
}

// Runs `body`, which returns a new reference, and turns a C++ exception into a Python one.
template <class Body>
PyObject* guarded(Body&& body) {
  try {
    return body();
  } catch (const PythonError& error) {
    detail::leave_set(error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// Lets other Python threads run for a scope. Make it with the GIL.
class ReleaseGil {
 public:
  ReleaseGil() : thread_(PyEval_SaveThread()) {}
  ~ReleaseGil() noexcept(false) { PyEval_RestoreThread(thread_); }
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;

 private:
  PyThreadState* thread_;
};

namespace detail {

// Raises a ValueError, on any thread.
template <class Error = PythonError, class... Values>
[[noreturn]] void fail(const char* format, Values... values) {
  char message[1024];
  std::snprintf(message, sizeof message, format, values...);
  if (!is_python_thread()) throw Error(Unraised{message});
  const HoldGil gil;
  PyErr_Format(PyExc_ValueError, "%s", message);
  throw Error();
}

// Holds the GIL for a scope, whether or not the caller had released it. Raises on a worker.
[[nodiscard]] inline HoldGil gil_for(const char* function) {
  if (is_python_thread()) return HoldGil();
  fail(
      "the extension's code calls %s on a thread that Python does not know; call it on the "
      "thread that Python called, or take the GIL first",
      function);
}

// Raises unless the elements can be read as T.
template <class T>
void require_elements(const char* name, const torchbridge_array& array) {
  if (constexpr uint32_t dtype = element_dtype<T>(); array.dtype != dtype) {
    fail("%s: expected dtype %s, got %s", name, dtype_name(dtype), dtype_name(array.dtype));
  }
  if (reinterpret_cast<uintptr_t>(array.data) % alignof(T)) {
    fail("%s: expected a pointer aligned to %zu bytes, got %p", name, alignof(T), array.data);
  }
}

// Raises for another rank.
template <class T, int Rank>
Span<T, Rank> span_of(const char* name, const torchbridge_array& array) {
  if (array.ndim != Rank) fail("%s: expected rank %d, got %d", name, Rank, array.ndim);
  Span<T, Rank> span{static_cast<T*>(array.data), {}, {}};
  for (size_t axis = 0; axis != Rank; ++axis) {
    span.shape[axis] = array.shape[axis];
    span.strides[axis] = array.strides[axis];
  }
  return span;
}

inline void throw_if_failed(int status) {
  if (status < 0) throw PythonError();
}

inline Reference own(PyObject* object) {
  if (!object) throw PythonError();
  return Reference(object);
}

// The exception translator of both binding libraries.
inline void pass_on(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const PythonError& error) {
    detail::leave_set(error);
  }
}

// Not a local static: its guard would deadlock with an import that lets go of the GIL.
TORCHBRIDGE_PER_MODULE inline std::atomic<const torchbridge_api*> imported_table{};

// Table 1.1, imported on first use; or null with an exception set. Needs the GIL.
inline const torchbridge_api* table_or_null() {
  const torchbridge_api* api = imported_table.load(std::memory_order_acquire);
  if (!api && (api = torchbridge_import_minor(1))) imported_table = api;
  return api;
}

inline const torchbridge_api& table() {
  const torchbridge_api* api = table_or_null();
  if (!api) throw PythonError();
  return *api;
}

// Needs the GIL only if this module has not yet used a table.
inline const torchbridge_api& table_1_2(const char* function) {
  const torchbridge_api* api = imported_table.load(std::memory_order_acquire);
  if (api && api->minor >= 2) return *api;
  const HoldGil gil = gil_for(function);
  if (!(api = torchbridge_import_minor(2))) throw PythonError();
  return *(imported_table = api);
}

}  // namespace detail

// Makes a device current for a scope; for the CPU it does nothing. It takes the GIL if it must.
class DeviceGuard {
 public:
  explicit DeviceGuard(torchbridge_device device) {
    if (device.type == TORCHBRIDGE_CPU) return;
    const detail::HoldGil gil;
    detail::throw_if_failed(detail::table().enter_device(device, &guard_));
  }
  ~DeviceGuard() {
    if (!guard_) return;
    const detail::HoldGil gil;
    detail::Reference unwinding = detail::fetch_exception();
    detail::imported_table.load()->leave_device(guard_);
    detail::restore_exception(std::move(unwinding));
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  void* guard_ = nullptr;
};

}  // namespace torchbridge

#endif  // TORCHBRIDGE_PYTHON_HPP
