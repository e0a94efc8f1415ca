// All that C++ takes from the package's Python half.
#pragma once

#include <string>

#include "base/calls.hpp"

namespace bridge {

// A name in a Python module. It is kept for good, so that it still works as the interpreter exits.
class Upcall : Immovable {
 public:
  // Each name belongs to the module that was declared last before it.
  struct Module {
    Module(const char* name, bool is_late = false) : name(name), is_late(is_late) {
      newest_ = this;
    }
    const char* name;
    bool is_late;  // Imported only when one of its names is first used.
  };
  explicit Upcall(const char* name) : name_(name) {}

  PyObject* get() const {
    PyObject* known = object_;
    return known ? known : (load(module_), object_.load());
  }
  template <class... Arguments>
  Ref operator()(const Arguments&... arguments) const {
    return call(get(), arguments...);
  }

  // With no module, loads all but the late ones.
  BRIDGE_COLD static void load(const Module* only = nullptr) {
    for (Upcall* one = first_; one; one = one->next_) {
      if (only ? one->module_ != only : one->module_->is_late) continue;
      one->object_ =
          attribute(own(PyImport_ImportModule(one->module_->name)).get(), one->name_).release();
    }
  }

 private:
  static inline const Module* newest_ = nullptr;
  static inline Upcall* first_ = nullptr;

  const char* name_;
  const Module* module_ = newest_;
  Upcall* next_ = std::exchange(first_, this);
  std::atomic<PyObject*> object_{nullptr};
};

inline struct Upcalls {
  using Module = Upcall::Module;
  static constexpr bool kLate = true;
#define NAME(name) \
  name { #name }
  Module ctypes{"ctypes"};
  Upcall NAME(c_void_p);
  Module dis{"dis"};
  Upcall NAME(opname);
  Module names{"torchbridge._names"};
  Upcall NAME(find), NAME(find_for), NAME(require), NAME(code_of);
  Module dtypes{"torchbridge._dtypes"};
  Upcall NAME(DTYPES), NAME(DTYPE_BY_SPELLING), NAME(DTYPE_BY_TYPESTR), NAME(NUMPY_BOOL),
      NAME(numpy_dtype), NAME(parse_dtype), NAME(sample_tensor);
  Module arrays{"torchbridge._runtime.arrays"};
  Upcall NAME(dtype_of_array), NAME(dtype_of_typestr), NAME(refuse_masked), NAME(says_read_only),
      NAME(refuse_for_triton), NAME(first_rows);
  Module copies{"torchbridge._runtime.copies"};
  Upcall NAME(copy_bytes), NAME(copy_tensor), NAME(copy_into), NAME(fill),
      NAME(require_real_tensors);
  Module devices{"torchbridge._runtime.devices"};
  Upcall NAME(parse_device), NAME(is_rocm), NAME(start_device), NAME(cuda_is_the_accelerator),
      NAME(current_index), NAME(exchange_device), NAME(empty);
  Module refusals{"torchbridge._runtime.refusals"};
  Upcall NAME(explain_refusal), NAME(is_hollow), NAME(read_only_class);
  Module uncompiled{"torchbridge._runtime.uncompiled"};
  Upcall NAME(run_uncompiled);
  Module dispatch{"torchbridge._runtime.dispatch", kLate};
  Upcall NAME(kernel_of), NAME(without_names), NAME(reads_quietly), NAME(retype),
      NAME(record_stream);
  Module driver{"torchbridge._runtime.driver", kLate};
  Upcall NAME(driver_function);
  Module streams{"torchbridge._runtime.streams", kLate};
  Upcall NAME(lasting_stream), NAME(native_handle), NAME(wait_through_torch);
  Module tracing{"torchbridge._runtime.tracing", kLate};
  Upcall NAME(warn_or_refuse);
  Module calls{"torchbridge._operator.calls", kLate};
  Upcall NAME(call_operator), NAME(call_from_outside), NAME(clean_arguments),
      NAME(list_other_kernels), NAME(run_with_node);
  Module plain_functions{"torchbridge._operator.plain_functions", kLate};
  Upcall NAME(GuardedCall);
  Module from_c{"torchbridge._signature.from_c", kLate};
  Upcall NAME(declare_from_c);
  Module operator_from_c{"torchbridge._operator.from_c", kLate};
  Upcall NAME(define_from_c);
#undef NAME
} upcalls;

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

  std::vector<int> indices(const char* field) const {
    std::vector<int> all;
    for_each(field, [&](const Record& one) {
      all.push_back(static_cast<int>(as_int64(one.object().get())));
    });
    return all;
  }

 private:
  Ref object_;
};

}  // namespace bridge
