// All that C++ takes from the package's Python half.
#pragma once

#include <string>

#include "base/calls.hpp"

namespace bridge {

// A name in a Python module. It is kept for good, so that it still works as the interpreter exits.
class Upcall {
 public:
  struct Module {
    const char* name;
    bool loads_at_start;  // Or else when one of its names is first used.
  };
  Upcall(const Module& module, const char* name)
      : module_(module), name_(name), next_(std::exchange(first_, this)) {}

  PyObject* get() const {
    PyObject* known = object_;
    return known ? known : load();
  }
  template <class... Arguments>
  Ref operator()(const Arguments&... arguments) const {
    return call(get(), arguments...);
  }

  static void load_first_ones() {
    for (Upcall* one = first_; one; one = one->next_) {
      if (one->module_.loads_at_start) one->get();
    }
  }

 private:
  BRIDGE_COLD PyObject* load() const {
    const Ref module = own(PyImport_ImportModule(module_.name));
    for (Upcall* one = first_; one; one = one->next_) {
      if (&one->module_ == &module_) one->object_ = attribute(module.get(), one->name_).release();
    }
    return object_;
  }
  static inline Upcall* first_ = nullptr;

  const Module& module_;
  const char* name_;
  Upcall* next_;
  std::atomic<PyObject*> object_{nullptr};
};

struct Upcalls {
  static constexpr Upcall::Module kCtypes{"ctypes", true}, kDis{"dis", true}, kNumpy{"numpy", true},
      kNames{"torchbridge._names", true}, kDtypes{"torchbridge._dtypes", true},
      kArrays{"torchbridge._runtime.arrays", true}, kCopies{"torchbridge._runtime.copies", true},
      kDevices{"torchbridge._runtime.devices", true},
      kRefusals{"torchbridge._runtime.refusals", true},
      kDispatch{"torchbridge._runtime.dispatch", false},
      kDriver{"torchbridge._runtime.driver", false},
      kStreams{"torchbridge._runtime.streams", false},
      kTracing{"torchbridge._runtime.tracing", false},
      kFromC{"torchbridge._signature.from_c", false};

#define FROM(module, name) \
  name { module, #name }
  Upcall FROM(kCtypes, c_void_p), FROM(kDis, opname), FROM(kNumpy, bool_), FROM(kNames, find),
      FROM(kNames, find_for), FROM(kNames, require), FROM(kNames, code_of), FROM(kDtypes, DTYPES),
      FROM(kDtypes, DTYPE_BY_SPELLING), FROM(kDtypes, DTYPE_BY_TYPESTR), FROM(kDtypes, numpy_dtype),
      FROM(kDtypes, parse_dtype), FROM(kDtypes, sample_tensor), FROM(kArrays, dtype_of_array),
      FROM(kArrays, dtype_of_typestr), FROM(kArrays, refuse_masked), FROM(kArrays, says_read_only),
      FROM(kCopies, copy_bytes), FROM(kCopies, copy_tensor), FROM(kDevices, parse_device),
      FROM(kDevices, is_rocm), FROM(kDevices, start_device),
      FROM(kDevices, cuda_is_the_accelerator), FROM(kDevices, current_index),
      FROM(kDevices, exchange_device), FROM(kDevices, empty), FROM(kRefusals, explain_refusal),
      FROM(kRefusals, is_hollow), FROM(kRefusals, read_only_class), FROM(kDispatch, kernel_of),
      FROM(kDispatch, without_names), FROM(kDispatch, reads_quietly), FROM(kDispatch, retype),
      FROM(kDispatch, record_stream), FROM(kDriver, driver_function),
      FROM(kStreams, lasting_stream), FROM(kStreams, native_handle),
      FROM(kStreams, wait_through_torch), FROM(kTracing, warning), FROM(kFromC, declare_from_c);
#undef FROM
};
inline Upcalls upcalls;

// A record made by the Python half, read by field name.
class Record {
 public:
  explicit Record(Ref object) : object_(std::move(object)) {}

  const Ref& object() const { return object_; }
  Ref operator[](const char* field) const { return attribute(object_.get(), field); }
  int64_t number(const char* field) const { return as_int64((*this)[field].get()); }
  bool flag(const char* field) const { return truth((*this)[field]); }
  std::string text(const char* field) const { return as_utf8((*this)[field].get()); }

  // Calls `visit` on each item of a tuple: this one, or a field.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Py_ssize_t i = 0, count = check(PyTuple_Size(object_.get())); i < count; ++i) {
      visit(Record(Ref::share(PyTuple_GetItem(object_.get(), i))));
    }
  }
  template <class Visit>
  void for_each(const char* field, Visit visit) const {
    Record((*this)[field]).for_each(visit);
  }

 private:
  Ref object_;
};

}  // namespace bridge
