// Where a call of a decorated function carries each array, and what the function is given.
#pragma once

#include <vector>

#include "base/upcalls.hpp"

namespace bridge {

// The function's parameters, as torchbridge/_decorator.py describes them. The objects are borrowed
// from that description.
struct Slots {
  struct Slot {
    PyObject* name;
    Py_ssize_t position;  // Past any call's end for a keyword-only parameter.
    bool by_keyword;
    PyObject* fallback;  // Null where there is none.
  };
  struct Filled {
    PyObject* name;
    int64_t dimension;
  };

  explicit Slots(const Record& description);

  std::vector<Slot> arrays, positional_only;
  Slot stream;
  std::vector<Filled> filled;
};

// The same for every call with so many positional arguments and these keywords. The function gets
// the positional arguments, any positional-only defaults, the caller's keywords, and then ours.
struct CallShape {
  // Raises TypeError where an array is missing.
  CallShape(const Slots& slots, Py_ssize_t nargs, PyObject* kwnames);

  bool fits(Py_ssize_t other_nargs, PyObject* other_kwnames) const;

  Py_ssize_t given_positional, positional;
  Ref given_keywords, keywords;  // Null for none.
  // One item for each argument of the function; null where the caller or the bind gives it.
  std::vector<PyObject*> defaults;
  // Indices into those.
  std::vector<Py_ssize_t> arrays;
  std::vector<std::pair<Py_ssize_t, int64_t>> dimensions;
  Py_ssize_t stream;  // Negative where the call has none.
};

}  // namespace bridge
