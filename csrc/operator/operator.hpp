// One of torch's operators, with the declared functions that serve it.
#pragma once

#include "api/kernels.hpp"
#include "operator/stack.hpp"
#include "torch/methods.hpp"

namespace bridge {

// A declared function or some kernels, for some types of device or for any.
struct Body {
  explicit Body(const Record& record);
  const Declaration& rules() const { return declaration_of(declared.get()); }

  Ref declared, function;
  const Kernels* kernels;    // Where `function` is their capsule; else null.
  Ref devices;               // A tuple of the types' names, or None.
  std::vector<int> sources;  // For each parameter, its place in the schema, or kAny.
  // For each result, its place among the outputs. And the output's place in the schema, or kAny.
  std::vector<int> results, passed;
};
using Bodies = std::vector<Body>;  // The newest comes first.

// Everything needs the GIL.
struct Operator : Immovable {
  explicit Operator(const Record& record);
  ~Operator() { withdraw(); }

  int count() const { return static_cast<int>(names.size()); }
  // Of a parameter, or kAny. It looks at `hint` first.
  int place_of(PyObject* name, int hint = 0) const;

  // In bodies.cpp. `values` has one for each parameter, and the tensors among them `are_lent` or
  // not, as the results then are. `began` is set once anything has been done that could be seen.
  Ref run(Ref* values, bool are_lent, bool& began) const;

  // In boxed.cpp. False where the kernel must be registered from Python.
  bool install();
  void withdraw();
  // Through torch's dispatcher, with the GIL held. Null, with no exception set, if that failed
  // outside our kernel.
  Ref dispatch(const Ref* values) const;

  PyObject* self = nullptr;  // Which owns this.
  std::string name;
  std::vector<Ref> names, defaults;  // A default may be null.
  std::vector<SlotType> inputs, outputs;
  Py_ssize_t positional = 0;
  Ref keywords;                          // A tuple of the other names; null for none.
  std::shared_ptr<const Bodies> bodies;  // Replaced whole, with `self` Locked.

 private:
  TorchLibraryHandle library_ = nullptr;
};

// Whether `test` holds for a tensor that is this value, or is in this list or tuple.
template <class Test>
bool any_tensor(PyObject* value, Test test) {
  if (is_stock_tensor(value)) return test(value);
  if (!PyList_Check(value) && !PyTuple_Check(value)) return is_tensor(value) && test(value);
  const Ref items = own(PySequence_Tuple(value));
  for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) {
    if (any_tensor(PyTuple_GetItem(items.get(), i), test)) return true;
  }
  return false;
}

struct OperatorObject {
  PyObject ob_base;
  Operator* native;  // Owned.
};
// Raises TypeError for any other object.
Operator& operator_of(PyObject* object);

PyTypeObject* make_operator_class();
// In short_way.cpp.
PyTypeObject* make_short_way_class();
// Calls the function of the operator that is running on this thread.
Ref run_body(PyObject*, PyObject*);

}  // namespace bridge
