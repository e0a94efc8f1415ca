#include "signature.hpp"

#include <new>

#include "arguments.hpp"
#include "bound.hpp"
#include "describe.hpp"

namespace bridge {
namespace {

// Holds only strings and tuples of strings, so it takes no part in garbage collection.
struct Compiled {
  Ref axis_names;
  Py_ssize_t axis_count = 0;
  std::vector<Spec> specs;
  std::vector<PyObject*> names;  // Borrowed from the specs.
};

struct Signature {
  PyObject ob_base;
  Compiled compiled;
};

Compiled& compiled_of(PyObject* self) { return reinterpret_cast<Signature*>(self)->compiled; }

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  return object_of([&] {
    PyObject *specs, *axis_names;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &specs, &PyTuple_Type, &axis_names)) {
      throw PythonError{};
    }
    Ref self = own(PyType_GenericAlloc(type, 0));
    Compiled& compiled = *new (&compiled_of(self.get())) Compiled;
    compiled.axis_names = Ref::share(axis_names);
    compiled.axis_count = PyTuple_Size(axis_names);
    for (Py_ssize_t i = 0; i < PyTuple_Size(specs); ++i) {
      const Spec& spec = compiled.specs.emplace_back(PyTuple_GetItem(specs, i), axis_names);
      compiled.names.push_back(spec.name());
    }
    return self;
  });
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  compiled_of(self).~Compiled();
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

// A call's arrays in the order of the specs, and its stream. All are borrowed from the call.
class Call {
 public:
  Call(const Compiled& signature, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames)
      : args_(args), nargs_(nargs) {
    const auto count = static_cast<Py_ssize_t>(signature.specs.size());
    if (nargs > count) {
      fail(PyExc_TypeError, "bind() takes at most %zd arrays, got %zd", count, nargs);
    }
    for (Py_ssize_t i = 0, named = kwnames ? PyTuple_Size(kwnames) : 0; i < named; ++i) {
      take_keyword(signature, PyTuple_GetItem(kwnames, i), args[nargs + i], nargs + i);
    }
  }

  // Null where it was not passed.
  PyObject* array(Py_ssize_t i) const {
    return i < nargs_ ? args_[i] : by_name_.empty() ? nullptr : by_name_[i];
  }
  PyObject* stream() const { return stream_; }

 private:
  void take_keyword(const Compiled& signature, PyObject* name, PyObject* value, size_t likely) {
    static PyObject* const stream_name = intern("stream").release();
    const auto& names = signature.names;
    Py_ssize_t position = likely;
    if (likely >= names.size() || names[likely] != name) {
      position = name == stream_name ? -1 : find_name(name, names.data(), names.size());
    }
    if (position < 0) {
      if (find_name(name, &stream_name, 1) < 0) {
        fail(PyExc_TypeError, "bind() got an unexpected keyword argument %R", name);
      }
      stream_ = value;
      return;
    }
    if (position < nargs_) fail(PyExc_TypeError, "bind() got multiple values for %R", name);
    by_name_.resize(names.size());
    by_name_[position] = value;
  }

  PyObject* const* args_;
  Py_ssize_t nargs_;
  std::vector<PyObject*> by_name_;
  PyObject* stream_ = Py_None;
};

// Puts the argument's name before the message of a refusal.
[[noreturn, gnu::cold]] void fail_for_argument(const Spec& spec) {
  for (PyObject* type : {PyExc_TypeError, PyExc_BufferError}) {
    if (PyErr_Occurred() != type) continue;
    const char* name = PyUnicode_AsUTF8AndSize(spec.name(), nullptr);
    if (name) fail_from_pending(type, name);
  }
  throw PythonError{};
}

void check_same_device(const Spec& spec, const Array& array, const Spec& first_spec,
                       const Array& first) {
  const dl::Device device = compute_device(array.layout.device);
  const dl::Device expected = compute_device(first.layout.device);
  if (device == expected) return;
  fail(PyExc_ValueError, "%U: expected device %U (from %U), got %U", spec.name(),
       device_name(expected).get(), first_spec.name(), device_name(device).get());
}

PyObject* bind(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  return object_of([&] {
    const Compiled& signature = compiled_of(self);
    const std::vector<Spec>& specs = signature.specs;
    const Call call(signature, args, nargs, kwnames);
    StreamRequest request(call.stream());
    Ref result = new_bound(specs.size(), signature.axis_count);
    Bound& bound = bound_of(result.get());

    Py_ssize_t first = -1;  // The argument whose device the others must share.
    for (Py_ssize_t i = 0; i < bound.array_count; ++i) {
      const Spec& spec = specs[i];
      PyObject* object = call.array(i);
      if (spec.optional() && (!object || object == Py_None)) continue;
      if (!object) fail(PyExc_TypeError, "bind() is missing the argument %R", spec.name());
      Array& array = bound.begin()[i];
      if (status_of([&] { describe(object, Access(), request, array); })) fail_for_argument(spec);
      spec.check(array, bound.named());
      if (!spec.shares_device()) continue;
      if (first < 0) first = i;
      check_same_device(spec, array, specs[first], bound.begin()[first]);
    }

    // Side effects come last, so that a broken constraint leaves none.
    if (first >= 0) bound.stream = bound.begin()[first].streams.ready;
    for (const Array& array : bound) {
      request.wait(array, Rejoin::kYes);
      if (bound.stream == kNoStream) bound.stream = array.streams.ready;
    }
    for (Py_ssize_t i = 0; i < bound.array_count; ++i) {
      if (specs[i].writes()) bound.begin()[i].mark_modified();
    }
    bound.axis_names = signature.axis_names;
    return result;
  });
}

PyMethodDef methods[] = {
    {"bind", as_method(bind), METH_FASTCALL | METH_KEYWORDS,
     "bind($self, /, *arrays, stream=None, **named_arrays)\n--\n\n"
     "Check every argument against its spec, and return them ready for a launch."},
    {},
};

}  // namespace

Ref make_signature_base() {
  PyType_Slot slots[] = {
      {Py_tp_new, as_slot(create)},
      {Py_tp_dealloc, as_slot(dealloc)},
      {Py_tp_methods, methods},
      {},
  };
  PyType_Spec spec = {"torchbridge._native.SignatureBase", sizeof(Signature), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  return own(PyType_FromSpec(&spec));
}

}  // namespace bridge
