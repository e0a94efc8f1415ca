#include "api/scalars.hpp"

#include "base/arguments.hpp"
#include "torch/dtypes.hpp"

namespace bridge {
namespace {

double parse_real(PyObject* object, const char* name) {
  const double real = PyFloat_AsDouble(object);
  if (real != -1 || !PyErr_Occurred()) return real;
  clear_ordinary_error();
  fail(PyExc_ValueError, "%s must be a real number, got %.200R", name, object);
}

const DType& parse_torch_dtype(PyObject* object, const char* name) {
  const DType* dtype = object == Py_None ? nullptr : dtype_of_torch(object);
  if (dtype) return *dtype;
  const int status = status_of([&] {
    dtype = &parse_dtype(object);
    blaming_arguments([&] { require_torch_dtype(*dtype); });
  });
  if (!status) return *dtype;
  if (PyErr_Occurred() == PyExc_ValueError) fail_from_pending(PyExc_ValueError, name);
  throw PythonError{};
}

Ref scalar_object(Dimension::Type type, const Value& value) {
  if (type == Dimension::kInt) return integer(value.number);
  if (type == Dimension::kBool) return boolean(value.number);
  if (type == Dimension::kFloat) return own(PyFloat_FromDouble(value.real));
  if (type == Dimension::kDType) return Ref::share(torch_dtype(*value.dtype));
  return int_tuple(value.items, static_cast<int>(value.number));
}

BRIDGE_NOINLINE Ref object_of_each_item(const CallState& call, int name) {
  const Dimension& dimension = call.rules.dimensions[name];
  const std::vector<int64_t>& all = call.lists->of_name[name];
  const Ref items = own(PyList_New(0));
  for (const int64_t* next = all.data(); next != all.data() + all.size();) {
    const int count = static_cast<int>(*next++);
    const Ref item = count < 0              ? none()
                     : dimension.is_tuple() ? int_tuple(next, count)
                                            : integer(*next);
    check(PyList_Append(items.get(), item.get()));
    next += std::max(count, 0);
  }
  return own(PyList_AsTuple(items.get()));
}

// A tuple's numbers go into `room`.
BRIDGE_NOINLINE void parse_scalar(const Dimension& dimension, PyObject* object, int64_t* room,
                                  Value& out) {
  const char* name = dimension.text.c_str();
  if (dimension.type == Dimension::kInt) {
    out.number = parse_int64(object, name);
  } else if (dimension.type == Dimension::kBool) {
    out.number = parse_other_flag(object, name);
  } else if (dimension.type == Dimension::kTuple) {
    out.number = parse_axes(object, name, room);
    out.items = room;
  } else if (dimension.type == Dimension::kFloat) {
    out.real = parse_real(object, name);
  } else {
    out.dtype = &parse_torch_dtype(object, name);
  }
}

}  // namespace

void read_scalars(const CallState& call, int64_t* tuples, PyObject* const* objects) {
  for (const int at : call.rules.scalars) {
    const int name = call.rules.parameters[at].index;
    const Dimension& dimension = call.rules.dimensions[name];
    Value& value = call.values[name];
    PyObject* object = objects[at];
    if (dimension.optional && (!object || object == Py_None)) continue;
    if (!object)
      fail(PyExc_TypeError, "bind() is missing the argument '%s'", dimension.text.c_str());
    int unusual = 1;
    if (dimension.type == Dimension::kInt && PyLong_CheckExact(object)) {
      value.number = PyLong_AsLongLongAndOverflow(object, &unusual);
    } else if (dimension.type == Dimension::kBool && PyBool_Check(object)) {
      value.number = object == Py_True;
      unusual = 0;
    }
    if (unusual) {
      parse_scalar(dimension, object, tuples, value);
      if (dimension.is_tuple()) tuples += kMaxRank;
    }
    value.source = Value::kCaller;
  }
}

int64_t read_numbers(const CallState& call, int name, int64_t* out, int64_t capacity) {
  const Dimension& dimension = call.rules.dimensions[name];
  int64_t found = 0;
  const auto append = [&](const int64_t* numbers, int64_t length) {
    for (int64_t k = 0; k < length; ++k, ++found) {
      if (found < capacity) out[found] = numbers[k];
    }
  };
  int64_t values[kMaxRank];
  if (dimension.type != Dimension::kDType) {
    append(values, call.read(name, values));
  } else if (call.is_known(name)) {
    append(&(values[0] = call.values[name].dtype->dlpack.packed()), 1);
  }
  if (!dimension.scope) return found;
  const std::vector<int64_t>& all = call.lists->of_name[name];
  const int64_t absent = 0;
  for (size_t at = 0; at < all.size(); at += 1 + std::max<int64_t>(all[at], 0)) {
    all[at] < 0 ? append(&absent, !dimension.is_tuple()) : append(all.data() + at + 1, all[at]);
  }
  return found;
}

Ref dimension_object(const CallState& call, int name) {
  const Dimension& dimension = call.rules.dimensions[name];
  if (!call.is_known(name)) return dimension.scope ? object_of_each_item(call, name) : Ref();
  if (!dimension.is_tuple()) return scalar_object(dimension.type, call.values[name]);
  int64_t items[kMaxRank];
  return int_tuple(items, call.read(name, items));
}

}  // namespace bridge
