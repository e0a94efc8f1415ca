#include "api/signature.hpp"

#include <algorithm>

#include "api/bound.hpp"
#include "base/arguments.hpp"
#include "base/scratch.hpp"

namespace bridge {
namespace {

// Holds only strings and numbers, so it takes no part in garbage collection.
struct Compiled {
  Rules rules;
  Ref positions;  // A dict, from each argument's name.
};

struct Signature {
  PyObject ob_base;
  Compiled* compiled;  // Owned.
};

PyTypeObject* signature_base;  // Kept for good.

Compiled*& compiled_of(PyObject* self) { return reinterpret_cast<Signature*>(self)->compiled; }

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  return object_of([&] {
    PyObject* declaration;
    if (!PyArg_ParseTuple(args, "O", &declaration)) throw PythonError{};
    const Record record(Ref::share(declaration));
    std::unique_ptr<Compiled> compiled(new Compiled{Rules(record), record["positions"]});
    Ref self = own(PyType_GenericAlloc(type, 0));
    compiled_of(self.get()) = compiled.release();
    return self;
  });
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete compiled_of(self);
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

PyObject* bind(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  return object_of([&] {
    const Compiled& signature = *compiled_of(self);
    const Py_ssize_t count = signature.rules.count();
    if (nargs == count && !kwnames) return new_bound(self, signature.rules, args, Py_None);
    if (nargs > count)
      fail(PyExc_TypeError, "bind() takes at most %zd arrays, got %zd", count, nargs);
    Scratch<PyObject*> objects(count);
    std::fill(std::copy_n(args, nargs, objects.data()), objects.data() + count, nullptr);
    PyObject* stream = Py_None;
    for (Py_ssize_t i = 0, named = kwnames ? Py_SIZE(kwnames) : 0; i < named; ++i) {
      PyObject* name = PyTuple_GetItem(kwnames, i);
      if (PyObject* position =
              name == kStream ? nullptr : PyDict_GetItem(signature.positions.get(), name)) {
        PyObject*& object = objects[as_int64(position)];
        if (object) fail(PyExc_TypeError, "bind() got multiple values for %R", name);
        object = args[nargs + i];
      } else if (same_name(name, kStream)) {
        stream = args[nargs + i];
      } else {
        fail(PyExc_TypeError, "bind() got an unexpected keyword argument %R", name);
      }
    }
    return new_bound(self, signature.rules, objects.data(), stream);
  });
}

PyMethodDef methods[] = {
    {"bind", as_method(bind), METH_FASTCALL | METH_KEYWORDS,
     "bind($self, /, *arrays, stream=None, **named_arrays)\n--\n\n"
     "Check every argument against its spec, and return them ready for a launch."},
    {},
};

}  // namespace

const Rules& rules_of(PyObject* signature) {
  if (!PyObject_TypeCheck(signature, signature_base)) {
    fail(PyExc_TypeError, "expected a torchbridge.Signature, got %U", type_name(signature).get());
  }
  return compiled_of(signature)->rules;
}

Ref make_signature_base() {
  PyType_Slot slots[] = {
      {Py_tp_new, as_slot(create)},
      {Py_tp_dealloc, as_slot(dealloc)},
      {Py_tp_methods, methods},
      {},
  };
  PyType_Spec spec = {"torchbridge._native.SignatureBase", sizeof(Signature), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  Ref type = own(PyType_FromSpec(&spec));
  signature_base = keep_type(type);
  return type;
}

}  // namespace bridge
