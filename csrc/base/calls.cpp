#include "base/calls.hpp"

namespace bridge {
namespace {

// Given a default, this makes no AttributeError, which would cost more than a whole view.
PyObject* builtin_getattr;
PyObject* (*getattr_itself)(PyObject*, PyObject* const*, Py_ssize_t);  // Null if it was replaced.

}  // namespace

Ref optional_attribute(PyObject* object, const Name& name) {
  PyObject* stack[] = {object, name, Py_None};
  Ref value = own(getattr_itself ? getattr_itself(nullptr, stack, 3)
                                 : vectorcall(builtin_getattr, stack, 3, nullptr));
  return value.is_none() ? Ref() : value;
}

void init_calls() {
  look_up(Library::kPython, "PyObject_Vectorcall", vectorcall);
  if (!vectorcall) fail(PyExc_ImportError, "torchbridge needs CPython 3.11 or later");
  builtin_getattr = attribute(own(PyImport_ImportModule("builtins")).get(), "getattr").release();
  if (PyCFunction_Check(builtin_getattr) &&
      PyCFunction_GetFlags(builtin_getattr) == METH_FASTCALL) {
    getattr_itself = reinterpret_cast<decltype(getattr_itself)>(
        as_slot(PyCFunction_GetFunction(builtin_getattr)));
  }
  for (Name* name = Name::first_; name; name = name->next_) {
    name->object_ = own(PyUnicode_InternFromString(name->text_)).release();
  }
}

}  // namespace bridge
