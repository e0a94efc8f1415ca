// The Python class that holds an Operator. torchbridge/_operator/overloads.py makes its records.
#include "operator/operator.hpp"

#include "base/arguments.hpp"

namespace bridge {
namespace {

PyTypeObject* operator_class;  // Kept for good.

std::vector<int> places_in(const Record& record, const char* field) {
  std::vector<int> all;
  record.for_each(field, [&](const Record& one) {
    all.push_back(static_cast<int>(as_int64(one.object().get())));
  });
  return all;
}

Ref create(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject* record;
  if (!PyArg_ParseTuple(args, "O", &record)) throw PythonError{};
  auto native = std::make_unique<Operator>(Record(Ref::share(record)));
  Ref self = own(PyType_GenericAlloc(type, 0));
  native->self = self.get();
  reinterpret_cast<OperatorObject*>(self.get())->native = native.release();
  return self;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete reinterpret_cast<OperatorObject*>(self)->native;
  PyObject_Free(self);
  Py_DECREF(type);
}

Ref install(PyObject* self, PyObject*) { return boolean(operator_of(self).install()); }

// serve(*pairs of an operator and its bodies). No interrupt can come between two of them.
Ref serve(PyObject*, PyObject* pairs) {
  std::vector<std::pair<Operator*, std::shared_ptr<const Bodies>>> all;
  Record(Ref::share(pairs)).for_each([&](const Record& pair) {
    PyObject *op, *records;
    if (!PyArg_ParseTuple(pair.object().get(), "OO", &op, &records)) throw PythonError{};
    Bodies bodies;
    Record(Ref::share(records)).for_each([&](const Record& one) { bodies.emplace_back(one); });
    all.emplace_back(&operator_of(op), std::make_shared<const Bodies>(std::move(bodies)));
  });
  for (auto& [op, bodies] : all) (Locked(op->self), op->bodies.swap(bodies));
  return none();
}

// The kernel, for arguments that torch has already made Python objects of.
Ref run(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  const Operator& op = operator_of(self);
  Scratch<Ref> values(op.count());
  for (Py_ssize_t i = 0, all = nargs + (kwnames ? Py_SIZE(kwnames) : 0); i < all; ++i) {
    const Py_ssize_t at = i < nargs ? i : op.place_of(PyTuple_GetItem(kwnames, i - nargs));
    if (at < 0 || at >= op.count()) fail(PyExc_TypeError, "the call has too many arguments");
    values[at] = Ref::share(args[i]);
  }
  for (int i = 0; i < op.count(); ++i) {
    if (!values[i] && !(values[i] = op.defaults[i])) {
      fail(PyExc_TypeError, "the call is missing the argument %R", op.names[i].get());
    }
  }
  bool began;
  return op.run(values.data(), false, began);
}

// Of a tuple of arguments.
Ref needs_gradient(PyObject*, PyObject* args) {
  return boolean(aoti_torch_grad_mode_is_enabled() && any_tensor(args, [](PyObject* one) {
                   return pytorch.requires_grad.holds_for(one);
                 }));
}

PyMethodDef methods[] = {
    {"needs_gradient", edge<needs_gradient>, METH_O, nullptr},
    {"install", edge<install>, METH_NOARGS, nullptr},
    {"serve", edge<serve>, METH_VARARGS | METH_STATIC, nullptr},
    {"run", as_method(edge<run>), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {},
};

}  // namespace

Body::Body(const Record& record)
    : declared(record["declared"]),
      function(record["function"]),
      kernels(PyCapsule_CheckExact(function.get()) ? &kernels_in(function.get()) : nullptr),
      devices(record["devices"]),
      sources(places_in(record, "sources")),
      results(places_in(record, "results")),
      passed(places_in(record, "passed")) {}

Operator::Operator(const Record& record) : name(record.text("name")) {
  record.for_each("inputs", [&](const Record& one) {
    names.push_back(one["name"]);
    defaults.push_back(one.flag("has_default") ? one["default"] : Ref());
    inputs.emplace_back(Record(one["type"]));
    positional += one.flag("by_position");
  });
  record.for_each("outputs", [&](const Record& one) { outputs.emplace_back(one); });
  if (positional < count()) {
    keywords = tuple_of(count() - positional, [&](Py_ssize_t i) { return names[positional + i]; });
  }
}

int Operator::place_of(PyObject* wanted, int hint) const {
  if (hint < count() && names[hint].get() == wanted) return hint;
  for (const bool by_text : {false, true}) {
    for (int i = 0; i < count(); ++i) {
      if (by_text ? same_name(names[i].get(), wanted) : names[i].get() == wanted) return i;
    }
  }
  return kAny;
}

Operator& operator_of(PyObject* object) {
  if (Py_TYPE(object) != operator_class) fail(PyExc_TypeError, "expected an operator");
  return *reinterpret_cast<OperatorObject*>(object)->native;
}

PyTypeObject* make_operator_class() {
  return operator_class = make_class("torchbridge._native.Operator", sizeof(OperatorObject), 0, 0,
                                     {{Py_tp_new, as_slot(edge<create>)},
                                      {Py_tp_dealloc, as_slot(dealloc)},
                                      {Py_tp_methods, methods}});
}

}  // namespace bridge
