// The call of a function that a Signature decorates.
#include <algorithm>

#include "api/binding.hpp"
#include "api/module.hpp"
#include "api/signature.hpp"
#include "base/scratch.hpp"
#include "core/view_object.hpp"
#include "cuda/launch.hpp"

namespace bridge {
namespace {

// The function may have given its views to other threads.
void hand_back_views(const Dimensions& call, const Ref* views) {
  if (kHasGil) return hand_back(call);
  std::vector<Array> copies(call.rules.count());
  std::vector<Description*> pointers;
  for (int i = 0; i < call.rules.count(); ++i) {
    const Locked lock(views[i].get());
    pointers.push_back(&(copies[i] = array_at(call, i)));
  }
  hand_back({call.rules, pointers.data(), call.values});
}

// `objects` has one for each parameter. Puts views and dimensions in their places, for `invoke`.
template <class Invoke>
Ref run(const Rules& rules, PyObject** objects, Invoke invoke) {
  // The arguments are described straight into the views that the function gets.
  const int count = rules.count();
  Scratch<Ref> owned(count + rules.filled.size());
  Scratch<Description*> arrays(count);
  Scratch<Value> values(rules.dimensions.size());
  for (int i = 0; i < count; ++i) arrays[i] = &array_of((owned[i] = new_view()).get());
  const Dimensions call{rules, arrays.data(), values.data()};
  const Place place =
      bind_arguments(call, objects, rules.stream < 0 ? Py_None : objects[rules.stream]);

  Ref result;
  const int status = status_of([&] {
    for (int i = 0; i < count; ++i) {
      objects[rules.specs[i].position] = arrays[i]->dtype ? owned[i].get() : Py_None;
    }
    Ref* next = owned.data() + count;
    for (const int at : rules.filled) {
      const int name = rules.parameters[at].index;
      if (call.is_known(name)) objects[at] = (*next++ = dimension_object(call, name)).get();
    }
    // Taken first, since the function may release its views.
    Ref outputs = result_of(call);
    const LaunchGuard guard(place.device);
    result = own(invoke());
    if (result.is_none()) result = std::move(outputs);
  });
  // As at the end of a `with` block, the streams are handed back even after a failure.
  Ref failure = status ? take_exception() : Ref();
  if (place.stream != kNoStream && status_of([&] { hand_back_views(call, owned.data()); })) {
    Ref later = take_exception();
    if (failure) PyException_SetContext(later.get(), failure.release());
    failure = std::move(later);
  }
  if (!failure) return result;
  raise(std::move(failure));
  throw PythonError{};
}

// call(function, *one for each parameter)
Ref call_in_order(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Declaration& declared = declaration_of(self);
  if (static_cast<size_t>(nargs) != declared.names.size() + 1) {
    fail(PyExc_TypeError, "call() takes the function and each of its arguments");
  }
  Scratch<PyObject*, 24> stack(nargs);
  std::copy_n(args, nargs, stack.data());
  return run(declared, stack.data() + 1, [&] {
    return vectorcall(args[0], stack.data() + 1, declared.positional | kArgumentsOffset,
                      declared.keywords.get());
  });
}

// forward(function, defaults, args, kwargs), which adds only arrays and dimensions to what the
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
  const Py_ssize_t placed =
      std::min(std::max(given, declared.positional_only), declared.positional);
  Scratch<Ref, 24> passed(count);
  Scratch<PyObject*, 24> objects(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* name = declared.names[i].get();
    if (i >= placed && declared.parameters[i].kind == Parameter::kOther) continue;
    if (i >= placed) passed[i] = dict_item(kwargs, name);
    if (i < std::min(placed, given)) passed[i] = Ref::share(PyTuple_GetItem(args, i));
    if (!passed[i]) passed[i] = dict_item(defaults, name);
    if (!passed[i]) fail(PyExc_TypeError, "the call is missing the argument %R", name);
    objects[i] = passed[i].get();
  }
  return run(declared, objects.data(), [&] {
    for (Py_ssize_t i = placed; i < count; ++i) {
      if (declared.parameters[i].kind > Parameter::kDimension) continue;
      check(PyDict_SetItem(kwargs, declared.names[i].get(), objects[i]));
    }
    const Ref leading = tuple_of(std::max(placed, given), [&](Py_ssize_t i) {
      return Ref::share(i < placed ? objects[i] : PyTuple_GetItem(args, i));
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
  return make_declared_class("torchbridge._native.DecoratedBase", methods);
}

}  // namespace bridge
