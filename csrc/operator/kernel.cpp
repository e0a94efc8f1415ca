// Python registers these by Library.impl, so torch passes their exceptions on unchanged.
#include "operator/kernel.hpp"

#include <algorithm>

#include "base/arguments.hpp"
#include "base/uncompiled.hpp"
#include "operator/operator.hpp"
#include "torch/modes.hpp"

namespace bridge {
namespace {

const Name kRawRepr("raw_repr");

// One schema, and how it stands to the operator's values.
struct Overload : Immovable {
  explicit Overload(const Record& record);

  PyObject* self = nullptr;  // Which owns this.
  Ref definition;
  std::string name;
  Ref shadowed_keys;                 // A kernel under one of these would be hidden by ours.
  std::vector<Ref> names, defaults;  // For each of the schema's arguments. A default may be null.
  std::vector<int> slots;            // For each value, its place among those, or kAny.
  std::vector<int> results;  // For each of the schema's results, its place among the outputs.
};

Overload::Overload(const Record& record)
    : definition(record["definition"]),
      name(record.text("name")),
      shadowed_keys(record["shadowed_keys"]),
      slots(record.indices("slots")),
      results(record.indices("results")) {
  record.for_each("names", [&](const Record& one) {
    names.push_back(one.object());
    defaults.push_back(dict_item(record["defaults"].get(), one.object().get()));
  });
}

// Torch leaves out the arguments that have their defaults.
void gather(const Overload& overload, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames,
            PyObject** values) {
  const Py_ssize_t named = kwnames ? Py_SIZE(kwnames) : 0;
  for (const int at : overload.slots) {
    PyObject* value = at < 0 ? Py_None : at < nargs ? args[at] : overload.defaults[at].get();
    for (Py_ssize_t k = 0; at >= nargs && k < named; ++k) {
      if (same_name(PyTuple_GetItem(kwnames, k), overload.names[at].get())) value = args[nargs + k];
    }
    if (!value)
      fail(PyExc_TypeError, "the call is missing the argument %R", overload.names[at].get());
    *values++ = value;
  }
}

// run(*args, **kwargs): the kernel for every device.
Ref run(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  const Overload& overload = Owning<Overload>::in(self);
  const Operator& op = operator_of(overload.definition.get());
  if (any_is_registered(overload.shadowed_keys.get()).value_or(false)) {
    fail(PyExc_RuntimeError,
         "%s was given a second kernel for every device, which torch would never run; register "
         "that for a type of device, such as 'cpu'",
         overload.name.c_str());
  }
  Scratch<PyObject*> values(op.count());
  gather(overload, args, nargs, kwnames, values.data());
  const std::shared_ptr<const Bodies> bodies = op.current_bodies();
  const Body& body = op.body_for(*bodies, values.data());
  const Ref outputs = op.run(body, values.data(), Route::kDispatcher);
  const auto result = [&](size_t k) {
    const int output = overload.results[k];
    if (values[op.inputs + output] != Py_None) return none();
    return op.count() - op.inputs > 1 ? Ref::share(PyTuple_GetItem(outputs.get(), output))
                                      : outputs;
  };
  const size_t count = overload.results.size();
  return count > 1 ? tuple_of(count, result) : count ? result(0) : none();
}

// For a call whose keys lead straight to the body. Null where Python must decide on its node.
Ref run_directly(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  const auto has_source = [](PyObject* value) { return any_tensor(value, requires_grad); };
  // Torch passes every tensor by position.
  if (!aoti_torch_grad_mode_is_enabled() || std::none_of(args, args + nargs, has_source)) {
    return run(self, args, nargs, kwnames);
  }
  const Overload& overload = Owning<Overload>::in(self);
  const Operator& op = operator_of(overload.definition.get());
  if (overload.name != op.name) return Ref();
  Scratch<PyObject*> values(op.count());
  gather(overload, args, nargs, kwnames, values.data());
  return op.apply_node(self, values.data());
}

// run_at_autograd(rivals, in_python, keys, *args, **kwargs): the kernel for autograd. It leaves all
// but the plainest calls to `in_python`. torchbridge/_operator/autograd_kernel.py describes both.
Ref run_at_autograd(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  if (nargs < 3 || !PyDict_Check(args[0])) fail(PyExc_TypeError, "expected the dispatch keys");
  const Ref keys = own(PyObject_CallMethodObjArgs(args[2], kRawRepr.get(), nullptr));
  const Ref rivals = dict_item(args[0], keys.get());
  if (rivals && !any_is_registered(rivals.get()).value_or(true) && !forward_mode_active()) {
    if (Ref results = run_directly(self, args + 3, nargs - 3, kwnames)) return results;
  }
  return call_uncompiled(args[1], args + 2, nargs - 2, kwnames);
}

PyMethodDef methods[] = {
    {"run", as_method(edge<run>), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"run_at_autograd", as_method(edge<run_at_autograd>), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {},
};

}  // namespace

PyTypeObject* make_kernel_class() {
  return Owning<Overload>::make_class("torchbridge._native.Kernel", methods);
}

}  // namespace bridge
