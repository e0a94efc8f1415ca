#include "base/arguments.hpp"

#include "base/upcalls.hpp"

namespace bridge {
namespace {

const Name kGetPtr("getPtr"), kValue("value");

bool is_bool(PyObject* value) {
  return PyBool_Check(value) || is_instance(value, upcalls.NUMPY_BOOL.get());
}

// Null where the call failed with a TypeError, which says that the value is of another kind.
Ref unless_wrong_type(PyObject* result) {
  if (result || !PyErr_ExceptionMatches(PyExc_TypeError)) return own(result);
  PyErr_Clear();
  return Ref();
}

Ref as_index(PyObject* value) {
  if (PyLong_CheckExact(value)) return Ref::share(value);
  return is_bool(value) ? Ref() : unless_wrong_type(PyNumber_Index(value));
}

[[noreturn]] void fail_not_integer(PyObject* value, const char* name) {
  fail(PyExc_ValueError, "%s must be an integer, got %.200R", name, value);
}

}  // namespace

bool parse_other_flag(PyObject* value, const char* name) {
  if (is_bool(value)) return truth(Ref::share(value));
  if (const Ref number = as_index(value)) {
    int overflow;
    const long bit = PyLong_AsLongAndOverflow(number.get(), &overflow);
    if (bit == 0 || bit == 1) return bit;
  }
  fail(PyExc_ValueError, "%s must be True or False, got %.200R", name, value);
}

int64_t parse_int64(PyObject* value, const char* name) {
  const Ref number = as_index(value);
  if (!number) fail_not_integer(value, name);
  int overflow;
  const int64_t result = PyLong_AsLongLongAndOverflow(number.get(), &overflow);
  if (overflow) fail(PyExc_ValueError, "%s overflows: it must fit in int64", name);
  return result;
}

Ref as_pointer_number(PyObject* value) {
  if (PyLong_Check(value) || PyIndex_Check(value)) return as_index(value);
  if (is_instance(value, upcalls.c_void_p.get())) {
    Ref number = attribute(value, kValue);
    return number.is_none() ? integer(0) : number;
  }
  return optional_attribute(value, kGetPtr) ? unless_wrong_type(PyNumber_Long(value)) : Ref();
}

uintptr_t parse_pointer(PyObject* value, const char* name) {
  const Ref number = as_pointer_number(value);
  if (!number) fail_not_integer(value, name);
  const size_t pointer = PyLong_AsSize_t(number.get());
  if (pointer == SIZE_MAX && PyErr_Occurred()) {
    PyErr_Clear();
    fail(PyExc_ValueError, "%s must be an address, from 0 to 2**64 - 1", name);
  }
  return pointer;
}

Ref parse_items(PyObject* values, const char* name, int most) {
  const auto check_count = [&](Py_ssize_t count) {
    if (count <= most) return;
    fail(PyExc_ValueError, "%s has more than %d dimensions, which is the limit", name, most);
  };
  if (PyTuple_Check(values) || PyList_Check(values)) {
    check_count(Py_SIZE(values));
    Ref tuple = PyTuple_Check(values) ? Ref::share(values) : own(PyList_AsTuple(values));
    check_count(Py_SIZE(tuple.get()));
    return tuple;
  }
  if (PyLong_Check(values) || PyUnicode_Check(values)) return pack(values);
  if (PyAnySet_Check(values) || PyDict_Check(values)) {
    fail(PyExc_ValueError, "%s is a %U, which gives its axes no order; pass a tuple or a list",
         name, type_name(values).get());
  }
  // Asked first, because a tensor makes all of its rows as soon as it is iterated.
  const Py_ssize_t length = PyObject_Size(values);
  if (length < 0) clear_ordinary_error();
  check_count(length);
  const Ref iterator = unless_wrong_type(PyObject_GetIter(values));
  if (!iterator) return pack(values);
  const Ref items = own(PyList_New(0));
  while (const Ref item = Ref::steal(PyIter_Next(iterator.get()))) {
    check(PyList_Append(items.get(), item.get()));
    check_count(Py_SIZE(items.get()));
  }
  if (PyErr_Occurred()) throw PythonError{};
  return own(PyList_AsTuple(items.get()));
}

int parse_axes(PyObject* values, const char* name, int64_t* out) {
  const bool is_usual = PyTuple_CheckExact(values) && Py_SIZE(values) <= kMaxRank;
  const Ref items = is_usual ? Ref::share(values) : parse_items(values, name, kMaxRank);
  const int count = static_cast<int>(Py_SIZE(items.get()));
  for (int i = 0; i < count; ++i) {
    PyObject* item = PyTuple_GetItem(items.get(), i);
    int unusual = 1;
    if (PyLong_CheckExact(item)) out[i] = PyLong_AsLongLongAndOverflow(item, &unusual);
    if (unusual) out[i] = parse_int64(item, (std::string("each item of ") + name).c_str());
  }
  return count;
}

void parse_strides(int ndim, const int64_t* shape, PyObject* strides, Axes& out) {
  if (strides == Py_None) return out.assign(ndim, shape, nullptr);
  int64_t steps[kMaxRank];
  const int count = parse_axes(strides, "strides", steps);
  if (count != ndim) reject("the shape has %d dimensions and the strides have %d", ndim, count);
  out.assign(ndim, shape, steps);
}

}  // namespace bridge
