#include "operator/operator.hpp"

#include <algorithm>

#include "api/launch.hpp"
#include "base/arguments.hpp"
#include "base/uncompiled.hpp"
#include "torch/notices.hpp"

namespace bridge {
namespace {

const Name kDeviceAttribute("device"), kTypeAttribute("type"), kApplyNode("apply_node"),
    kRun("run");

// One object for each of a body's parameters, after a spare slot for vectorcall.
class BodyObjects {
 public:
  BodyObjects(const Body& body, PyObject* const* values) : stack_(body.sources.size() + 1) {
    PyObject** next = data();
    for (const int source : body.sources) *next++ = source < 0 ? Py_None : values[source];
  }
  PyObject** data() { return stack_.data() + 1; }

 private:
  Scratch<PyObject*, 24> stack_;
};

// Calls use(call, binding) for arguments that no view will be made of.
template <class Use>
auto with_binding(const Body& body, PyObject* const* values, Route route, Use use) {
  BodyObjects objects(body, values);
  Scratch<Array> arrays(body.rules().count());
  CallStorage state(body.rules(), [&](int i) -> Array& { return arrays[i]; });
  Binding binding(state.call, state.tuples(), ObjectArguments{objects.data(), route});
  return use(state.call, binding);
}

bool is_the_same(PyObject* result, PyObject* outputs) {
  if (!PyTuple_Check(outputs) && !PyList_Check(outputs)) return result == outputs;
  if (!PyTuple_Check(result) && !PyList_Check(result)) return false;
  const Ref ours = own(PySequence_Tuple(outputs)), theirs = own(PySequence_Tuple(result));
  bool same = Py_SIZE(ours.get()) == Py_SIZE(theirs.get());
  for (Py_ssize_t i = 0; same && i < Py_SIZE(ours.get()); ++i) {
    same = is_the_same(PyTuple_GetItem(theirs.get(), i), PyTuple_GetItem(ours.get(), i));
  }
  return same;
}

Ref run_function(const Operator& op, const Body& body, PyObject* const* values, Route route) {
  const Declaration& rules = body.rules();
  BodyObjects objects(body, values);
  return launch(
      rules, objects.data(), route, [] {},
      [&](const Ref& outputs) {
        Ref result = call_uncompiled(body.function.get(), objects.data(),
                                     rules.positional | kArgumentsOffset, rules.keywords.get());
        if (result.is_none() || !rules.counts.empty()) return result.release();
        if (is_the_same(result.get(), outputs.get())) return none().release();
        fail(PyExc_ValueError,
             "%s: its function must write the outputs that it is given and return None, but it "
             "returned an object of type %U",
             op.name.c_str(), type_name(result.get()).get());
      });
}

}  // namespace

ArgumentType::ArgumentType(const Record& record)
    : optional(record.flag("optional")),
      is_list(record.flag("is_list")),
      optional_items(record.flag("optional_items")) {
  constexpr const char* kNames[] = {"Tensor", "SymInt", "float", "bool", "str", "ScalarType"};
  kind = Kind(std::find(kNames, std::end(kNames), record.text("kind")) - kNames);
}

ArgumentType ArgumentType::item() const {
  ArgumentType type = *this;
  type.optional = optional_items;
  type.is_list = type.optional_items = false;
  return type;
}

Body::Body(const Record& record)
    : declared(record["declared"]),
      function(record["function"]),
      kernels(PyCapsule_CheckExact(function.get()) ? &kernels_in(function.get()) : nullptr),
      devices(record["devices"]),
      sources(record.indices("sources")) {}

const Body& body_for(const Bodies& bodies, PyObject* device_type) {
  for (size_t i = 0; bodies.size() > 1 && i < bodies.size(); ++i) {
    const Ref& devices = bodies[i].devices;
    if (devices.is_none() || check(PySequence_Contains(devices.get(), device_type)))
      return bodies[i];
  }
  return bodies[0];
}

Operator::Operator(const Record& record)
    : name(record.text("name")),
      inputs(static_cast<int>(record.number("inputs"))),
      writes(record.flag("writes")) {
  record.for_each("types", [&](const Record& one) { types.emplace_back(one); });
}

std::shared_ptr<const Bodies> Operator::current_bodies() const {
  const Locked lock(self);
  if (!bodies || bodies->empty()) {
    fail(PyExc_RuntimeError,
         "%s has been registered again with another schema, or with other tags; use the function "
         "that this gave",
         name.c_str());
  }
  return bodies;
}

const Body& Operator::body_for(const Bodies& all, PyObject* const* values) const {
  if (all.size() == 1) return all[0];
  Ref type = Ref::share(kCpuName);
  const auto is_elsewhere = [&](PyObject* tensor) {
    type = attribute(attribute(tensor, kDeviceAttribute).get(), kTypeAttribute);
    return !same_name(type.get(), kCpuName);
  };
  for (int i = 0; i < count(); ++i) {
    if (any_tensor(values[i], is_elsewhere)) break;
  }
  return bridge::body_for(all, type.get());
}

Ref Operator::run(const Body& body, PyObject* const* values, Route route) const {
  if (!body.kernels) {
    // Autograd must record neither a copy nor what the function does with its tensors.
    std::optional<GradMode> no_recording;
    if (body.rules().gives_tensors) no_recording.emplace(false);
    return run_function(*this, body, values, route);
  }
  return with_binding(body, values, route, [&](const CallState& call, Binding& binding) {
    body.kernels->launch(call, binding);
    return with_counted_rows(call, result_of(call));
  });
}

Ref Operator::apply_node(PyObject* runner, PyObject* const* values) const {
  const Ref apply = attribute(self, kApplyNode);
  if (apply.is_none()) return Ref();
  const Ref run = attribute(runner, kRun);
  Scratch<PyObject*> stack(inputs + 2);
  stack[1] = run.get();
  std::copy_n(values, inputs, stack.data() + 2);
  return call_uncompiled(apply.get(), stack.data() + 1, (inputs + 1) | kArgumentsOffset);
}

void Operator::check(const Body& body, PyObject* const* values) const {
  with_binding(body, values, Route::kFastPath, [](const CallState&, Binding&) {});
}

}  // namespace bridge
