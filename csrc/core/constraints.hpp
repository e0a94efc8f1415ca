// Every constraint on a kernel's argument, for Python and C alike. Each raises ValueError.
#pragma once

#include "core/dimensions.hpp"

namespace bridge {

// One array by itself. The message starts with `name`, unless that is null.
[[noreturn]] BRIDGE_COLD void fail_for(const char* name, const std::string& message);
[[noreturn]] BRIDGE_COLD void fail_dtype(const char* name, const std::string& expected,
                                         const Array& array);
[[noreturn]] BRIDGE_COLD void fail_rank(const char* name, const std::string& expected,
                                        const Array& array);
// Either field of `expected` may be kAny.
void require_device(const char* name, dl::Device expected, const Array& array);
void require_alignment(const char* name, uintptr_t align, const Array& array);
void require_writable(const char* name, const Array& array);

// The arguments of one call, against a signature's rules.
class Checker : public Dimensions {
 public:
  Checker(const Rules& rules, Array* const* arrays, Value* values)
      : Dimensions{rules, arrays, values} {}

  // All that needs no later argument. Gives values to the names that this one is first to have.
  void check_argument(int i);

  // What holds between arguments, once each has been checked. A rule that involves an absent one is
  // passed over.
  void check_relations() const {
    for (const int i : rules.related) check_related(i);
    for (const Expression& condition : rules.conditions) check_condition(condition);
  }
  void check_exclusive(int i) const;

  // The argument whose device the others share, or kAny.
  int device_leader() const { return leader_; }

 private:
  void match_shape(int i);
  void match_strides(int i);
  void match_rest(int i, const Pattern& pattern, bool of_strides);
  void check_related(int i) const;
  void check_expressions(int i, const Pattern& pattern, bool of_strides) const;
  void check_condition(const Expression& condition) const;

  int leader_ = kAny;
};

}  // namespace bridge
