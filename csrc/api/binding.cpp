#include "api/binding.hpp"

#include "base/arguments.hpp"
#include "base/upcalls.hpp"
#include "contract/checker.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"
#include "torch/identity.hpp"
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

BRIDGE_FLAT void describe_argument(const Spec& spec, PyObject* object, StreamRequest& request,
                                   Array& array) {
  const int status = status_of([&] {
    describe(object, Access(), request, array);
    if (!spec.writes || array.tensor() == object) return;
    check_markable(array);
    settle_readonly(array);
  });
  if (status) fail_for_argument(spec);
}

// A caller may repeat what the arrays say, but not overrule it. Any value fits a stride that is
// never taken.
BRIDGE_COLD void check_passed_dimension(const Dimensions& call, const Parameter& parameter,
                                        PyObject* object) {
  const int name = parameter.index;
  if (!call.is_known(name) || call.values[name].provisional) return;
  int64_t passed[kMaxRank], bound[kMaxRank];
  const int count = parse_axes(object, parameter.name.c_str(), passed);
  const auto is_idle_item = [&](int k) {
    return call.rules.dimensions[name].is_tuple && !call.item_of_tuple(name, k);
  };
  bool same = count == call.read(name, bound);
  for (int k = 0; same && k < count; ++k) same = passed[k] == bound[k] || is_idle_item(k);
  if (same) return;
  fail(PyExc_ValueError, "%s, but the call passes %s=%.200R; leave it out",
       call.explain(name).c_str(), parameter.name.c_str(), object);
}

BRIDGE_NOINLINE void allocate_outputs(const Dimensions& call, StreamRequest& request) {
  for (const int i : call.rules.outputs) {
    Array& array = array_at(call, i);
    if (!array.is_new) continue;
    const Spec& spec = call.rules.specs[i];
    if (status_of([&] { allocate_tensor(array, spec.align, true); })) fail_for_argument(spec);
    // Its block may still be in use on the stream that allocated it, which is the producer.
    if (!is_host(array.layout.device)) request.choose_for_tensor(array);
    array.streams.for_allocator = nullptr;
  }
}

void mark_writes(const Dimensions& call) {
  const auto written = [&](int i) {
    return call.arrays[i]->is_new ? nullptr : array_at(call, i).tensor();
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

Ref output_at(const Dimensions& call, size_t i) {
  const Ref& source = array_at(call, call.rules.outputs[i]).source;
  if (!source) reject("these arguments were released; bind them again");
  return source;
}

// The side effects, which come last so that a broken rule leaves none.
Place commit(const Checker& call, StreamRequest& request) {
  Place place{call.device(), kNoStream};
  if (call.device_leader() >= 0) place.stream = array_at(call, call.device_leader()).streams.ready;
  for (int i = 0, count = call.rules.count(); i < count; ++i) {
    request.wait(array_at(call, i));
    if (place.stream == kNoStream) place.stream = array_at(call, i).streams.ready;
  }
  if (!call.rules.written.empty()) mark_writes(call);
  return place;
}

}  // namespace

Place bind_arguments(const Dimensions& call, PyObject* const* objects, PyObject* stream) {
  const Rules& rules = call.rules;
  Checker checker(rules, call.arrays, call.values);
  StreamRequest request(stream, Rejoin::kYes);
  for (int i = 0, count = rules.count(); i < count; ++i) {
    const Spec& spec = rules.specs[i];
    PyObject* object = objects[spec.position];
    if ((!object || object == Py_None) && (spec.optional || spec.allocate)) continue;
    if (!object) fail(PyExc_TypeError, "bind() is missing the argument '%s'", spec.name.c_str());
    describe_argument(spec, object, request, array_at(call, i));
    checker.check_argument(i);
  }
  check_and_plan(checker, current_device);
  request.check_kind();
  for (const int at : rules.filled) {
    if (objects[at] != Py_None) check_passed_dimension(call, rules.parameters[at], objects[at]);
  }
  if (!rules.outputs.empty()) allocate_outputs(call, request);
  return commit(checker, request);
}

void settle_readonly(Array& array) {
  if (!array.readonly && array.origin && !array.is_tensor) {
    array.readonly = truth(upcalls.says_read_only(array.origin));
  }
}

Ref dimension_object(const Dimensions& call, int name) {
  if (!call.rules.dimensions[name].is_tuple) return integer(call.values[name].number);
  int64_t items[kMaxRank];
  return int_tuple(items, call.read(name, items));
}

void hand_back(const Dimensions& call) {
  StreamRequest request;
  for (int i = 0; i < call.rules.count(); ++i) request.hand_back(array_at(call, i));
}

Ref outputs_of(const Dimensions& call) {
  return tuple_of(call.rules.outputs.size(), [&](Py_ssize_t i) { return output_at(call, i); });
}

Ref result_of(const Dimensions& call) {
  const size_t count = call.rules.outputs.size();
  return count > 1 ? outputs_of(call) : count ? output_at(call, 0) : none();
}

}  // namespace bridge
