#include "base/calls.hpp"

namespace bridge {
namespace {

// Given a default, this makes no AttributeError, which would cost more than a whole view.
PyObject* builtin_getattr;

}  // namespace

Ref optional_attribute(PyObject* object, const Name& name) {
  Ref value = call(builtin_getattr, object, name.get(), Py_None);
  return value.is_none() ? Ref() : value;
}

void init_calls() {
  look_up(Library::kPython, "PyObject_Vectorcall", vectorcall);
  if (!vectorcall) fail(PyExc_ImportError, "torchbridge needs CPython 3.11 or later");
  builtin_getattr = attribute(own(PyImport_ImportModule("builtins")).get(), "getattr").release();
  for (Name* name = Name::first_; name; name = name->next_) {
    name->object_ = own(PyUnicode_InternFromString(name->text_)).release();
  }
}

}  // namespace bridge
