// A Python function's launch: bind, call, and hand the streams back. For decorators and operators.
#pragma once

#include "api/binding.hpp"
#include "api/scalars.hpp"
#include "core/view_object.hpp"
#include "cuda/launch.hpp"

namespace bridge {

void hand_back_views(const CallState& call, const Ref* views);

// What the function gets for a list, or for any argument where it takes tensors.
Ref object_for_function(const CallState& call, int i, bool as_tensors);

// `counts` is what the function returned: one number, or a tuple with one for each count.
void report_counts(const CallState& call, Place place, PyObject* counts);

// `objects` has one for each parameter. Puts what the function gets in their places, and calls
// invoke(outputs). Before that, checked() runs while nothing has been done that could be seen.
template <class Checked, class Invoke>
Ref launch(const Declaration& rules, PyObject** objects, Route route, Checked checked,
           Invoke invoke) {
  // The arguments are described straight into the views that the function gets.
  const int count = rules.count();
  const bool needs_more = rules.gives_tensors || rules.has_lists();
  Scratch<Ref> owned(count + rules.received.size() + rules.scalars.size() +
                     (needs_more ? count : 0));
  CallStorage state(rules,
                    [&](int i) -> Array& { return array_of((owned[i] = new_view()).get()); });
  const CallState& call = state.call;
  Binding binding(call, state.tuples(), ObjectArguments{objects, route},
                  rules.stream < 0 ? Py_None : objects[rules.stream]);

  Ref* next = owned.data() + count;
  for (int i = 0; i < count; ++i) {
    PyObject*& object = objects[rules.specs[i].position];
    object = call.arrays[i]->dtype ? owned[i].get() : Py_None;
    if (needs_more && (rules.gives_tensors || rules.specs[i].scope)) {
      object = (*next++ = object_for_function(call, i, rules.gives_tensors)).get();
    }
  }
  for (const int at : rules.scalars) {
    const int name = rules.parameters[at].index;
    if (objects[at] == Py_None || is_clean(rules.dimensions[name], objects[at])) continue;
    objects[at] = (*next++ = dimension_object(call, name)).get();
  }
  for (const int at : rules.received) {
    if ((*next = dimension_object(call, rules.parameters[at].index))) objects[at] = next++->get();
  }
  // Taken first, since the function may release its views.
  Ref outputs = result_of(call);
  checked();
  const Place place = binding.commit();

  Ref result;
  const int status = status_of([&] {
    const LaunchGuard guard(place.device);
    result = own(invoke(outputs));
    if (!rules.counts.empty()) {
      report_counts(call, place, result.get());
      result = with_counted_rows(call, std::move(outputs));
    } else if (result.is_none()) {
      result = std::move(outputs);
    }
  });
  // As at the end of a `with` block, the streams are handed back even after a failure.
  Ref failure = status ? take_exception() : Ref();
  if (place.stream != kNoStream && status_of([&] { hand_back_views(call, owned.data()); })) {
    Ref later = take_exception();
    if (failure) PyException_SetContext(later.get(), failure.release());
    failure = std::move(later);
  }
  for (int i = 0; route != Route::kNone && i < count; ++i) drop_call_view(std::move(owned[i]));
  if (!failure) return result;
  raise(std::move(failure));
  throw PythonError{};
}

}  // namespace bridge
