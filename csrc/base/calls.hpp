// Calling Python objects and reading their attributes, cheaply enough for a launch.
#pragma once

#include "base/python.hpp"

namespace bridge {

// An interned string. Declare it at namespace scope; init_calls() fills them all.
class Name : Immovable {
 public:
  explicit Name(const char* text) : text_(text), next_(std::exchange(first_, this)) {}

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  const char* text() const { return text_; }

 private:
  friend void init_calls();
  static inline Name* first_ = nullptr;

  const char* text_;
  Name* next_;
  mutable PyObject* object_ = nullptr;  // Kept for good. Set late, even in a const Name.
};

// Vectorcall joins the limited API in 3.12. CPython 3.11 has it already, with the same values.
using Vectorcall = PyObject* (*)(PyObject*, PyObject* const*, size_t, PyObject*);
inline Vectorcall vectorcall;
inline constexpr unsigned kHaveVectorcall = 1U << 11;
inline constexpr size_t kArgumentsOffset = size_t{1} << (8 * sizeof(size_t) - 1);

inline PyObject* borrowed(PyObject* object) { return object; }
inline PyObject* borrowed(const Ref& object) { return object.get(); }

// A new reference, or null with an exception.
template <class... Arguments>
PyObject* try_call(PyObject* callable, const Arguments&... arguments) {
  PyObject* stack[] = {nullptr, borrowed(arguments)...};
  return vectorcall(callable, stack + 1, sizeof...(arguments) | kArgumentsOffset, nullptr);
}

template <class... Arguments>
Ref call(PyObject* callable, const Arguments&... arguments) {
  return own(try_call(callable, arguments...));
}

inline Ref attribute(PyObject* object, const Name& name) {
  return own(PyObject_GetAttr(object, name));
}

// Null where `object` has no such attribute, or it is None.
BRIDGE_NOINLINE Ref optional_attribute(PyObject* object, const Name& name);

inline bool is_instance(PyObject* object, PyObject* type) {
  return PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type));
}

// `definition` must be METH_FASTCALL | METH_KEYWORDS and static, and its `self` is unused.
Ref make_function(PyMethodDef* definition);

void init_calls();

}  // namespace bridge
