#include "api/declaration.hpp"

#include <algorithm>

#include "api/binding.hpp"
#include "base/arguments.hpp"
#include "base/scratch.hpp"

namespace bridge {
namespace {

PyTypeObject* signature_base;  // Kept for good.

// The position of the parameter with this name, or -1.
Py_ssize_t position_of(const std::vector<Ref>& names, PyObject* keyword) {
  for (const bool by_text : {false, true}) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (by_text ? same_name(names[i].get(), keyword) : names[i].get() == keyword) return i;
    }
  }
  return -1;
}

Ref bind(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  const Declaration& declared = declaration_of(self);
  const std::vector<Ref>& names = declared.names;
  const Py_ssize_t count = names.size();
  if (nargs == count && !kwnames && !declared.has_scratch()) return new_bound(self, args, Py_None);
  const auto is_passed = [&](Py_ssize_t at) {
    return declared.parameters[at].kind != Parameter::kScratch;
  };
  Scratch<PyObject*> objects(count);
  Py_ssize_t room = 0;
  for (Py_ssize_t at = 0; at < count; ++at) {
    objects[at] = is_passed(at) && room++ < nargs ? args[room - 1] : nullptr;
  }
  if (nargs > room) {
    fail(PyExc_TypeError, "bind() takes at most %zd %s, got %zd", room,
         declared.scalars.empty() ? "arrays" : "arguments", nargs);
  }
  PyObject* stream = Py_None;
  for (Py_ssize_t i = 0, named = kwnames ? Py_SIZE(kwnames) : 0; i < named; ++i) {
    PyObject* name = PyTuple_GetItem(kwnames, i);
    if (const Py_ssize_t at = name == kStream ? -1 : position_of(names, name);
        at >= 0 && is_passed(at)) {
      if (objects[at]) fail(PyExc_TypeError, "bind() got multiple values for %R", name);
      objects[at] = args[nargs + i];
    } else if (same_name(name, kStream)) {
      stream = args[nargs + i];
    } else {
      fail(PyExc_TypeError, "bind() got an unexpected keyword argument %R", name);
    }
  }
  return new_bound(self, objects.data(), stream);
}

PyMethodDef methods[] = {
    {"bind", as_method(edge<bind>), METH_FASTCALL | METH_KEYWORDS,
     "bind($self, /, *arrays, stream=None, **named_arrays)\n--\n\n"
     "Check every argument against its spec, and return them ready for a launch."},
    {},
};

}  // namespace

const Declaration& require_signature(PyObject* object) {
  if (!PyObject_TypeCheck(object, signature_base)) {
    fail(PyExc_TypeError, "expected a torchbridge.Signature, got %U", type_name(object).get());
  }
  return declaration_of(object);
}

PyTypeObject* make_signature_base() {
  return signature_base =
             Owning<Declaration>::make_class("torchbridge._native.SignatureBase", methods);
}

}  // namespace bridge
