#include "api/binding.hpp"

#include "api/scalars.hpp"
#include "base/arguments.hpp"
#include "protocols/sources.hpp"
#include "torch/checking.hpp"
#include "torch/identity.hpp"
#include "torch/notices.hpp"

namespace bridge {
namespace {

const Name kDlpack("__dlpack__"), kHostInterface("__array_interface__"),
    kCudaInterface("__cuda_array_interface__");

// A caller may repeat what the arrays say, but not overrule it. Any value fits a stride that is
// never taken.
BRIDGE_COLD void check_passed_dimension(const CallState& call, const Parameter& parameter,
                                        PyObject* object) {
  const int name = parameter.index;
  if (call.rules.dimensions[name].scope) {
    fail(PyExc_ValueError,
         "the lists give %s; leave it out, or rename a parameter that means something else",
         parameter.name.c_str());
  }
  const Value::Source source = call.values[name].source;
  if (source <= Value::kUnusedStride) return;
  int64_t passed[kMaxRank], bound[kMaxRank];
  const int count = parse_axes(object, parameter.name.c_str(), passed);
  const auto is_idle_item = [&](int k) {
    return call.rules.dimensions[name].is_tuple() && call.values[name].of_strides &&
           !call.item_of_tuple(name, k);
  };
  bool same = count == call.read(name, bound);
  for (int k = 0; same && k < count; ++k) same = passed[k] == bound[k] || is_idle_item(k);
  if (same) return;
  fail(PyExc_ValueError,
       "%s, but the call passes %s=%.200R; leave it out, or rename a parameter that means "
       "something else",
       call.explain(name).c_str(), parameter.name.c_str(), object);
}

bool is_left_out(const Spec& spec, PyObject* object) {
  if ((!object || object == Py_None) && (spec.optional || spec.allocate)) return true;
  if (!object) fail(PyExc_TypeError, "bind() is missing the argument '%s'", spec.name.c_str());
  return false;
}

BRIDGE_FLAT void describe_object(const ObjectArguments& arguments, const Rules& rules,
                                 const Spec& spec, Label label, PyObject* object,
                                 StreamRequest& request, Array& array) {
  const Route route = arguments.route;
  blaming_argument(label, [&] {
    // Apart, so that the compiler can leave out of a plain bind all that serves operators.
    route == Route::kNone ? describe(object,
                                     {false, true, true, nullptr, Route::kNone,
                                      arguments.has_no_mode, !rules.written.empty()},
                                     request, array)
                          : describe(object, {false, true, true, nullptr, route}, request, array);
    if (!spec.writes || array.tensor() == object) return;
    check_markable(array);
    resolve_readonly(array);
  });
}

}  // namespace

// An array is iterable too, but its rows are not what the caller meant.
Ref items_of(PyObject* object, const char* name) {
  if (PyList_Check(object) || PyTuple_Check(object)) {
    check_list_length(name, Py_SIZE(object));
    return own(PySequence_Tuple(object));
  }
  const bool is_other = PyUnicode_Check(object) || PyAnySet_Check(object) || PyDict_Check(object) ||
                        PyObject_CheckBuffer(object) || optional_attribute(object, kDlpack) ||
                        optional_attribute(object, kHostInterface) ||
                        optional_attribute(object, kCudaInterface);
  const Ref iterator = is_other ? Ref() : Ref::steal(PyObject_GetIter(object));
  if (!iterator) {
    clear_ordinary_error();
    fail(PyExc_TypeError, "%s: expected a list of arrays, got an object of type %U", name,
         type_name(object).get());
  }
  const Ref items = own(PyList_New(0));
  while (const Ref item = Ref::steal(PyIter_Next(iterator.get()))) {
    check(PyList_Append(items.get(), item.get()));
    check_list_length(name, Py_SIZE(items.get()));
  }
  if (PyErr_Occurred()) throw PythonError{};
  return own(PyList_AsTuple(items.get()));
}

OwnedLists::~OwnedLists() {
  for (Block& block : blocks_) {
    block.clear();
    if (kHasGil && spares_.size() < spares_.capacity()) spares_.push_back(std::move(block));
  }
}

void OwnedLists::make_items(int i, int64_t count) {
  if (kHasGil) spares_.reserve(kMostSpares);
  std::vector<Description*>& items = of_spec[i].items;
  for (items.reserve(count); count > 0; --count) {
    if (blocks_.empty() || blocks_.back().size() == kBlock) {
      blocks_.emplace_back();
      if (!spares_.empty()) blocks_.back().swap(spares_.back()), spares_.pop_back();
      blocks_.back().reserve(kBlock);
    }
    items.push_back(&blocks_.back().emplace_back());
  }
}

void check_list_length(const char* name, int64_t length) {
  if (length <= Lists::kLongest) return;
  fail(PyExc_ValueError, "%s has more than %d items, which is the limit; pass it in parts", name,
       static_cast<int>(Lists::kLongest));
}

void fail_for_argument(Label label) {
  for (PyObject* type : {PyExc_TypeError, PyExc_BufferError}) {
    if (PyErr_Occurred() == type) fail_from_pending(type, label.text().c_str());
  }
  throw PythonError{};
}

void ObjectArguments::read_scalars(const CallState& call, int64_t* tuples) const {
  bridge::read_scalars(call, tuples, objects);
}

bool ObjectArguments::describe(const CallState& call, int i, StreamRequest& request) const {
  const Spec& spec = call.rules.specs[i];
  PyObject* object = objects[spec.position];
  if (is_left_out(spec, object)) return false;
  describe_object(*this, call.rules, spec, spec.name.c_str(), object, request, array_at(call, i));
  return true;
}

BRIDGE_NOINLINE void ObjectArguments::describe_list(const CallState& call, int i,
                                                    StreamRequest& request) const {
  const Spec& spec = call.rules.specs[i];
  if (is_left_out(spec, objects[spec.position])) return;
  const Ref items = items_of(objects[spec.position], spec.name.c_str());
  static_cast<OwnedLists*>(call.lists)->make_items(i, Py_SIZE(items.get()));
  call.lists->of_spec[i].present = true;
  for_each_array(call, i, [&](Array& array, Label label) {
    PyObject* object = PyTuple_GetItem(items.get(), label.item);
    if (!is_left_out(spec, object))
      describe_object(*this, call.rules, spec, label, object, request, array);
  });
}

void ObjectArguments::check_dimensions(const CallState& call) const {
  for (const int at : call.rules.received) {
    if (objects[at] != Py_None)
      check_passed_dimension(call, call.rules.parameters[at], objects[at]);
  }
}

BRIDGE_NOINLINE void Binding::add_output_items(const Scope& scope) {
  const int64_t length = length_of(call_, scope);
  for (const int i : scope.outputs) {
    if (!call_.has_array(i) && length > 0)
      static_cast<OwnedLists*>(call_.lists)->make_items(i, length);
  }
}

void Binding::mark_writes() const {
  PyObject* first = nullptr;
  Ref all;  // A list, once there is a second.
  for (const int i : call_.rules.written) {
    for_each_array(call_, i, [&](const Array& array, Label) {
      PyObject* tensor = array.is_new ? nullptr : array.tensor();
      if (!tensor) return;
      if (!first) return void(first = tensor);
      if (!all) check(PyList_Append((all = own(PyList_New(0))).get(), first));
      check(PyList_Append(all.get(), tensor));
    });
  }
  if (first) mark_modified(all ? all.get() : first);
}

Place Binding::commit() {
  Place place{checker_.device(), kNoStream};
  if (const Description* leader = checker_.device_leader()) {
    place.stream = static_cast<const Array*>(leader)->streams.ready;
  }
  for_each_array(call_, [&](Array& array) {
    request_.wait(array);
    if (place.stream == kNoStream) place.stream = array.streams.ready;
    if (!array.layout.data && array.dtype && array.layout.device == kHost) {
      array.layout.data = guarded_address;
    }
  });
  if (!originals_.empty() || !call_.rules.filled.empty()) {
    copy_fill_and_mark();
  } else if (!call_.rules.written.empty()) {
    mark_writes();
  }
  return place;
}

void resolve_readonly(Array& array) {
  if (!array.readonly && array.origin && !array.is_tensor) {
    array.readonly = truth(upcalls.says_read_only(array.origin));
  }
}

void hand_back(const CallState& call) {
  StreamRequest request;
  for_each_array(call, [&](const Array& array) { request.hand_back(array); });
}

}  // namespace bridge
