// The call of a function that a Signature decorates.
#include <algorithm>

#include "api/launch.hpp"
#include "api/module.hpp"
#include "base/uncompiled.hpp"
#include "torch/modes.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

const Name kChecked("checked"), kStart("start"), kFinish("finish");

// One call's arguments, as the caller passed them.
struct Passed {
  PyObject* function;
  PyObject** objects;  // One for each parameter, or null.
  PyObject* others;    // A tuple with all that *args and **kwargs take, or null.

  template <class Test>
  bool has_tensor(const Declaration& declared, Test test) const {
    const auto holds = [&](PyObject* one) { return one && any_tensor(one, test); };
    if (std::any_of(objects, objects + declared.names.size(), holds)) return true;
    for (Py_ssize_t i = 0; others && i < Py_SIZE(others); ++i) {
      if (holds(PyTuple_GetItem(others, i))) return true;
    }
    return false;
  }
};

// Puts a tuple in the place of each list, which may be an iterable that can be read only once.
// Returns what owns those.
BRIDGE_NOINLINE Ref read_lists(const Declaration& declared, PyObject** objects) {
  return tuple_of(declared.count(), [&](Py_ssize_t i) {
    const Spec& spec = declared.specs[i];
    PyObject*& object = objects[spec.position];
    if (!spec.scope || object == Py_None) return none();
    Ref items = items_of(object, spec.name.c_str());
    object = items.get();
    return items;
  });
}

bool always(PyObject*) { return true; }

// Autograd cannot see the kernel, so torchbridge/_operator/plain_functions.py refuses for it. Null
// if no argument has a derivative to lose.
Ref guard_for(const Declaration& declared, const Passed& passed) {
  if (!(aoti_torch_grad_mode_is_enabled() && passed.has_tensor(declared, requires_grad)) &&
      !(forward_mode_active() && passed.has_tensor(declared, always))) {
    return Ref();
  }
  const Ref values = tuple_of(declared.names.size(), [&](Py_ssize_t i) {
    return passed.objects[i] ? Ref::share(passed.objects[i]) : none();
  });
  return upcalls.GuardedCall(declared.self, passed.function, values,
                             passed.others ? passed.others : Py_None);
}

bool is_number(PyObject* object) { return PyLong_CheckExact(object) || PyFloat_CheckExact(object); }

bool may_hold_tensor(PyObject* result) {
  if (!PyTuple_CheckExact(result)) return result != Py_None && !is_number(result);
  for (Py_ssize_t i = 0; i < Py_SIZE(result); ++i) {
    if (!is_number(PyTuple_GetItem(result, i))) return true;
  }
  return false;
}

// invoke(given) calls the function. `given` has what it gets for each parameter, after a spare slot
// for vectorcall.
template <class Invoke>
Ref launch_decorated(const Declaration& declared, const Passed& passed, Invoke invoke) {
  return uncompiled([&] {
    const Ref lists = declared.has_lists() ? read_lists(declared, passed.objects) : Ref();
    Scratch<PyObject*, 24> stack(declared.names.size() + 1);
    PyObject** given = stack.data() + 1;
    std::copy_n(passed.objects, declared.names.size(), given);
    // With nothing to write, only the result could lose a derivative.
    const bool writes = !declared.written.empty();
    Ref guard = writes ? guard_for(declared, passed) : Ref();
    Ref result = launch(
        declared, given, Route::kNone,
        [&] {
          if (guard) call(attribute(guard.get(), kChecked).get());
        },
        [&](const Ref& outputs) {
          if (guard) call(attribute(guard.get(), kStart).get(), outputs);
          return invoke(given);
        });
    if (!writes && may_hold_tensor(result.get())) {
      if (may_be_traced() && any_tensor(result.get(), always) &&
          passed.has_tensor(declared, always)) {
        notice_tracer(true);
      }
      guard = guard_for(declared, passed);
    }
    return guard ? call(attribute(guard.get(), kFinish).get(), result) : std::move(result);
  });
}

// call(function, *one for each parameter)
Ref call_in_order(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Declaration& declared = declaration_of(self);
  if (static_cast<size_t>(nargs) != declared.names.size() + 1) {
    fail(PyExc_TypeError, "call() takes the function and each of its arguments");
  }
  Scratch<PyObject*, 24> objects(nargs - 1);
  std::copy_n(args + 1, nargs - 1, objects.data());
  return launch_decorated(declared, {args[0], objects.data(), nullptr}, [&](PyObject** given) {
    return vectorcall(args[0], given, declared.positional | kArgumentsOffset,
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
    objects[i] = nullptr;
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
  const Ref keywords = own(PyList_AsTuple(own(PyDict_Values(kwargs)).get()));
  const Ref others =
      own(PySequence_Concat(own(PyTuple_GetSlice(args, taken, given)).get(), keywords.get()));
  return launch_decorated(
      declared, {function, objects.data(), others.get()}, [&](PyObject** values) {
        for (Py_ssize_t i = placed; i < count; ++i) {
          if (declared.parameters[i].kind > Parameter::kDimension) continue;
          check(PyDict_SetItem(kwargs, declared.names[i].get(), values[i]));
        }
        const Ref leading = tuple_of(placed + given - taken, [&](Py_ssize_t i) {
          return Ref::share(i < placed ? values[i] : PyTuple_GetItem(args, i - placed + taken));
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
