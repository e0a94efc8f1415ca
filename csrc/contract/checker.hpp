// Every constraint on a kernel's argument, for Python and C alike. Each throws a Violation.
#pragma once

#include "contract/call_state.hpp"

namespace bridge {

// One array by itself. The message starts with the label, unless its name is null.
[[noreturn]] BRIDGE_COLD void fail_for(Label label, const std::string& message);
[[noreturn]] BRIDGE_COLD void fail_dtype(Label label, const std::string& expected,
                                         const Description& array);
[[noreturn]] BRIDGE_COLD void fail_rank(Label label, const std::string& expected,
                                        const Description& array);
[[noreturn]] BRIDGE_COLD void fail_overlap(Label exclusive, Label other);
// Either field of `expected` may be kAny.
void require_device(Label label, dl::Device expected, const Description& array);
void require_alignment(Label label, uintptr_t align, const Description& array);
void require_writable(Label label, const Description& array);  // Which includes the next.
void require_distinct_elements(Label label, const Description& array);

// The length that some tied lists share, of those that are present; kAny if none is.
int64_t length_of(const CallState& call, const Scope& scope);

using CurrentDevice = dl::Device (*)(int32_t type);

// An input whose description has become that of its copy, which is yet to be made.
struct Replacement {
  Description* array;
  Layout original;
  int spec;
  int64_t item;
};

// The arguments of one call, against a signature's rules. The scalars must have their values.
// torchbridge/_signature/traced_checks.py does the same for symbolic sizes.
class Checker : public CallState {
 public:
  Checker(const CallState& call, CurrentDevice current) : CallState(call), current_(current) {}

  // All that needs no later argument, for each that is present and is not a list. Gives values to
  // the names that this one is first to have.
  void check_argument(int i);

  // All the rest. Then each output that is wanted and was left out, and each copy, is described as
  // new and with no memory, and has passed every rule too.
  void check_and_plan() {
    if (rules.copies_to_separate) find_overlaps(false);
    rules.has_lists() ? solve_layouts_with_lists() : solve_layouts();
  }

  // The device that the arguments share; failing that, the first one that is not the host.
  dl::Device device() const;
  // The argument whose device the others share, or null.
  const Description* device_leader() const { return leader_; }

  std::vector<Replacement> replacements;

 private:
  // In checker.cpp.
  void check_dtype_and_shape(int i);
  void check_layout(int i);
  void check_shared_device(int i);
  template <bool OfStrides>
  void match(int i, const Pattern& pattern);
  void match_rest(int i, const Pattern& pattern, bool of_strides);
  // What holds between arguments. A rule that involves an absent one is skipped.
  void check_relations() const;
  void check_related(int i) const;
  void check_expressions(int i, const Pattern& pattern, bool of_strides) const;
  void check_order(int i) const;
  void check_exclusive(int i) const;
  // The first of these arguments that is present, or kAny.
  int first_present(const std::vector<int>& models) const;
  // The dtype that a spec takes from those that it is like, or null, and which of them has it.
  std::pair<const DType*, int> model_dtype(const Spec& spec) const;
  BRIDGE_COLD std::string dtype_text(const DType& dtype, int model) const;

  // In plans.cpp.
  void solve_layouts();
  bool conditions_hold() const;
  BRIDGE_NOINLINE bool choose_again(size_t kept_replacements);
  void forget_plans(size_t kept_replacements);
  void plan_copies();
  bool has_its_layout(int i) const;
  bool is_wanted(int i) const;
  void plan_outputs();
  void plan_output(int i);
  void plan_shape(int i);
  void plan_strides(int i);
  void pack_like_model(int i, Axes& axes) const;
  bool is_packed_like_model(int i) const;

  // In lists.cpp.
  void solve_layouts_with_lists();
  template <class Check>
  void for_each_item(const Scope& scope, Check check);
  void find_overlaps(bool is_final);

  static constexpr int kMostChoices = 6;  // Of each kind. Any further ones follow the last.

  CurrentDevice current_;
  const Scope* scope_ = &rules.single;
  const Description* leader_ = nullptr;
  Label leader_label_{nullptr};
  dl::Device device_of_lists_ = kHost;
  // A call passes if any combination of these choices does.
  struct Choices {
    int unused = 0, most_unused = 0;  // The unused strides seen so far that have a name.
    unsigned own_strides = 0;  // A bit for each, to give its name its own stride, not the packed.
    unsigned copies = 0;       // A bit for each Spec::choice, to copy though its own rules hold.
  } choices_;
};

}  // namespace bridge
