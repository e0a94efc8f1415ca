// Where every body is in C++, the kernel is a boxed function on the stable ABI. Otherwise it is a
// method that Python registers by Library.impl, so that torch carries the body's exceptions.
#include "operator/registered.hpp"

#include <algorithm>
#include <array>

#include "base/arguments.hpp"
#include "base/gil.hpp"
#include "operator/stack.hpp"
#include "torch/modes.hpp"

namespace bridge {
namespace {

// One schema, and how it stands to the operator's values.
struct Overload : Immovable {
  explicit Overload(const Record& record);

  const Operator& op() const { return operator_of(definition.get()); }
  // False where the kernel must be registered from Python.
  bool register_boxed();
  void withdraw() {
    if (library) aoti_torch_delete_library_object(std::exchange(library, nullptr));
  }

  PyObject* self = nullptr;  // Which owns this.
  Ref definition;
  std::string name;
  Ref shadowed_keys;  // A kernel under one of these would be hidden by ours.
  // For each of the schema's arguments. A default may be null.
  std::vector<ArgumentType> types;
  std::vector<Ref> names, defaults;
  std::vector<int> slots;  // For each value, its place among those, or kAny.
  // For each of the schema's results: its type, and its place among the outputs.
  std::vector<ArgumentType> result_types;
  std::vector<int> results;
  TorchLibraryHandle library = nullptr;
};

Overload& overload_of(PyObject* self) { return Owning<Overload>::in(self); }

// A C++ kernel can fail only by a C++ exception, which torch raises as RuntimeError. Ctrl-C must
// not be lost that way, so Python is told to raise that again as soon as the caller goes on.
[[noreturn]] BRIDGE_COLD void throw_as_runtime_error() {
  std::string message = "the call was interrupted";
  if (!PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    status_of([&] { message = as_utf8(own(PyObject_Str(take_exception().get())).get()); });
  }
  if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExc_KeyboardInterrupt);
  }
  PyErr_Clear();
  throw std::runtime_error(message);
}

void run_on_stack(const Overload& overload, StableIValue* stack) {
  std::optional<OwnedSlots> arguments(std::in_place, overload.types, stack);
  const std::shared_ptr<const Bodies> bodies = overload.op().current_bodies();
  const dl::Device device = bodies->size() > 1 ? device_on_stack(overload.types, stack) : kHost;
  const Body& body = body_for(*bodies, device == kHost || !device.type
                                           ? kCpuName.get()
                                           : attribute(torch_device(device).get(), "type").get());
  const Rules& rules = body.rules();
  if (!body.kernels) fail(PyExc_RuntimeError, "%s is being redefined", overload.name.c_str());

  Scratch<Array> arrays(rules.count());
  CallStorage state(rules, [&](int i) -> Array& { return arrays[i]; });
  Binding binding(state.call, state.tuples(),
                  StackArguments{body.sources, overload.slots, overload.types, stack});
  arguments.reset();
  body.kernels->launch(state.call, binding);

  std::fill_n(stack, overload.results.size(), 0);
  OwnedSlots results(overload.result_types, stack);
  for (size_t k = 0; k < overload.results.size(); ++k) {
    box_output(state.call, rules.returned[overload.results[k]], overload.result_types[k], stack[k]);
  }
  results.release();
}

// Torch gives a boxed kernel no context, so each schema needs a function of its own. An entry is
// kept for good, since a call may still be waiting for the GIL when its schema is withdrawn.
constexpr size_t kMostBoxed = 1024;
std::array<std::atomic<const Overload*>, kMostBoxed> boxed;
std::atomic<size_t> boxed_count{0};

BRIDGE_NOINLINE void run_boxed(size_t number, StableIValue* stack) {
  const WithGil gil;
  if (status_of([&] { run_on_stack(*boxed[number], stack); })) throw_as_runtime_error();
}

template <size_t Number>
void boxed_kernel(StableIValue* stack, uint64_t, uint64_t) {
  run_boxed(Number, stack);
}

template <size_t... Numbers>
constexpr auto boxed_kernels(std::index_sequence<Numbers...>) {
  return std::array<void (*)(StableIValue*, uint64_t, uint64_t), kMostBoxed>{
      boxed_kernel<Numbers>...};
}
constexpr auto kBoxedKernels = boxed_kernels(std::make_index_sequence<kMostBoxed>());

Overload::Overload(const Record& record)
    : definition(record["definition"]),
      name(record.text("name")),
      shadowed_keys(record["shadowed_keys"]),
      slots(record.indices("slots")),
      results(record.indices("results")) {
  record.for_each("types", [&](const Record& one) { types.emplace_back(one); });
  record.for_each("names", [&](const Record& one) {
    names.push_back(one.object());
    defaults.push_back(dict_item(record["defaults"].get(), one.object().get()));
  });
  record.for_each("result_types", [&](const Record& one) { result_types.emplace_back(one); });
}

bool Overload::register_boxed() {
  const size_t number = library ? kMostBoxed : boxed_count++;
  if (number >= kMostBoxed) return library;
  Py_INCREF(self);
  boxed[number] = this;
  const std::string space = name.substr(0, name.find(':'));
  if (aoti_torch_library_init_impl(space.c_str(), "CompositeExplicitAutograd", "torchbridge", 0,
                                   &library) ||
      torch_library_impl(library, name.c_str(), kBoxedKernels[number], TORCH_ABI_VERSION)) {
    fail(PyExc_RuntimeError, "torch refused the kernel of %s", name.c_str());
  }
  return true;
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

// The kernel that Python registers.
Ref run(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  const Overload& overload = overload_of(self);
  const Operator& op = overload.op();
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
  Ref outputs;
  if (status_of([&] { outputs = op.run(body, values.data(), Route::kDispatcher); })) {
    // A C++ body fails alike, whether or not it is boxed.
    if (body.kernels && PyErr_ExceptionMatches(PyExc_Exception)) throw_as_runtime_error();
    throw PythonError{};
  }
  const auto result = [&](size_t k) {
    const int output = overload.results[k];
    if (values[op.inputs + output] != Py_None) return none();
    return op.count() - op.inputs > 1 ? Ref::share(PyTuple_GetItem(outputs.get(), output))
                                      : outputs;
  };
  const size_t count = overload.results.size();
  return count > 1 ? tuple_of(count, result) : count ? result(0) : none();
}

Ref register_boxed(PyObject* self, PyObject*) {
  return boolean(overload_of(self).register_boxed());
}
Ref withdraw(PyObject* self, PyObject*) { return overload_of(self).withdraw(), none(); }

PyMethodDef methods[] = {
    {"run", as_method(edge<run>), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"register_boxed", edge<register_boxed>, METH_NOARGS, nullptr},
    {"withdraw", edge<withdraw>, METH_NOARGS, nullptr},
    {},
};

}  // namespace

PyTypeObject* make_kernel_class() {
  return Owning<Overload>::make_class("torchbridge._native.Kernel", methods);
}

}  // namespace bridge
