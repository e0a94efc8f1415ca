#include "api/binding.hpp"

#include "core/constraints.hpp"
#include "core/outputs.hpp"
#include "protocols/describe.hpp"
#include "torch/devices.hpp"
#include "torch/notices.hpp"
#include "torch/to_tensor.hpp"

namespace bridge {
namespace {

// Puts the argument's name before the message of a refusal.
[[noreturn]] BRIDGE_COLD void fail_for_argument(const Spec& spec) {
  for (PyObject* type : {PyExc_TypeError, PyExc_BufferError}) {
    if (PyErr_Occurred() == type) fail_from_pending(type, spec.name.c_str());
  }
  throw PythonError{};
}

BRIDGE_FLAT void take_argument(const Spec& spec, PyObject* object, StreamRequest& request,
                               Array& array) {
  const int status = status_of([&] {
    describe(object, Access(), request, array);
    if (spec.writes && array.origin.tensor() != object) check_markable(array);
  });
  if (status) fail_for_argument(spec);
}

// The device that the arguments share; failing that, the first one that is not the host.
dl::Device device_of_call(const Checker& call) {
  if (call.device_leader() >= 0)
    return compute_device(call.arrays[call.device_leader()]->layout.device);
  for (int i = 0; i < call.rules.count(); ++i) {
    const Array& array = *call.arrays[i];
    if (array.dtype && !is_host(array.layout.device)) return compute_device(array.layout.device);
  }
  return kHost;
}

dl::Device device_of_output(const Checker& call, const Spec& spec) {
  if (!spec.shares_device()) return {spec.device.type, std::max(spec.device.id, 0)};
  const dl::Device shared = device_of_call(call);
  const bool first_of_its_type =
      call.device_leader() < 0 && spec.device.type != kAny && spec.device.type != shared.type;
  return first_of_its_type ? current_device(spec.device.type) : shared;
}

// Every rule is checked on the plans, before any memory is asked for.
BRIDGE_NOINLINE void add_outputs(Checker& call, StreamRequest& request) {
  const Rules& rules = call.rules;
  // Those with a shape of their own come first, since the others may be like them.
  for (const bool is_like : {false, true}) {
    for (const int i : rules.outputs) {
      if (call.arrays[i]->source || (rules.specs[i].shape_like >= 0) != is_like) continue;
      call.arrays[i]->layout.device = device_of_output(call, rules.specs[i]);
      plan_output(call, i);
      call.check_argument(i);
    }
  }
  if (rules.outputs_are_related) call.check_relations();
  for (const int i : rules.outputs) {
    Array& array = *call.arrays[i];
    if (array.source) continue;
    const Spec& spec = rules.specs[i];
    const int status = status_of([&] {
      array.source = allocate_tensor(array.layout, *array.dtype, spec.align);
      describe_tensor(array.source.get(), {false, true, false}, array);
    });
    if (status) fail_for_argument(spec);
    // Its block may still be in use on the stream that allocated it, which is the producer.
    if (!is_host(array.layout.device)) request.choose_for_tensor(array);
    array.streams.for_allocator = nullptr;
    array.is_new = true;
  }
}

void mark_writes(const Dimensions& call) {
  const auto written = [&](int i) {
    return call.arrays[i]->is_new ? nullptr : call.arrays[i]->origin.tensor();
  };
  Py_ssize_t count = 0;
  PyObject* only = nullptr;
  for (const int i : call.rules.written) {
    if (PyObject* tensor = written(i)) only = tensor, ++count;
  }
  if (count < 2) return count ? mark_modified(only) : void();
  auto next = call.rules.written.begin();
  const Ref tensors = tuple_of(count, [&](Py_ssize_t) {
    while (!written(*next)) ++next;
    return Ref::share(written(*next++));
  });
  mark_modified(tensors.get());
}

}  // namespace

Place bind_arguments(const Dimensions& call, PyObject* const* objects, PyObject* stream) {
  const Rules& rules = call.rules;
  const int count = rules.count();
  Checker checker(rules, call.arrays, call.values);
  StreamRequest request(stream, Rejoin::kYes);
  for (int i = 0; i < count; ++i) {
    const Spec& spec = rules.specs[i];
    PyObject* object = objects[i];
    if ((!object || object == Py_None) && (spec.optional || spec.allocate)) continue;
    if (!object) fail(PyExc_TypeError, "bind() is missing the argument '%s'", spec.name.c_str());
    take_argument(spec, object, request, *call.arrays[i]);
    checker.check_argument(i);
  }
  checker.check_relations();
  for (const int i : rules.exclusive) {
    if (call.arrays[i]->source) checker.check_exclusive(i);
  }
  request.check_kind();
  if (!rules.outputs.empty()) add_outputs(checker, request);

  // Side effects come last, so that a broken constraint leaves none.
  Place place{device_of_call(checker), kNoStream};
  if (checker.device_leader() >= 0)
    place.stream = call.arrays[checker.device_leader()]->streams.ready;
  for (int i = 0; i < count; ++i) {
    request.wait(*call.arrays[i]);
    if (place.stream == kNoStream) place.stream = call.arrays[i]->streams.ready;
  }
  if (!rules.written.empty()) mark_writes(call);
  return place;
}

void hand_back(const Dimensions& call) {
  StreamRequest request;
  for (int i = 0; i < call.rules.count(); ++i) request.hand_back(*call.arrays[i]);
}

Ref outputs_of(const Dimensions& call) {
  return tuple_of(call.rules.outputs.size(), [&](Py_ssize_t i) {
    const Ref& source = call.arrays[call.rules.outputs[i]]->source;
    if (!source) reject("these arguments were released; bind them again");
    return source;
  });
}

Ref result_of(Ref outputs) {
  const Py_ssize_t count = Py_SIZE(outputs.get());
  return count > 1 ? outputs : count ? Ref::share(PyTuple_GetItem(outputs.get(), 0)) : none();
}

}  // namespace bridge
