// A Python function's launch: bind, call, and hand the streams back. For decorators and operators.
#pragma once

#include "api/binding.hpp"
#include "api/scalars.hpp"
#include "base/scratch.hpp"
#include "core/view_object.hpp"
#include "cuda/launch.hpp"

namespace bridge {

void hand_back_views(const Dimensions& call, const Ref* views);

// What the function gets for a list, or for any argument where it takes tensors.
Ref object_for_function(const Dimensions& call, int i, bool as_tensors);

// `counts` is what the function returned: one number, or a tuple with one for each count.
void report_counts(const Dimensions& call, Place place, PyObject* counts);

// `objects` has one for each parameter. Puts what the function gets in their places, and calls
// invoke(outputs). `lends` is as for a Binding.
template <class Invoke>
Ref launch(const Declaration& rules, PyObject** objects, bool lends, Invoke invoke) {
  // The arguments are described straight into the views that the function gets.
  const int count = rules.count();
  const bool needs_more = rules.gives_tensors || rules.has_lists();
  Scratch<Ref> owned(count + rules.received.size() + rules.scalars.size() +
                     (needs_more ? count : 0));
  Scratch<Description*> arrays(count);
  Scratch<Value> values(rules.dimensions.size());
  Scratch<int64_t, kMaxRank> tuples(rules.tuples * kMaxRank);
  for (int i = 0; i < count; ++i) arrays[i] = &array_of((owned[i] = new_view()).get());
  const std::unique_ptr<OwnedLists> lists(rules.has_lists() ? new OwnedLists(rules) : nullptr);
  const Dimensions call{rules, arrays.data(), values.data(), lists.get()};
  Binding binding(call, tuples.data(), objects, rules.stream < 0 ? Py_None : objects[rules.stream],
                  lends);

  Ref* next = owned.data() + count;
  for (int i = 0; i < count; ++i) {
    PyObject*& object = objects[rules.specs[i].position];
    object = arrays[i]->dtype ? owned[i].get() : Py_None;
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
  for (int i = 0; lends && i < count; ++i) {
    if (kHasGil && Py_REFCNT(owned[i].get()) == 1) continue;
    const Locked lock(owned[i].get());  // The function has kept this view.
    array_at(call, i).anchor.settle();
  }
  if (place.stream != kNoStream && status_of([&] { hand_back_views(call, owned.data()); })) {
    Ref later = take_exception();
    if (failure) PyException_SetContext(later.get(), failure.release());
    failure = std::move(later);
  }
  if (!failure) return result;
  raise(std::move(failure));
  throw PythonError{};
}

}  // namespace bridge
