// The call of a function that a Signature decorates.
#include <algorithm>

#include "api/launch.hpp"
#include "api/module.hpp"

namespace bridge {
namespace {

// call(function, *one for each parameter)
Ref call_in_order(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Declaration& declared = declaration_of(self);
  if (static_cast<size_t>(nargs) != declared.names.size() + 1) {
    fail(PyExc_TypeError, "call() takes the function and each of its arguments");
  }
  Scratch<PyObject*, 24> stack(nargs);
  std::copy_n(args, nargs, stack.data());
  return launch(declared, stack.data() + 1, Route::kNone, [&](const Ref&) {
    return vectorcall(args[0], stack.data() + 1, declared.positional | kArgumentsOffset,
                      declared.keywords.get());
  });
}

// forward(function, defaults, args, kwargs), which adds only declared parameters to what the
// caller passed. The two dicts are by name, and `kwargs` is the wrapper's own.
Ref forward(PyObject* self, PyObject* four) {
  PyObject *function, *defaults, *args, *kwargs;
  if (!PyArg_ParseTuple(four, "OO!O!O!", &function, &PyDict_Type, &defaults, &PyTuple_Type, &args,
                        &PyDict_Type, &kwargs)) {
    throw PythonError{};
  }
  const Declaration& declared = declaration_of(self);
  const int count = static_cast<int>(declared.names.size());
  const Py_ssize_t given = Py_SIZE(args);
  Scratch<Ref, 24> passed(count);
  Scratch<PyObject*, 24> objects(count);
  // So many parameters go by position, and so many of the caller's arguments are among them.
  Py_ssize_t placed = 0, taken = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* name = declared.names[i].get();
    const Parameter::Kind kind = declared.parameters[i].kind;
    if (i < declared.positional_only || (i < declared.positional && taken < given)) ++placed;
    if (i >= placed && kind == Parameter::kOther) continue;
    if (i >= placed) passed[i] = dict_item(kwargs, name);
    if (kind == Parameter::kScratch) {
      if (passed[i]) fail(PyExc_TypeError, "the call got an unexpected keyword argument %R", name);
      passed[i] = none();
    } else if (i < placed && taken < given) {
      passed[i] = Ref::share(PyTuple_GetItem(args, taken++));
    }
    if (!passed[i]) passed[i] = dict_item(defaults, name);
    if (!passed[i]) fail(PyExc_TypeError, "the call is missing the argument %R", name);
    objects[i] = passed[i].get();
  }
  return launch(declared, objects.data(), Route::kNone, [&](const Ref&) {
    for (Py_ssize_t i = placed; i < count; ++i) {
      if (declared.parameters[i].kind > Parameter::kDimension) continue;
      check(PyDict_SetItem(kwargs, declared.names[i].get(), objects[i]));
    }
    const Ref leading = tuple_of(placed + given - taken, [&](Py_ssize_t i) {
      return Ref::share(i < placed ? objects[i] : PyTuple_GetItem(args, i - placed + taken));
    });
    return PyObject_Call(function, leading.get(), kwargs);
  });
}

PyMethodDef methods[] = {
    {"call", as_method(edge<call_in_order>), METH_FASTCALL, nullptr},
    {"forward", edge<forward>, METH_VARARGS, nullptr},
    {},
};

}  // namespace

PyTypeObject* make_decorated_base() {
  return Owning<Declaration>::make_class("torchbridge._native.DecoratedBase", methods);
}

}  // namespace bridge
