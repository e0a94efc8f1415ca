// What a call returns: its outputs, with as many rows as the kernel says that it wrote.
#include "api/binding.hpp"
#include "torch/methods.hpp"

namespace bridge {
namespace {

Ref output_at(const CallState& call, size_t i) {
  return map_arrays(call, call.rules.returned[i], [](const Array& array, Label) {
    if (!array.dtype) return none();
    if (!array.source) reject("these arguments were released; bind them again");
    return array.source;
  });
}

}  // namespace

Ref first_rows(const CallState& call, int i, Ref output) {
  const int name = call.rules.specs[i].count;
  if (name < 0 || output.is_none()) return output;
  const int64_t rows = call.values[name].number;
  if (rows == call.arrays[i]->layout.axes.shape()[0]) return output;
  if (!is_tensor(output.get())) return upcalls.first_rows(output, integer(rows));
  Ref part = own(PySequence_GetSlice(output.get(), 0, rows));
  // Autograd would treat a view of what the caller has never seen as a view all the same.
  return call.arrays[i]->is_new ? own(pytorch.detach(part.get())) : part;
}

Ref outputs_of(const CallState& call) {
  return tuple_of(call.rules.returned.size(), [&](Py_ssize_t i) { return output_at(call, i); });
}

Ref result_of(const CallState& call) {
  const size_t count = call.rules.returned.size();
  return count > 1 ? outputs_of(call) : count ? output_at(call, 0) : none();
}

void report_count(const CallState& call, int name, int64_t count) {
  if (!call.is_known(name)) return;  // No output with that count was asked for.
  Value& value = call.values[name];
  const int64_t room = value.array->layout.axes.shape()[0];
  if (count < 0 || count > room) {
    fail_for(call.label(value.from), "the kernel reports " + call.rules.dimensions[name].text +
                                         " = " + std::to_string(count) + ", but had room for " +
                                         std::to_string(room) + " rows; fix the kernel");
  }
  value.number = count;
}

Ref with_counted_rows(const CallState& call, Ref result) {
  const std::vector<int>& returned = call.rules.returned;
  if (call.rules.counts.empty()) return result;
  if (returned.size() == 1) return first_rows(call, returned[0], std::move(result));
  return tuple_of(returned.size(), [&](Py_ssize_t k) {
    return first_rows(call, returned[k], Ref::share(PyTuple_GetItem(result.get(), k)));
  });
}

}  // namespace bridge
