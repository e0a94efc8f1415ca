#include "api/launch.hpp"

#include "api/module.hpp"

namespace bridge {

// The function may have given its views to other threads.
void hand_back_views(const CallState& call, const Ref* views) {
  if (kHasGil) return hand_back(call);
  std::vector<Array> copies(call.rules.count());
  std::vector<Description*> pointers;
  for (int i = 0; i < call.rules.count(); ++i) {
    const Locked lock(views[i].get());
    pointers.push_back(&(copies[i] = array_at(call, i)));
  }
  hand_back({call.rules, pointers.data(), call.values, call.lists});
}

BRIDGE_NOINLINE Ref object_for_function(const CallState& call, int i, bool as_tensors) {
  return map_arrays(call, i, [&](const Array& array, Label label) {
    if (!array.dtype) return none();
    if (!as_tensors) return view_of(array);
    if (is_tensor(array.source.get())) return array.source;
    Ref tensor;
    blaming_argument(label, [&] { tensor = tensor_on(array, "pass a tensor"); });
    return tensor;
  });
}

BRIDGE_NOINLINE void report_counts(const CallState& call, Place place, PyObject* counts) {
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

}  // namespace bridge
