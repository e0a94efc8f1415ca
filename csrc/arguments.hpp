// Argument parsing for METH_FASTCALL | METH_KEYWORDS functions, which the limited API lacks.
#pragma once

#include <array>

#include "python.hpp"

namespace bridge {

// The position of `name` among `count` interned `names`, or -1.
inline Py_ssize_t find_name(PyObject* name, PyObject* const* names, Py_ssize_t count) {
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (names[i] == name) return i;
  }
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (PyUnicode_Compare(names[i], name) == 0) return i;
  }
  return -1;
}

// A function's fixed positional arguments, then N keyword-only ones that default to None.
template <size_t N>
class Parameters {
 public:
  Parameters(const char* function, Py_ssize_t positional, const std::array<const char*, N>& names)
      : function_(function), positional_(positional) {
    for (size_t i = 0; i < N; ++i) names_[i] = intern(names[i]).release();
  }

  // The keyword arguments' values, borrowed from the call.
  std::array<PyObject*, N> parse(PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) const {
    if (nargs != positional_) {
      fail(PyExc_TypeError, "%s() takes %zd positional argument(s), got %zd; pass options by name",
           function_, positional_, nargs);
    }
    std::array<PyObject*, N> values;
    values.fill(Py_None);
    for (Py_ssize_t i = 0, count = kwnames ? PyTuple_Size(kwnames) : 0; i < count; ++i) {
      PyObject* name = PyTuple_GetItem(kwnames, i);
      const Py_ssize_t position = find_name(name, names_.data(), N);
      if (position < 0) {
        fail(PyExc_TypeError, "%s() got an unexpected keyword argument %R", function_, name);
      }
      values[position] = args[nargs + i];
    }
    return values;
  }

 private:
  const char* function_;
  Py_ssize_t positional_;
  std::array<PyObject*, N> names_;  // Kept for good.
};

enum class Copy { kUnsaid, kNever, kAlways };

inline Copy parse_copy(PyObject* copy) {
  if (copy == Py_None) return Copy::kUnsaid;
  if (!PyNumber_Check(copy)) {
    fail(PyExc_ValueError, "copy must be True, False or None, got %R", copy);
  }
  return truth(copy) ? Copy::kAlways : Copy::kNever;
}

}  // namespace bridge
