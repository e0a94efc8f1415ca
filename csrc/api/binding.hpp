// One call's Python objects against a signature: for bind(), the decorator and C alike.
#pragma once

#include "api/signature.hpp"
#include "contract/checker.hpp"
#include "cuda/streams.hpp"

namespace bridge {

struct Place {
  dl::Device device = kHost;
  Stream stream = kNoStream;
};

// Here every description is part of an Array.
inline Array& array_at(const Dimensions& call, int i) {
  return static_cast<Array&>(*call.arrays[i]);
}

// Calls visit(array, label) for an argument, or for each item of a list.
template <class Visit>
void for_each_array(const Dimensions& call, int i, Visit visit) {
  call.for_each(i, [&](Description& one, Label label) { visit(static_cast<Array&>(one), label); });
}
template <class Visit>
void for_each_array(const Dimensions& call, Visit visit) {
  for (int i = 0, count = call.rules.count(); i < count; ++i) {
    visit(array_at(call, i));
    if (!call.lists) continue;
    for (Description* item : call.lists->of_spec[i].items) visit(static_cast<Array&>(*item));
  }
}

// make(array, label) of an argument, or a Python list of that for each item; None if that is
// absent.
template <class Make>
Ref map_arrays(const Dimensions& call, int i, Make make) {
  if (!call.rules.specs[i].scope) return make(array_at(call, i), call.label(i));
  if (!call.has_array(i)) return none();
  Ref all = own(PyList_New(0));
  for_each_array(call, i, [&](Array& array, Label label) {
    check(PyList_Append(all.get(), make(array, label).get()));
  });
  return all;
}

// The arrays of a call's lists. Destroying them needs the GIL.
struct OwnedLists : Lists {
  explicit OwnedLists(const Rules& rules) { of_spec.resize(rules.count()); }
  ~OwnedLists();
  void make_items(int i, int64_t count);

 private:
  static constexpr size_t kBlock = 128, kMostSpares = 256;
  using Block = std::vector<Array>;  // It never grows past kBlock, so its arrays stay in place.

  // Empty ones, kept so that an optimiser's next step faults no pages in. Only the GIL makes that
  // safe.
  static inline auto& spares_ = *new std::vector<Block>;
  std::vector<Block> blocks_;
};

// Puts the argument's name before the message of a pending refusal, and throws.
[[noreturn]] BRIDGE_COLD void fail_for_argument(Label label);

class Binding {
 public:
  // Describes, checks, plans and allocates, none of which anyone can see. `objects` has one for
  // each parameter, which is null where it was not passed. The arrays and values must be new, the
  // lists must be OwnedLists, and `tuples` has room for kMaxRank numbers for each tuple parameter.
  // With `lends`, new outputs may be lent tensors, and anchors are to be settled after the call.
  Binding(const Dimensions& call, int64_t* tuples, PyObject* const* objects, PyObject* stream,
          bool lends = false);

  dl::Device device() const { return checker_.device(); }

  // Orders the streams, marks the writes, and makes the copies and fills.
  Place commit();

 private:
  // In binding.cpp.
  void describe_argument(const Spec& spec, Label label, PyObject* object, Array& array);
  void describe_lists(PyObject* const* objects);
  void mark_writes() const;

  // In new_memory.cpp.
  void allocate(Array& array, const Spec& spec, Label label);
  void allocate_outputs();
  void allocate_copies();
  void copy_fill_and_mark();

  const Dimensions& call_;
  Checker checker_;
  StreamRequest request_;
  bool lends_;
  std::vector<Ref> originals_;  // A view for each of the checker's replacements.
};

// Asks a producer whether the array is read-only, where its capsule could not say.
void settle_readonly(Array& array);

// Makes each producer's stream wait for the one that the call worked on.
void hand_back(const Dimensions& call);

// None, one alone, or a tuple.
Ref result_of(const Dimensions& call);
Ref outputs_of(const Dimensions& call);

// Takes the kernel's word for how many rows it wrote, of the outputs that `name` counts.
void report_count(const Dimensions& call, int name, int64_t count);
// A result_of(), cut to those rows.
Ref with_counted_rows(const Dimensions& call, Ref result);

// A BoundArguments. Its arrays and values lie in the same allocation as the object.
struct Bound {
  PyVarObject ob_base;
  Ref signature;    // Owns the rules.
  Dimensions call;  // Owns its lists.
  Place place;
  bool live;  // From a successful bind until release().
};

Ref new_bound(PyObject* signature, PyObject* const* objects, PyObject* stream);

// Needs the object Locked. Raises TypeError for any other object, and BufferError after release().
const Bound& live_bound(PyObject* object);

void release_bound(PyObject* object);

PyTypeObject* make_bound_class();

}  // namespace bridge
