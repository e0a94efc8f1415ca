// Every constraint on a kernel's argument, for Python and C alike. Each throws a Violation.
#pragma once

#include "contract/dimensions.hpp"

namespace bridge {

// One array by itself. The message starts with `name`, unless that is null.
[[noreturn]] BRIDGE_COLD void fail_for(const char* name, const std::string& message);
[[noreturn]] BRIDGE_COLD void fail_dtype(const char* name, const std::string& expected,
                                         const Description& array);
[[noreturn]] BRIDGE_COLD void fail_rank(const char* name, const std::string& expected,
                                        const Description& array);
// Either field of `expected` may be kAny.
void require_device(const char* name, dl::Device expected, const Description& array);
void require_alignment(const char* name, uintptr_t align, const Description& array);
void require_writable(const char* name, const Description& array);

// The arguments of one call, against a signature's rules.
class Checker : public Dimensions {
 public:
  Checker(const Rules& rules, Description* const* arrays, Value* values)
      : Dimensions{rules, arrays, values} {}

  // All that needs no later argument. Gives values to the names that this one is first to have.
  void check_argument(int i);

  // What holds between arguments, once each has been checked. A rule that involves an absent one is
  // passed over.
  void check_relations() const {
    for (const int i : rules.related) check_related(i);
    for (const Expression& condition : rules.conditions) check_condition(condition);
  }
  // The same, and then `restrict`, which only memory that exists can break.
  void check_together() const {
    check_relations();
    for (const int i : rules.exclusive) check_exclusive(i);
  }

  // A name that only idle axes give has the packed stride at first. This forgets the plans, and
  // takes the next mix of that and those axes' own strides. False once every mix has been tried.
  BRIDGE_COLD bool start_again();

  // The device that the arguments share; failing that, the first one that is not the host.
  dl::Device device() const;
  // The argument whose device the others share, or kAny.
  int device_leader() const { return leader_; }

 private:
  template <bool OfStrides>
  void match(int i, const Pattern& pattern);
  void match_rest(int i, const Pattern& pattern, bool of_strides);
  void check_related(int i) const;
  void check_expressions(int i, const Pattern& pattern, bool of_strides) const;
  void check_condition(const Expression& condition) const;
  void check_exclusive(int i) const;

  static constexpr int kMostChoices = 6;  // Any further idle axes follow the last of these.

  int leader_ = kAny;
  int idle_ = 0;              // The idle axes seen so far whose strides have a name.
  unsigned own_strides_ = 0;  // A bit for each of those.
};

using CurrentDevice = dl::Device (*)(int32_t type);

// The rest of a call's checks, once each argument has passed check_argument(). Then each output
// that was left out is described, as new and with no memory, and has passed every rule too.
// torchbridge/_signature/fake.py lays out symbolic sizes in the same way.
void check_and_plan(Checker& call, CurrentDevice current);

}  // namespace bridge
