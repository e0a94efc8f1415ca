// A C function that torch.compile steps around quietly. A plain builtin would get the same graph
// break, with a warning to rewrite it.
#include "base/calls.hpp"
// Python.h must come first.
#include <structmember.h>

#include <cstddef>

namespace bridge {
namespace {

// Each one is kept for good by the module, so none is ever freed.
struct Function {
  PyObject ob_base;
  Vectorcall entry;
  PyObject* (*body)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);
  PyObject* dict;
};

Function& function_of(PyObject* self) { return *reinterpret_cast<Function*>(self); }

PyObject* enter(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  return function_of(self).body(nullptr, args, nargsf & ~kArgumentsOffset, kwnames);
}

Ref call_slowly(PyObject* self, PyObject* args, PyObject* kwargs) {
  return own(PyObject_Call(attribute(self, "__wrapped__").get(), args, kwargs));
}

Ref repr(PyObject* self) {
  return own(PyUnicode_FromFormat("<function torchbridge.%S>", attribute(self, "__name__").get()));
}

// Binds nothing, as a builtin does; having it makes inspect and help() see a routine.
PyObject* get(PyObject* self, PyObject*, PyObject*) { return Py_NewRef(self); }

// A name makes pickle store a reference to the global.
PyObject* reduce(PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__name__"); }

PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Function, entry), READONLY, nullptr},
    {"__dictoffset__", T_PYSSIZET, offsetof(Function, dict), READONLY, nullptr},
    {},
};
PyGetSetDef getters[] = {{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}};
PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};

}  // namespace

Ref make_function(PyMethodDef* definition) {
  static auto* const type =
      make_class("torchbridge._native.Function", sizeof(Function), 0,
                 Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION | kHaveVectorcall,
                 {{Py_tp_call, as_slot(edge<call_slowly>)},
                  {Py_tp_repr, as_slot(edge<repr>)},
                  {Py_tp_descr_get, as_slot(get)},
                  {Py_tp_members, members},
                  {Py_tp_getset, getters},
                  {Py_tp_methods, methods}});
  const Ref self = own(PyType_GenericAlloc(type, 0));
  Function& function = function_of(self.get());
  function.entry = enter;
  function.body = reinterpret_cast<decltype(function.body)>(as_slot(definition->ml_meth));
  const Ref builtin = own(PyCFunction_NewEx(definition, nullptr, string("torchbridge").get()));
  const Ref functools = own(PyImport_ImportModule("functools"));
  return own(
      PyObject_CallMethod(functools.get(), "update_wrapper", "(OO)", self.get(), builtin.get()));
}

}  // namespace bridge
