// References and errors over CPython's limited API. Everything here needs the GIL.
#pragma once

#include "base/platform.hpp"

#include <atomic>
#include <utility>
#include <vector>

#include "contract/errors.hpp"

namespace bridge {

// Thrown once a Python exception is set.
struct PythonError {};

// Sets an exception, in the format of PyUnicode_FromFormat, and throws PythonError.
[[noreturn]] BRIDGE_COLD void fail(PyObject* type, const char* format, ...);

// Like fail(), with the text of the pending exception after `context`. Keeps that exception's
// traceback and cause.
[[noreturn]] BRIDGE_COLD void fail_from_pending(PyObject* type, const char* context);

// CPython ends a daemon thread at exit by unwinding it, which would run our destructors without the
// GIL. They stop the thread for good instead, as CPython itself does from 3.14. See gil.cpp.
inline std::atomic<bool> exit_has_begun{false};
[[noreturn]] BRIDGE_COLD void park_thread();
BRIDGE_COLD void park_if_left_behind();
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
  BRIDGE_INLINE ~Ref() {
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
  bool is_none() const { return object_ == Py_None; }

 private:
  PyObject* object_ = nullptr;
};

// Drops a reference that may head a long chain, such as a view of an export of a view. The chain is
// undone in a loop, since recursion could exhaust the stack.
BRIDGE_NOINLINE void drop_last(Ref last);
BRIDGE_INLINE void drop(Ref ref) {
  if (ref && (!kHasGil || Py_REFCNT(ref.get()) == 1)) drop_last(std::move(ref));
}

// Owns the result of a C API call, or throws if the call failed.
inline Ref own(PyObject* result) {
  if (!result) throw PythonError{};
  return Ref::steal(result);
}

// Throws if a C API call returned a negative status or size.
template <class Status>
Status check(Status status) {
  if (status < 0) throw PythonError{};
  return status;
}

// Lets KeyboardInterrupt and its kin through.
BRIDGE_NOINLINE inline void clear_ordinary_error() {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
  PyErr_Clear();
}

inline Ref none() { return Ref::share(Py_None); }
inline Ref boolean(bool value) { return Ref::share(value ? Py_True : Py_False); }
inline Ref integer(int64_t value) { return own(PyLong_FromLongLong(value)); }
inline Ref address(uintptr_t value) { return own(PyLong_FromUnsignedLongLong(value)); }
inline Ref string(const char* text) { return own(PyUnicode_FromString(text)); }
inline bool truth(const Ref& object) { return check(PyObject_IsTrue(object.get())); }
inline Ref type_name(PyObject* object) { return own(PyType_GetName(Py_TYPE(object))); }
inline Ref attribute(PyObject* object, const char* name) {
  return own(PyObject_GetAttrString(object, name));
}
template <class... Items>
Ref pack(Items... items) {
  return own(PyTuple_Pack(sizeof...(items), items...));
}

// Null where the dict lacks the key, or the key is unhashable. With no GIL, another thread could
// otherwise replace the value before it is held.
inline Ref dict_item(PyObject* dict, PyObject* key) {
  const Locked lock(dict);
  PyObject* value = PyDict_GetItemWithError(dict, key);
  if (!value) clear_ordinary_error();
  return Ref::share(value);
}

inline uintptr_t as_address(PyObject* number) {
  const size_t value = PyLong_AsSize_t(number);
  if (value == SIZE_MAX && PyErr_Occurred()) throw PythonError{};
  return value;
}

inline int64_t as_int64(PyObject* number) {
  const int64_t value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

// Valid for as long as `text` lives.
inline const char* as_utf8(PyObject* text) {
  const char* utf8 = PyUnicode_AsUTF8AndSize(text, nullptr);
  if (!utf8) throw PythonError{};
  return utf8;
}

// A tuple of item(0), ..., item(count - 1).
template <class Item>
Ref tuple_of(Py_ssize_t count, Item item) {
  Ref tuple = own(PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(tuple.get(), i, item(i).release());
  return tuple;
}

// Launches repeat their shapes, so recent tuples are kept and shared: making one costs more than
// all the rest of reading an attribute. Only the GIL makes that safe.
Ref int_tuple(const int64_t* values, int count);

// Takes the pending exception, with its traceback, and raises it again.
BRIDGE_NOINLINE Ref take_exception();
void raise(Ref exception);

// Puts any pending exception aside for a scope that may run Python code.
class SavedError : Immovable {
 public:
  SavedError() {
    if (PyErr_Occurred()) PyErr_Fetch(&type_, &value_, &traceback_);
  }
  ~SavedError() {
    park_if_killed();
    if (type_) PyErr_Restore(type_, value_, traceback_);
  }

  PyObject* traceback() const { return traceback_; }

 private:
  PyObject *type_ = nullptr, *value_ = nullptr, *traceback_ = nullptr;
};

BRIDGE_NOINLINE void set_python_error(const std::exception& error);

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

// `edge<body>` is the C function for a body that returns a Ref, or nothing, and may throw.
template <auto body>
struct Edge;
template <class... Arguments, Ref (*body)(Arguments...)>
struct Edge<body> {
  static PyObject* enter(Arguments... all) {
    return object_of([&] { return body(all...); });
  }
};
template <class... Arguments, void (*body)(Arguments...)>
struct Edge<body> {
  static int enter(Arguments... all) {
    return status_of([&] { body(all...); });
  }
};
template <auto body>
inline constexpr auto edge = Edge<body>::enter;

// A getter, or a method that ignores its arguments, which runs with its object Locked.
template <Ref (*act)(PyObject* self), class... Unused>
PyObject* locked(PyObject* self, Unused...) {
  const Locked lock(self);
  return edge<act>(self);
}
template <Ref (*act)(PyObject* self)>
inline constexpr PyObject* (*locked_fast)(PyObject*, PyObject* const*, Py_ssize_t) = locked<act>;

// Method and slot tables store every signature under one pointer type.
template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}
template <class Function>
void* as_slot(Function* function) {
  return reinterpret_cast<void*>(function);
}

// The class is kept for good.
inline PyTypeObject* make_class(const char* name, int size, int item_size, unsigned long flags,
                                std::vector<PyType_Slot> slots, PyObject* base = nullptr) {
  slots.push_back({});
  PyType_Spec spec = {name, size, item_size, static_cast<unsigned>(Py_TPFLAGS_DEFAULT | flags),
                      slots.data()};
  return reinterpret_cast<PyTypeObject*>(own(PyType_FromSpecWithBases(&spec, base)).release());
}
inline PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }

// The last step of a garbage-collected heap type's tp_dealloc.
inline void free_instance(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

}  // namespace bridge
