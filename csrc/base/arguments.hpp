// Arguments as people type them. Each rule is here once, and the Python half uses it too.
#pragma once

#include <array>

#include "base/calls.hpp"
#include "contract/layout.hpp"

namespace bridge {

inline bool same_name(PyObject* a, PyObject* b) { return a == b || PyUnicode_Compare(a, b) == 0; }

// Parses a METH_FASTCALL | METH_KEYWORDS call, which the limited API cannot.
template <size_t N>
struct Parameters {
  const char* function;
  // Null for a parameter that has no keyword.
  std::array<const Name*, N> names;
  // The first so many may be passed by position, and the first `required` must be passed.
  Py_ssize_t positional, required;

  // Borrowed from the call; None for what was left out.
  BRIDGE_INLINE std::array<PyObject*, N> parse(PyObject* const* args, Py_ssize_t nargs,
                                               PyObject* kwnames) const {
    if (nargs > positional) fail_count(nargs);
    std::array<PyObject*, N> values{};
    for (Py_ssize_t i = 0; i < nargs; ++i) values[i] = args[i];
    for (Py_ssize_t i = 0, count = kwnames ? Py_SIZE(kwnames) : 0; i < count; ++i) {
      PyObject* name = PyTuple_GetItem(kwnames, i);
      PyObject*& value = values[position_of(name)];
      if (value) fail(PyExc_TypeError, "%s() got multiple values for %R", function, name);
      value = args[nargs + i];
    }
    for (size_t i = 0; i < N; ++i) {
      if (values[i]) continue;
      if (static_cast<Py_ssize_t>(i) < required) {
        if (!names[i]) fail_count(nargs);
        fail(PyExc_TypeError, "%s() is missing the argument '%s'", function, names[i]->text());
      }
      values[i] = Py_None;
    }
    return values;
  }

 private:
  [[noreturn]] BRIDGE_COLD void fail_count(Py_ssize_t nargs) const {
    fail(PyExc_TypeError, "%s() takes %zd positional argument(s), got %zd; pass options by name",
         function, positional, nargs);
  }

  size_t position_of(PyObject* name) const {
    for (size_t i = 0; i < N; ++i) {
      if (names[i] && names[i]->get() == name) return i;
    }
    for (size_t i = 0; i < N; ++i) {
      if (names[i] && same_name(*names[i], name)) return i;
    }
    fail(PyExc_TypeError, "%s() got an unexpected keyword argument %R", function, name);
  }
};

// Each of these raises a ValueError that starts with `name`.

// A bool, NumPy's too, 0 or 1; None is false.
BRIDGE_NOINLINE bool parse_other_flag(PyObject* value, const char* name);
inline bool parse_flag(PyObject* value, const char* name) {
  if (value == Py_None || value == Py_False) return false;
  return value == Py_True || parse_other_flag(value, name);
}

// Anything with __index__ but a bool.
int64_t parse_int64(PyObject* value, const char* name);

// Such an integer, a ctypes void pointer, or a handle from cuda.bindings. As an int, which may be
// out of range; null, with no exception set, for anything else.
BRIDGE_NOINLINE Ref as_pointer_number(PyObject* value);
uintptr_t parse_pointer(PyObject* value, const char* name);

// A tuple with one item for each axis, of at most `most`. A lone value stands for one axis.
Ref parse_items(PyObject* values, const char* name, int most);

// Reads sizes or strides into `out`, which has room for kMaxRank. Returns their count.
int parse_axes(PyObject* values, const char* name, int64_t* out);

// Strides of None mean C order. Both reject strides that do not match the shape.
void parse_strides(int ndim, const int64_t* shape, PyObject* strides, Axes& out);
inline void parse_layout(PyObject* shape, PyObject* strides, Axes& out) {
  int64_t sizes[kMaxRank];
  parse_strides(parse_axes(shape, "shape", sizes), sizes, strides, out);
}

enum class Copy { kUnsaid, kNever, kAlways };

inline Copy parse_copy(PyObject* copy) {
  if (copy == Py_None) return Copy::kUnsaid;
  return parse_flag(copy, "copy") ? Copy::kAlways : Copy::kNever;
}

// Keywords that several functions take.
inline const Name kCopy("copy"), kDevice("device"), kDtype("dtype"), kShape("shape"),
    kStream("stream"), kStrides("strides");

}  // namespace bridge
