// Picks an operator's function for a call, checks the arguments, and runs it.
#include "api/launch.hpp"
#include "base/arguments.hpp"
#include "operator/operator.hpp"
#include "torch/lent.hpp"
#include "torch/notices.hpp"

namespace bridge {
namespace {

const Name kDeviceAttribute("device"), kType("type"), kCpuName("cpu");

struct BodyCall {
  const Body& body;
  PyObject** objects;
};
thread_local const BodyCall* waiting = nullptr;

// Null for the CPU, and for what is no tensor.
Ref device_type_in(PyObject* value) {
  if (PyList_Check(value)) {
    const Ref items = own(PyList_AsTuple(value));
    for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) {
      if (Ref type = device_type_in(PyTuple_GetItem(items.get(), i))) return type;
    }
  }
  const dl::Device lent = is_lent(value) ? device_of(lent_handle(value)) : dl::Device{};
  if (!lent.type && !is_tensor(value)) return Ref();
  const Ref device = lent.type ? torch_device(lent) : attribute(value, kDeviceAttribute);
  Ref type = attribute(device.get(), kType);
  return same_name(type.get(), kCpuName) ? Ref() : type;
}

// As Definition.version_for does. Where none fits, the newest one's checks say why.
BRIDGE_NOINLINE const Body& body_for(const Bodies& bodies, const Ref* values, int count) {
  Ref type;
  for (int i = 0; i < count && !type; ++i) type = device_type_in(values[i].get());
  for (const Body& body : bodies) {
    if (body.devices.is_none() ||
        check(PySequence_Contains(body.devices.get(), type ? type.get() : kCpuName))) {
      return body;
    }
  }
  return bodies[0];
}

BRIDGE_NOINLINE Ref with_tensors_fetched(Ref value) {
  if (!PyList_Check(value.get())) return fetched(std::move(value));
  const Ref items = own(PyList_AsTuple(value.get()));
  Ref list = own(PyList_New(0));
  for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) {
    check(PyList_Append(list.get(), fetched(Ref::share(PyTuple_GetItem(items.get(), i))).get()));
  }
  return list;
}

bool is_the_same(PyObject* result, PyObject* outputs) {
  if (!PyTuple_Check(outputs) && !PyList_Check(outputs)) {
    return result == fetched(Ref::share(outputs)).get();
  }
  if (!PyTuple_Check(result) && !PyList_Check(result)) return false;
  const Ref ours = own(PySequence_Tuple(outputs)), theirs = own(PySequence_Tuple(result));
  bool same = Py_SIZE(ours.get()) == Py_SIZE(theirs.get());
  for (Py_ssize_t i = 0; same && i < Py_SIZE(ours.get()); ++i) {
    same = is_the_same(PyTuple_GetItem(theirs.get(), i), PyTuple_GetItem(ours.get(), i));
  }
  return same;
}

Ref invoke(const Operator& op, const BodyCall& call, const Ref& outputs) {
  const Declaration& rules = call.body.rules();
  struct Waiting {
    const BodyCall* outer;
    ~Waiting() { waiting = outer; }
  } restored{std::exchange(waiting, &call)};
  std::optional<GradMode> no_recording;
  if (rules.gives_tensors) no_recording.emplace(false);
  Ref result = upcalls.run_uncompiled();
  if (result.is_none() || !rules.counts.empty()) return result;
  if (is_the_same(result.get(), outputs.get())) return none();
  fail(PyExc_ValueError,
       "%s: its function must write the outputs that it is given and return None, but it returned "
       "an object of type %U",
       op.name.c_str(), type_name(result.get()).get());
}

}  // namespace

Ref run_body(PyObject*, PyObject*) {
  const BodyCall* call = std::exchange(waiting, nullptr);
  if (!call) fail(PyExc_RuntimeError, "no operator is running");
  const Declaration& rules = call->body.rules();
  return own(vectorcall(call->body.function.get(), call->objects,
                        rules.positional | kArgumentsOffset, rules.keywords.get()));
}

Ref Operator::run(Ref* values, bool are_lent, bool& began) const {
  const std::shared_ptr<const Bodies> all = (Locked(self), bodies);
  if (!all) fail(PyExc_RuntimeError, "%s is still being registered", name.c_str());
  const Body& body = all->size() == 1 ? all->front() : body_for(*all, values, count());
  const Declaration& rules = body.rules();
  Scratch<PyObject*, 24> stack(body.sources.size() + 1);
  PyObject** objects = stack.data() + 1;
  for (size_t at = 0; at < body.sources.size(); ++at) {
    const int source = body.sources[at];
    if (are_lent && source >= 0 && inputs[source].kind == SlotType::kTensor) {
      const Parameter& parameter = rules.parameters[at];
      if (rules.gives_tensors || parameter.kind == Parameter::kOther ||
          rules.specs[parameter.index].writes) {
        values[source] = with_tensors_fetched(values[source]);
      }
    }
    objects[at] = source < 0 ? Py_None : values[source].get();
  }
  const auto call_function = [&](const Ref& outputs) {
    began = true;
    return invoke(*this, {body, objects}, outputs).release();
  };
  Ref made = body.kernels ? launch_kernel(rules, *body.kernels, objects, began)
                          : launch(rules, objects, !rules.gives_tensors, call_function);
  const auto result = [&](size_t k) {
    if (body.passed[k] >= 0 && !values[body.passed[k]].is_none()) return none();
    Ref one = rules.returned.size() == 1 ? std::move(made)
                                         : Ref::share(PyTuple_GetItem(made.get(), body.results[k]));
    return are_lent ? one : with_tensors_fetched(std::move(one));
  };
  return outputs.size() > 1 ? tuple_of(outputs.size(), result)
         : outputs.empty()  ? none()
                            : result(0);
}

}  // namespace bridge
