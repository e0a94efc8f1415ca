// RAII and error handling over CPython's limited API. Everything here needs the GIL.
#pragma once

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <type_traits>
#include <utility>

static_assert(Py_LIMITED_API == 0x030B0000, "the buffer protocol joins the limited API in 3.11");

namespace bridge {

// Thrown once a Python exception is set.
struct PythonError {};

// Sets an exception, in the format of PyUnicode_FromFormat, and throws PythonError.
[[noreturn, gnu::cold]] void fail(PyObject* type, const char* format, ...);

// Like fail(), with the text of the pending exception after `context`.
[[noreturn, gnu::cold]] void fail_from_pending(PyObject* type, const char* context);

// CPython ends a daemon thread at exit by unwinding it, which would run our destructors without the
// GIL. They stop the thread for good instead, as CPython itself does from 3.14. See gil.cpp.
inline std::atomic<bool> exit_has_begun{false};
[[noreturn, gnu::cold]] void park_thread();
[[gnu::cold]] void park_if_left_behind();
inline void park_if_killed() {
  if (exit_has_begun.load(std::memory_order_relaxed)) park_if_left_behind();
}

// An owned reference, or null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(other.object_) { Py_XINCREF(object_); }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  // The old object dies last, so that its finalizer sees the new value.
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  [[gnu::always_inline]] ~Ref() {
    if (!object_) return;
    park_if_killed();
    try {
      Py_DECREF(object_);
    } catch (...) {  // The thread was ended inside a finalizer.
      park_thread();
    }
  }

  static Ref steal(PyObject* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  static Ref share(PyObject* object) {
    Py_XINCREF(object);
    return steal(object);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

// Owns the result of a C API call, or throws if the call failed.
inline Ref own(PyObject* result) {
  if (!result) throw PythonError{};
  return Ref::steal(result);
}

// Throws if a C API call returned a negative status.
inline int check(int status) {
  if (status < 0) throw PythonError{};
  return status;
}

inline Ref none() { return Ref::share(Py_None); }
inline Ref boolean(bool value) { return Ref::share(value ? Py_True : Py_False); }
inline Ref integer(int64_t value) { return own(PyLong_FromLongLong(value)); }
inline Ref address(uintptr_t value) { return own(PyLong_FromUnsignedLongLong(value)); }
inline Ref intern(const char* text) { return own(PyUnicode_InternFromString(text)); }
inline bool truth(PyObject* object) { return check(PyObject_IsTrue(object)); }
inline Ref attribute(PyObject* object, const char* name) {
  return own(PyObject_GetAttrString(object, name));
}

inline uintptr_t as_address(PyObject* number) {
  const size_t value = PyLong_AsSize_t(number);
  if (value == SIZE_MAX && PyErr_Occurred()) throw PythonError{};
  return value;
}

int64_t as_int64(PyObject* number);

// Null where `object` has no such attribute.
Ref optional_attribute(PyObject* object, PyObject* name);

Ref type_name(PyObject* object);

// A tuple of item(0), ..., item(count - 1).
template <class Item>
Ref tuple_of(Py_ssize_t count, Item item) {
  Ref tuple = own(PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(tuple.get(), i, item(i).release());
  return tuple;
}

// A function in this package's Python half, imported on first call and kept for good.
class Hook {
 public:
  constexpr Hook(const char* module, const char* name) : module_(module), name_(name) {}

  // `format` is Py_BuildValue's and must describe a tuple.
  template <class... Values>
  Ref operator()(const char* format, Values... values) {
    static_assert((std::is_scalar_v<Values> && ...), "these pass through C varargs");
    if (!function_) load();
    return own(PyObject_CallFunction(function_, format, values...));
  }

 private:
  void load();

  const char* module_;
  const char* name_;
  PyObject* function_ = nullptr;
};

// Puts the pending exception aside for a scope that may run Python code.
class SavedError {
 public:
  SavedError() { PyErr_Fetch(&type_, &value_, &traceback_); }
  ~SavedError() {
    park_if_killed();
    PyErr_Restore(type_, value_, traceback_);
  }
  SavedError(const SavedError&) = delete;
  SavedError& operator=(const SavedError&) = delete;

 private:
  PyObject *type_, *value_, *traceback_;
};

void set_python_error(const std::exception& error);

// The boundary with C: 0, or -1 with a Python exception. There is no catch-all, because CPython
// ends a daemon thread by unwinding it, and swallowing that aborts the process.
template <class Body>
int status_of(Body&& body) {
  try {
    body();
    return 0;
  } catch (const PythonError&) {
  } catch (const std::exception& error) {
    set_python_error(error);
  }
  return -1;
}

// The same for a body that returns a Ref: a new reference, or null with a Python exception.
template <class Body>
PyObject* object_of(Body&& body) {
  PyObject* result = nullptr;
  status_of([&] { result = body().release(); });
  return result;
}

// Method and slot tables store every signature under one pointer type.
template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}
template <class Function>
void* as_slot(Function* function) {
  return reinterpret_cast<void*>(function);
}

// The last step of a garbage-collected heap type's tp_dealloc.
inline void free_instance(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

}  // namespace bridge
