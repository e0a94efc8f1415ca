// Torch's public Python methods, called from C, and who might answer them in torch's place.
#pragma once

#include "base/calls.hpp"

namespace bridge {

// One of torch's Python names, for a use in torchbridge/_names.py. It is false where this torch
// lacks any name of that use, and using it then raises the error that says which.
class TorchName {
 public:
  void find(const char* use, const char* name);
  // With an instance, a method of no arguments can be called directly.
  void find_method(const char* use, const char* name, PyObject* instance);

  // A property of tensors, which is then called as a method is.
  void find_getter(const char* use, const char* name);

  explicit operator bool() const { return object_; }
  PyObject* get() const { return object_ ? object_ : fail_missing(); }

  // A new reference, or null with an exception. A C function with the expected calling convention
  // is called directly, which skips CPython's dispatch.
  PyObject* operator()(PyObject* argument) const {
    if (method_) return method_(argument, nullptr);
    if (getter_) return getter_(object_, argument, nullptr);
    return function_ ? function_(self_, argument) : try_call(get(), argument);
  }
  bool holds_for(PyObject* argument) const { return own((*this)(argument)).get() != Py_False; }
  // Null, with no exception set, where torch raises.
  Ref or_null(PyObject* argument) const {
    PyObject* result = (*this)(argument);
    if (!result) clear_ordinary_error();
    return Ref::steal(result);
  }

 private:
  BRIDGE_COLD PyObject* fail_missing() const;

  PyCFunction method_ = nullptr, function_ = nullptr;
  descrgetfunc getter_ = nullptr;
  PyObject *object_ = nullptr, *self_ = nullptr;
  const char* use_ = nullptr;
};

// An operator's kernel, called with no dispatch: no mode or subclass can answer in the tensor's
// place, and nothing resolves a lazy bit by copying. No Python frame lies between, so an interrupt
// cannot lose the result.
class Kernel {
 public:
  void find(const char* name);
  Ref operator()() const { return call(callable_); }
  BRIDGE_NOINLINE Ref operator()(PyObject* tensor) const;

 private:
  PyObject* callable_;  // Kept for good.
};

// The use of the names that later releases have shims for.
inline constexpr const char* kBefore2_16 = "torch before 2.16";

// All set at import and kept for good.
struct Torch {
  PyTypeObject *tensor_type, *parameter_type;
  PyTypeObject* read_only_type;  // ReadOnlyTensorWrapper; null where this torch has none.
  PyObject* device_type;
  PyObject* plain_tensor;      // No mode aside, nothing intercepts its methods.
  PyObject* plain_tensors;     // A tuple of it.
  PyObject* dtype_and_device;  // The keywords for `empty_strided`.
  TorchName stream_type, cuda_stream_type, cpu_stream_type;
  // Tensor's own, whatever a subclass defines.
  TorchName is_neg, is_conj, numel, untyped_storage, detach, record_stream, exchange_table;
  TorchName copy_, fill_, zero_, requires_grad, is_cpu, is_cuda;
  TorchName data_ptr;    // UntypedStorage's, which copies copy-on-write storage.
  lenfunc storage_size;  // len() would go round by way of an int.
  TorchName empty_strided, is_deterministic, has_torch_function, increment_version;
};
inline Torch pytorch;

// Tensor or Parameter itself, whose behaviour no user code has changed.
inline bool is_stock_tensor(PyObject* object) {
  return Py_TYPE(object) == pytorch.tensor_type || Py_TYPE(object) == pytorch.parameter_type;
}
inline bool is_tensor(PyObject* object) {
  return is_stock_tensor(object) || PyType_IsSubtype(Py_TYPE(object), pytorch.tensor_type);
}

// True, to be safe, where torch cannot say.
inline bool function_mode_is_on() {
  return !pytorch.has_torch_function || pytorch.has_torch_function.holds_for(pytorch.plain_tensors);
}

// A borrowed tensor, for the length of one description.
class Tensor {
 public:
  enum class Calls : uint8_t {
    kUnasked,
    kDirect,      // Its methods go straight to torch.
    kOverridden,  // Its class has a __torch_function__.
    kIntercepted  // A mode is on.
  };

  Tensor(PyObject* object, bool is_stock) : object_(object), stock_(is_stock) {}
  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }

  bool is_stock() const { return stock_; }
  Calls calls() {
    if (calls_ == Calls::kUnasked) {
      calls_ = function_mode_is_on() ? Calls::kIntercepted : stock_ ? Calls::kDirect : ask_class();
    }
    return calls_;
  }
  bool is_direct() { return calls() == Calls::kDirect; }
  void assume_direct() { calls_ = Calls::kDirect; }
  // Whether its class has a __torch_dispatch__, and so may make up even its sizes.
  bool handles_own_operators() const;

  // Runs `body` while torch skips the __torch_function__ of every class.
  template <class Body>
  void without_override(Body body) {
    calls_ = Calls::kDirect;
    run_without_overrides([](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
  }

 private:
  BRIDGE_NOINLINE Calls ask_class() const;
  BRIDGE_NOINLINE static void run_without_overrides(void (*run)(void*), void* closure);

  PyObject* object_;
  bool stock_;
  Calls calls_ = Calls::kUnasked;
};

// Whether `test` holds for a tensor that is this value, or is an item of this list or tuple.
template <class Test>
bool any_tensor(PyObject* value, Test test) {
  if (is_stock_tensor(value)) return test(value);
  if (!PyList_Check(value) && !PyTuple_Check(value)) return is_tensor(value) && test(value);
  const Ref items = own(PySequence_Tuple(value));
  for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) {
    PyObject* item = PyTuple_GetItem(items.get(), i);
    if (is_tensor(item) && test(item)) return true;
  }
  return false;
}

inline bool requires_grad(PyObject* tensor) {
  bool found = false;
  const auto ask = [&] { found = pytorch.requires_grad.holds_for(tensor); };
  is_stock_tensor(tensor) ? ask() : Tensor(tensor, false).without_override(ask);
  return found;
}

void init_methods();

}  // namespace bridge
