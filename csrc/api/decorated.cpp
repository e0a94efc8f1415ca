// The call of a function that a Signature decorates.
#include <algorithm>

#include "api/binding.hpp"
#include "api/module.hpp"
#include "api/scalars.hpp"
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
  hand_back({call.rules, pointers.data(), call.values, call.lists});
}

// What the function gets for a list, or for any argument where it takes tensors.
BRIDGE_NOINLINE Ref object_for_function(const Dimensions& call, int i, bool as_tensors) {
  return map_arrays(call, i, [&](const Array& array, Label label) {
    if (!array.dtype) return none();
    if (!as_tensors) return view_of(array);
    if (is_tensor(array.source.get())) return array.source;
    Ref tensor;
    if (status_of([&] { tensor = tensor_on(array, "pass a tensor"); })) fail_for_argument(label);
    return tensor;
  });
}

// `counts` is what the function returned: one number, or a tuple with one for each count.
BRIDGE_NOINLINE void report_counts(const Dimensions& call, Place place, PyObject* counts) {
  // A count in a device tensor is read on torch's current stream.
  if (place.stream != kNoStream && !is_host(place.device) && !PyLong_Check(counts)) {
    order(place.device, place.stream, current_stream(place.device), Rejoin::kNo);
  }
  const std::vector<int>& names = call.rules.counts;
  const bool is_several = PyTuple_Check(counts) || PyList_Check(counts);
  const Ref all = is_several ? own(PySequence_Tuple(counts)) : pack(counts);
  for (size_t k = 0; k < names.size(); ++k) {
    if (!call.is_known(names[k])) continue;
    const std::string name =
        "the function's count of rows, " + call.rules.dimensions[names[k]].text + ",";
    if (static_cast<size_t>(Py_SIZE(all.get())) != names.size()) {
      fail(PyExc_ValueError,
           "the function must return %zu count(s) of the rows that it wrote, got %.200R",
           names.size(), counts);
    }
    report_count(call, names[k], parse_int64(PyTuple_GetItem(all.get(), k), name.c_str()));
  }
}

// `objects` has one for each parameter. Puts what the function gets in their places, for `invoke`.
template <class Invoke>
Ref run(const Declaration& rules, PyObject** objects, Invoke invoke) {
  // The arguments are described straight into the views that the function gets.
  const int count = rules.count();
  const bool needs_more = rules.gives_tensors || rules.has_lists();
  Scratch<Ref> owned(count + rules.received.size() + rules.scalars.size() +
                     (needs_more ? count : 0));
  Scratch<Description*> arrays(count);
  Scratch<Value> values(rules.dimensions.size());
  Scratch<int64_t, kMaxRank> tuples(rules.tuples * kMaxRank);
  for (int i = 0; i < count; ++i) arrays[i] = &array_of((owned[i] = new_view()).get());
  const std::unique_ptr<OwnedLists> lists(rules.has_lists() ? new OwnedLists(rules) : nullptr);
  const Dimensions call{rules, arrays.data(), values.data(), lists.get()};
  Binding binding(call, tuples.data(), objects, rules.stream < 0 ? Py_None : objects[rules.stream]);

  Ref* next = owned.data() + count;
  for (int i = 0; i < count; ++i) {
    PyObject*& object = objects[rules.specs[i].position];
    object = arrays[i]->dtype ? owned[i].get() : Py_None;
    if (needs_more && (rules.gives_tensors || rules.specs[i].scope)) {
      object = (*next++ = object_for_function(call, i, rules.gives_tensors)).get();
    }
  }
  for (const int at : rules.scalars) {
    const int name = rules.parameters[at].index;
    if (objects[at] == Py_None || is_clean(rules.dimensions[name], objects[at])) continue;
    objects[at] = (*next++ = dimension_object(call, name)).get();
  }
  for (const int at : rules.received) {
    if ((*next = dimension_object(call, rules.parameters[at].index))) objects[at] = next++->get();
  }
  // Taken first, since the function may release its views.
  Ref outputs = result_of(call);
  const Place place = binding.commit();

  Ref result;
  const int status = status_of([&] {
    const LaunchGuard guard(place.device);
    result = own(invoke());
    if (!rules.counts.empty()) {
      report_counts(call, place, result.get());
      result = with_counted_rows(call, std::move(outputs));
    } else if (result.is_none()) {
      result = std::move(outputs);
    }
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
  return run(declared, objects.data(), [&] {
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
  return make_declared_class("torchbridge._native.DecoratedBase", methods);
}

}  // namespace bridge
