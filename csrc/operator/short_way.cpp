// An eager call of an operator's function, without torch's parsing of Python arguments. Wherever
// anyone could tell, it answers NotImplemented, and torchbridge/_operator/calls.py takes over.
#include <algorithm>

#include "operator/operator.hpp"
#include "torch/listeners.hpp"
#include "torch/routes.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

Ref not_taken() { return Ref::share(Py_NotImplemented); }

// One of the operators that a function can reach, and how the function's arguments get there.
struct Route {
  explicit Route(const Record& record)
      : owner(record["operator"]),
        op(&operator_of(owner.get())),
        handle(record["handle"]),
        is_boxed(record.flag("is_boxed")),
        omitted(record["omitted"]),
        returned(record["returned"]) {
    record.for_each("positions",
                    [&](const Record& name) { places.push_back(place_of(name.object().get())); });
  }

  // In the schema; kOmitted for what must be None, and kAny for an unknown name.
  int place_of(PyObject* name) const {
    const int at = op->place_of(name);
    return at < 0 && check(PySequence_Contains(omitted.get(), name)) ? kOmitted : at;
  }

  bool gather(PyObject* args, PyObject* kwargs, Ref* values) const {
    const auto put = [&](int at, PyObject* value) {
      if (at < 0) return at == kOmitted && value == Py_None;
      return !values[at] && (values[at] = as_kernel_gets(op->inputs[at], value));
    };
    const Py_ssize_t given = Py_SIZE(args);
    if (static_cast<size_t>(given) > places.size()) return false;
    for (Py_ssize_t i = 0; i < given; ++i) {
      if (!put(places[i], PyTuple_GetItem(args, i))) return false;
    }
    if (PyDict_Size(kwargs)) {
      const Ref names = own(PySequence_Tuple(kwargs));
      for (Py_ssize_t i = 0; i < Py_SIZE(names.get()); ++i) {
        PyObject* name = PyTuple_GetItem(names.get(), i);
        const int at = place_of(name);
        // An output or a stream that was also given by position is the long way's to refuse.
        if (at == kOmitted && std::count(places.begin(), places.begin() + given, at)) return false;
        if (!put(at, dict_item(kwargs, name).get())) return false;
      }
    }
    for (int i = 0; i < op->count(); ++i) {
      if (!values[i] && !(op->defaults[i] && put(i, op->defaults[i].get()))) return false;
    }
    return true;
  }

  Ref by_torch_ops(Ref* values) const {
    Scratch<PyObject*> stack(op->count() + 1);
    for (int i = 0; i < op->count(); ++i) stack[i + 1] = values[i].get();
    return own(vectorcall(handle.get(), stack.data() + 1, op->positional | kArgumentsOffset,
                          op->keywords.get()));
  }

  static constexpr int kOmitted = -2;

  Ref owner;
  const Operator* op;
  Ref handle;  // From torch.ops.
  bool is_boxed;
  Ref omitted, returned;    // Tuples of names. The second has the outputs that are passed.
  std::vector<int> places;  // For each of the function's positions.
};

// Whether its class would take part in a call.
bool has_overrides(PyObject* tensor) {
  return !is_stock_tensor(tensor) && (pytorch.has_torch_function.holds_for(pack(tensor).get()) ||
                                      Tensor(tensor, false).handles_own_operators());
}

// Names a call for a profiler that was started without a `with`.
class ProfiledCall : Immovable {
 public:
  explicit ProfiledCall(const Operator& op) {
    if (aoti_record_function_start(op.name.c_str(), nullptr, nullptr, 0, &event_)) event_ = nullptr;
  }
  ~ProfiledCall() {
    if (event_) aoti_record_function_end(event_);
  }

 private:
  AtenRecordFunctionHandle event_;
};

// For an operator with a gradient of ours, whose kernel for autograd would only be passed through.
// It writes no argument, so torch.ops can start again with a tensor that the dispatcher resolves.
Ref round_the_dispatcher(const Route& route, Ref* values) {
  bool began = false;
  Ref result;
  if (!status_of([&] {
        const ProfiledCall profiled(*route.op);
        result = route.op->run(values, false, began);
      })) {
    return result;
  }
  if (began || !PyErr_ExceptionMatches(PyExc_BufferError)) throw PythonError{};
  PyErr_Clear();
  return route.by_torch_ops(values);
}

// The operator that allocates, and then any that takes the outputs.
using ShortWay = std::vector<Route>;

struct ShortWayObject {
  PyObject ob_base;
  const ShortWay* way;  // Owned.
};
const ShortWay& way_of(PyObject* self) { return *reinterpret_cast<ShortWayObject*>(self)->way; }

Ref take(const Route& route, Ref* values, PyObject* state) {
  const Operator& op = *route.op;
  const bool records = aoti_torch_grad_mode_is_enabled();
  bool needs_gradient = false;
  const auto is_unusual = [&](PyObject* tensor) {
    if (has_overrides(tensor)) return true;
    needs_gradient = needs_gradient || (records && pytorch.requires_grad.holds_for(tensor));
    return false;
  };
  for (int i = 0; i < op.count(); ++i) {
    if (op.inputs[i].kind == SlotType::kTensor && any_tensor(values[i].get(), is_unusual))
      return not_taken();
  }
  PyObject* recorder = Py_SIZE(route.returned.get()) ? Py_None : PyTuple_GetItem(state, 1);
  if (!needs_gradient && recorder == Py_None && !(has_cheap_handles() && route.is_boxed)) {
    // Under vmap, a tensor may hide one that needs a gradient. A tracer notes the calling line.
    return (records || may_be_traced()) && python_listens() ? not_taken()
                                                            : route.by_torch_ops(values);
  }
  if (python_listens()) return not_taken();
  if (needs_gradient) {
    if (recorder == Py_None) return not_taken();
    Scratch<PyObject*> stack(op.count());
    for (int i = 0; i < op.count(); ++i) stack[i] = values[i].get();
    return own(vectorcall(recorder, stack.data(), op.count(), nullptr));
  }
  if (recorder != Py_None) return round_the_dispatcher(route, values);
  if (Ref result = op.dispatch(values)) return result;
  return upcalls.fail_again(string(op.name.c_str()), string(last_shim_failure()),
                            tuple_of(op.count(), [&](Py_ssize_t i) { return values[i]; }));
}

// call(state, args, kwargs). The state is None while the short way is shut. Otherwise it has
// whether autocast was on when it was opened, and None or what records a call for autograd.
Ref call_short_way(PyObject* self, PyObject* const* three, Py_ssize_t nargs) {
  if (nargs != 3 || !PyTuple_Check(three[1]) || !PyDict_Check(three[2])) {
    fail(PyExc_TypeError, "call() takes a state, a tuple and a dict");
  }
  PyObject* state = three[0];
  if (!PyTuple_Check(state) || Py_SIZE(state) != 2 ||
      (PyTuple_GetItem(state, 0) == Py_True) != may_be_in_autocast() || function_mode_is_on() ||
      may_be_in_dual_level()) {
    return not_taken();
  }
  for (const Route& route : way_of(self)) {
    Scratch<Ref> values(route.op->count());
    if (!route.gather(three[1], three[2], values.data())) continue;
    Ref result = take(route, values.data(), state);
    const Py_ssize_t passed = Py_SIZE(route.returned.get());
    if (!passed || result.get() == Py_NotImplemented) return result;
    const auto output = [&](Py_ssize_t k) {
      return values[route.op->place_of(PyTuple_GetItem(route.returned.get(), k))];
    };
    return passed > 1 ? tuple_of(passed, output) : output(0);
  }
  return not_taken();
}

// forward(*one for each of the schema's parameters), for the recorder.
Ref forward(PyObject* self, PyObject* const* args, Py_ssize_t nargs) {
  const Route& route = way_of(self).at(0);
  if (nargs != route.op->count()) fail(PyExc_TypeError, "forward() takes every argument");
  Scratch<Ref> values(nargs);
  for (Py_ssize_t i = 0; i < nargs; ++i) values[i] = Ref::share(args[i]);
  return round_the_dispatcher(route, values.data());
}

Ref create(PyTypeObject* type, PyObject* args, PyObject*) {
  auto way = std::make_unique<ShortWay>();
  Record(Ref::share(args)).for_each([&](const Record& route) { way->emplace_back(route); });
  Ref self = own(PyType_GenericAlloc(type, 0));
  reinterpret_cast<ShortWayObject*>(self.get())->way = way.release();
  return self;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete reinterpret_cast<ShortWayObject*>(self)->way;
  PyObject_Free(self);
  Py_DECREF(type);
}

PyMethodDef methods[] = {
    {"call", as_method(edge<call_short_way>), METH_FASTCALL, nullptr},
    {"forward", as_method(edge<forward>), METH_FASTCALL, nullptr},
    {},
};

}  // namespace

PyTypeObject* make_short_way_class() {
  return make_class("torchbridge._native.ShortWay", sizeof(ShortWayObject), 0, 0,
                    {{Py_tp_new, as_slot(edge<create>)},
                     {Py_tp_dealloc, as_slot(dealloc)},
                     {Py_tp_methods, methods}});
}

}  // namespace bridge
