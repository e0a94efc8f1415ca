#include "torch/methods.hpp"

#include "base/arguments.hpp"

namespace bridge {
namespace {

const Name kTorchFunction("__torch_function__"), kTorchDispatch("__torch_dispatch__"),
    kReadOnlyWrapper("ReadOnlyTensorWrapper");

// Kept for good.
PyObject *no_torch_function, *no_torch_dispatch, *default_torch_function, *run_job, *no_types;

struct Job {
  void (*run)(void*);
  void* closure;
};

PyObject* run_job_at(PyObject*, PyObject* where) {
  return object_of([&] {
    const Job& job = *reinterpret_cast<const Job*>(as_address(where));
    job.run(job.closure);
    return none();
  });
}

PyCFunction c_function(PyObject* callable, int flags) {
  const bool fits = PyCFunction_Check(callable) && PyCFunction_GetFlags(callable) == flags;
  return fits ? PyCFunction_GetFunction(callable) : nullptr;
}

PyObject* keep(const char* module, const char* name) {
  return attribute(own(PyImport_ImportModule(module)).get(), name).release();
}

}  // namespace

void Method::bind_method(PyObject* instance, const char* name) {
  callable_ = attribute(reinterpret_cast<PyObject*>(Py_TYPE(instance)), name).release();
  method_ = c_function(attribute(instance, name).get(), METH_NOARGS);
}

void Method::bind_function(PyObject* module, const char* name) {
  callable_ = attribute(module, name).release();
  function_ = c_function(callable_, METH_O);
  if (function_) self_ = PyCFunction_GetSelf(callable_);
}

Tensor::Calls Tensor::ask_class() const {
  const bool direct = attribute(object_, kTorchFunction).get() == no_torch_function;
  return direct ? Calls::kDirect : Calls::kOverridden;
}

bool Tensor::handles_own_operators() const {
  return !stock_ && attribute(object_, kTorchDispatch).get() != no_torch_dispatch;
}

// Tensor's own __torch_function__ does just that for the function that it is given.
void Tensor::run_without_overrides(void (*run)(void*), void* closure) {
  Job job{run, closure};
  call(default_torch_function, run_job, no_types,
       pack(address(reinterpret_cast<uintptr_t>(&job)).get()));
}

void init_methods() {
  PyObject *tensor_type = keep("torch", "Tensor"), *parameter_type = keep("torch.nn", "Parameter");
  pytorch.tensor_type = reinterpret_cast<PyTypeObject*>(tensor_type);
  pytorch.parameter_type = reinterpret_cast<PyTypeObject*>(parameter_type);
  pytorch.read_only_type = keep_type(
      optional_attribute(own(PyImport_ImportModule("torch.utils.dlpack")).get(), kReadOnlyWrapper));
  pytorch.stream_type = keep("torch", "Stream");
  pytorch.cuda_stream_type = keep("torch.cuda", "Stream");
  pytorch.cpu_stream_type = keep("torch.cpu", "Stream");
  pytorch.device_type = keep("torch", "device");

  // Made by the class itself, since a mode that is on during import may make subclasses.
  PyObject* tensor = pytorch.plain_tensor = call(tensor_type).release();
  pytorch.plain_tensors = pack(tensor).release();
  pytorch.is_neg.bind_method(tensor, "is_neg");
  pytorch.is_conj.bind_method(tensor, "is_conj");
  pytorch.storage_offset.bind_method(tensor, "storage_offset");
  pytorch.numel.bind_method(tensor, "numel");
  pytorch.untyped_storage.bind_method(tensor, "untyped_storage");
  pytorch.dtype.bind_function(attribute(tensor_type, "dtype").get(), "__get__");
  pytorch.is_nested.bind_function(attribute(tensor_type, "is_nested").get(), "__get__");
  pytorch.record_stream = attribute(tensor_type, "record_stream").release();
  pytorch.empty_strided = keep("torch", "empty_strided");
  pytorch.dtype_and_device = pack(kDtype.get(), kDevice.get()).release();

  PyObject* storage_type = keep("torch", "UntypedStorage");
  pytorch.data_ptr.bind_method(call(storage_type, integer(0)).get(), "data_ptr");
  pytorch.storage_size = reinterpret_cast<lenfunc>(
      PyType_GetSlot(reinterpret_cast<PyTypeObject*>(storage_type), Py_mp_length));
  if (!pytorch.storage_size) pytorch.storage_size = PyObject_Size;
  pytorch.filename.bind_function(attribute(storage_type, "filename").get(), "fget");
  pytorch.has_torch_function.bind_function(keep("torch", "overrides"), "has_torch_function");
  pytorch.increment_version.bind_function(keep("torch.autograd", "graph"), "increment_version");

  no_torch_function = attribute(parameter_type, kTorchFunction).release();
  no_torch_dispatch = attribute(tensor_type, kTorchDispatch).release();
  default_torch_function = attribute(tensor_type, kTorchFunction).release();
  static PyMethodDef job_runner = {"run_job", run_job_at, METH_O, nullptr};
  run_job = own(PyCFunction_New(&job_runner, nullptr)).release();
  no_types = own(PyTuple_New(0)).release();
}

}  // namespace bridge
