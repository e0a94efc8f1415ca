// One call's arguments against a signature: for bind(), the decorator, operators and C alike.
#pragma once

#include "api/declaration.hpp"
#include "base/scratch.hpp"
#include "contract/checker.hpp"
#include "cuda/streams.hpp"
#include "torch/devices.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {

struct Place {
  dl::Device device = kHost;
  Stream stream = kNoStream;
};

// Here every description is part of an Array.
inline Array& array_at(const CallState& call, int i) {
  return static_cast<Array&>(*call.arrays[i]);
}

// Calls visit(array, label) for an argument, or for each item of a list.
template <class Visit>
void for_each_array(const CallState& call, int i, Visit visit) {
  call.for_each(i, [&](Description& one, Label label) { visit(static_cast<Array&>(one), label); });
}
template <class Visit>
void for_each_array(const CallState& call, Visit visit) {
  for (int i = 0, count = call.rules.count(); i < count; ++i) {
    visit(array_at(call, i));
    if (!call.lists) continue;
    for (Description* item : call.lists->of_spec[i].items) visit(static_cast<Array&>(*item));
  }
}

// make(array, label) of an argument, or a Python list of that for each item; None if that is
// absent.
template <class Make>
Ref map_arrays(const CallState& call, int i, Make make) {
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
  // Blank ones, for spec `i`.
  void make_items(int i, int64_t count);

 private:
  static constexpr size_t kBlock = 128, kMostSpares = 256;
  using Block = std::vector<Array>;  // It never grows past kBlock, so its arrays stay in place.

  // Empty ones, kept so that an optimiser's next step faults no pages in. Only the GIL makes that
  // safe.
  static inline auto& spares_ = *new std::vector<Block>;
  std::vector<Block> blocks_;
};

// What was passed for a list of arrays, as a tuple.
Ref items_of(PyObject* object, const char* name);
// Raises ValueError past the limit.
void check_list_length(const char* name, int64_t length);

// Puts the argument's name before the message of a pending refusal, and throws.
[[noreturn]] BRIDGE_COLD void fail_for_argument(Label label);

// Runs `body`, and puts the argument's name before the message of any refusal.
template <class Body>
void blaming_argument(Label label, Body body) {
  try {
    return body();
  } catch (const NotPlain& refusal) {
    throw NotPlain(label.text() + ": " + refusal.what());
  } catch (const PythonError&) {
  } catch (const std::exception& error) {
    set_python_error(error);
  }
  fail_for_argument(label);
}

// The memory for a call that ends before its function returns.
class CallStorage : Immovable {
  Scratch<Description*> arrays_;
  Scratch<Value> values_;
  Scratch<int64_t, kMaxRank> tuples_;
  std::unique_ptr<OwnedLists> lists_;

 public:
  // array_for(i) gives a new Array for each spec, which must outlive this.
  template <class ArrayFor>
  CallStorage(const Rules& rules, ArrayFor array_for)
      : arrays_(rules.count()),
        values_(rules.dimensions.size()),
        tuples_(rules.tuples * kMaxRank),
        lists_(rules.has_lists() ? new OwnedLists(rules) : nullptr),
        call{rules, arrays_.data(), values_.data(), lists_.get()} {
    for (int i = 0; i < rules.count(); ++i) arrays_[i] = &array_for(i);
  }

  int64_t* tuples() { return tuples_.data(); }

  const CallState call;
};

// A call's arguments as Python objects: one for each parameter, or null where it was not passed.
struct ObjectArguments {
  void read_scalars(const CallState& call, int64_t* tuples) const;
  // False if it was left out.
  bool describe(const CallState& call, int i, StreamRequest& request) const;
  void describe_list(const CallState& call, int i, StreamRequest& request) const;
  void check_dimensions(const CallState& call) const;

  PyObject* const* objects;
  Route route = Route::kNone;
  bool has_no_mode = route == Route::kNone && !function_mode_is_on();  // Asked once for all.
};

class Binding {
 public:
  // Describes, checks, plans and allocates, none of which anyone can see. The arrays and values
  // must be new, the lists must be OwnedLists, and `tuples` has room for kMaxRank numbers for each
  // tuple parameter.
  Binding(const CallState& call, int64_t* tuples, const ObjectArguments& arguments,
          PyObject* stream = Py_None)
      : call_(call),
        checker_(call, current_device),
        request_(stream, Rejoin::kYes),
        is_operator_(arguments.route != Route::kNone) {
    const Rules& rules = call.rules;
    if (!rules.scalars.empty()) arguments.read_scalars(call, tuples);
    for (const int i : rules.single.members) {
      if (arguments.describe(call, i, request_)) checker_.check_argument(i);
    }
    for (const Scope& scope : rules.tied) {
      for (const int i : scope.members) arguments.describe_list(call, i, request_);
      add_output_items(scope);
    }
    checker_.check_and_plan();
    request_.check_kind();
    if (!rules.received.empty()) arguments.check_dimensions(call);
    if (!rules.allocated.empty()) allocate_outputs();
    if (!checker_.replacements.empty()) allocate_copies();
  }

  dl::Device device() const { return checker_.device(); }

  // Orders the streams, marks the writes, and makes the copies and fills.
  Place commit();

 private:
  // In binding.cpp.
  void add_output_items(const Scope& scope);
  void mark_writes() const;

  // In new_memory.cpp.
  void allocate(Array& array, const Spec& spec, Label label);
  void allocate_outputs();
  void allocate_copies();
  void copy_fill_and_mark();

  const CallState& call_;
  Checker checker_;
  StreamRequest request_;
  bool is_operator_;
  std::vector<Ref> originals_;  // A view for each of the checker's replacements.
};

// Asks a producer whether the array is read-only, where its capsule could not say.
void resolve_readonly(Array& array);

// Makes each producer's stream wait for the one that the call worked on.
void hand_back(const CallState& call);

// None, one alone, or a tuple.
Ref result_of(const CallState& call);
Ref outputs_of(const CallState& call);

// Takes the kernel's word for how many rows it wrote, of the outputs that `name` counts.
void report_count(const CallState& call, int name, int64_t count);
// An output, cut to those rows.
Ref first_rows(const CallState& call, int i, Ref output);
// A result_of(), cut to those rows.
Ref with_counted_rows(const CallState& call, Ref result);

// A BoundArguments. Its arrays and values lie in the same allocation as the object.
struct Bound {
  PyVarObject ob_base;
  Ref signature;   // Owns the rules.
  CallState call;  // Owns its lists.
  Place place;
  bool live;  // From a successful bind until release().
};

Ref new_bound(PyObject* signature, PyObject* const* objects, PyObject* stream);

// Needs the object Locked. Raises TypeError for any other object, and BufferError after release().
const Bound& live_bound(PyObject* object);

void release_bound(PyObject* object);

PyTypeObject* make_bound_class();

}  // namespace bridge
