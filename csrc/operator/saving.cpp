#include "operator/saving.hpp"

#include "base/uncompiled.hpp"

namespace bridge {
namespace {

const Name kSaveForBackward("save_for_backward"), kKept("kept");

// A call's values, and then its results.
struct Everything {
  Ref pick(PyObject* indices) const {
    return tuple_of(check(PyTuple_Size(indices)), [&](Py_ssize_t k) {
      const Py_ssize_t at = as_int64(PyTuple_GetItem(indices, k));
      if (at < count) return Ref::share(values[at]);
      return PyTuple_Check(results) ? own(PySequence_GetItem(results, at - count))
                                    : Ref::share(results);
    });
  }

  PyObject* const* values;
  Py_ssize_t count;
  PyObject* results;
};

// Puts each list's items in its place.
Ref flattened(Ref tuple) {
  Ref flat;
  for (Py_ssize_t i = Py_SIZE(tuple.get()) - 1; i >= 0; --i) {
    PyObject* item = PyTuple_GetItem(tuple.get(), i);
    if (!PyList_Check(item)) continue;
    if (!flat) flat = own(PySequence_List(tuple.get()));
    check(PyList_SetSlice(flat.get(), i, i + 1, item));
  }
  return flat ? own(PyList_AsTuple(flat.get())) : tuple;
}

}  // namespace

Ref forward_and_save(PyObject*, PyObject* const* args, Py_ssize_t nargs) {
  if (nargs < 3 || PyTuple_Size(args[1]) != 3)
    fail(PyExc_TypeError, "expected run, a plan and ctx");
  PyObject *plan = args[1], *ctx = args[2];
  Ref results = own(vectorcall(args[0], args + 3, nargs - 3, nullptr));
  const Everything everything{args + 3, nargs - 3, results.get()};
  if (PyObject* saved = PyTuple_GetItem(plan, 0); Py_SIZE(saved)) {
    own(PyObject_Call(attribute(ctx, kSaveForBackward).get(),
                      flattened(everything.pick(saved)).get(), nullptr));
  }
  if (PyObject* kept = PyTuple_GetItem(plan, 1); Py_SIZE(kept)) {
    check(PyObject_SetAttr(ctx, kKept, everything.pick(kept).get()));
  }
  if (PyObject* finish = PyTuple_GetItem(plan, 2); finish != Py_None) {
    const Ref values = tuple_of(nargs - 3, [&](Py_ssize_t i) { return Ref::share(args[3 + i]); });
    PyObject* const three[] = {ctx, values.get(), results.get()};
    call_uncompiled(finish, three, 3);
  }
  return results;
}

}  // namespace bridge
