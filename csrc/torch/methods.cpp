#include "torch/methods.hpp"

#include <cstring>

#include "base/arguments.hpp"
#include "base/upcalls.hpp"

namespace bridge {
namespace {

const Name kTorchFunction("__torch_function__"), kTorchDispatch("__torch_dispatch__");

// Kept for good.
PyObject *no_torch_dispatch, *run_job, *no_types;
TorchName no_torch_function, default_torch_function;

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

PyObject* keep(Ref found) { return found.is_none() ? nullptr : found.release(); }

}  // namespace

void TorchName::find(const char* use, const char* name) {
  use_ = use;
  object_ = keep(upcalls.find_for(string(use), string(name)));
  function_ = object_ ? c_function(object_, METH_O) : nullptr;
  if (function_) self_ = PyCFunction_GetSelf(object_);
}

void TorchName::find_method(const char* use, const char* name, PyObject* instance) {
  find(use, name);
  if (object_)
    method_ = c_function(attribute(instance, std::strrchr(name, '.') + 1).get(), METH_NOARGS);
}

void TorchName::find_getter(const char* use, const char* name) {
  find(use, name);
  if (!object_) return;
  getter_ = reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(object_), Py_tp_descr_get));
}

PyObject* TorchName::fail_missing() const {
  upcalls.require(string(use_));
  fail(PyExc_RuntimeError, "torch lacked a name for %s when torchbridge was imported", use_);
}

void Kernel::find(const char* name) { callable_ = upcalls.kernel_of(string(name)).release(); }

Ref Kernel::operator()(PyObject* tensor) const {
  if (PyObject* result = try_call(callable_, tensor)) return Ref::steal(result);
  // The dispatcher takes no named tensor.
  Ref refusal = take_exception();
  const Ref unnamed = upcalls.without_names(tensor);
  if (!unnamed.is_none()) return call(callable_, unnamed);
  raise(std::move(refusal));
  throw PythonError{};
}

Tensor::Calls Tensor::ask_class() const {
  const bool direct = attribute(object_, kTorchFunction).get() == no_torch_function.get();
  return direct ? Calls::kDirect : Calls::kOverridden;
}

bool Tensor::handles_own_operators() const {
  return !stock_ && optional_attribute(object_, kTorchDispatch).get() != no_torch_dispatch;
}

// Tensor's own __torch_function__ does just that for the function that it is given.
void Tensor::run_without_overrides(void (*run)(void*), void* closure) {
  Job job{run, closure};
  call(default_torch_function.get(), run_job, no_types,
       pack(address(reinterpret_cast<uintptr_t>(&job)).get()));
}

void init_methods() {
  const auto find = [](const char* name) { return keep(upcalls.find(string(name))); };
  pytorch.tensor_type = reinterpret_cast<PyTypeObject*>(find("Tensor"));
  pytorch.parameter_type = reinterpret_cast<PyTypeObject*>(find("nn.Parameter"));
  pytorch.read_only_type = reinterpret_cast<PyTypeObject*>(keep(upcalls.read_only_class()));
  pytorch.device_type = find("device");
  pytorch.stream_type.find("stream objects", "Stream");
  pytorch.cpu_stream_type.find("stream objects", "cpu.Stream");
  pytorch.cuda_stream_type.find("CUDA's stream objects", "cuda.Stream");
  pytorch.detach.find("a tensor's plain alias", "Tensor.detach");
  pytorch.copy_.find("copies", "Tensor.copy_");
  pytorch.fill_.find("fills", "Tensor.fill_");
  pytorch.zero_.find("fills", "Tensor.zero_");
  pytorch.requires_grad.find_getter("knowing what needs a gradient", "Tensor.requires_grad");
  pytorch.is_cpu.find_getter("an operator's fast path", "Tensor.is_cpu");
  pytorch.is_cuda.find_getter("an operator's fast path", "Tensor.is_cuda");
  pytorch.record_stream.find("telling the allocator of a stream", "Tensor.record_stream");
  pytorch.exchange_table.find("foreign device memory, and ROCm's streams",
                              "Tensor.__dlpack_c_exchange_api__");
  pytorch.empty_strided.find("complex or filled outputs", "empty_strided");
  pytorch.is_deterministic.find("filling new memory", "are_deterministic_algorithms_enabled");
  pytorch.dtype_and_device = pack(kDtype.get(), kDevice.get()).release();
  pytorch.has_torch_function.find("noticing a mode", "overrides.has_torch_function");
  pytorch.increment_version.find("declared writes", "autograd.graph.increment_version");

  // Made by the class itself, since a mode that is on during import may make subclasses.
  PyObject* tensor = pytorch.plain_tensor = call(find("Tensor")).release();
  pytorch.plain_tensors = pack(tensor).release();
  pytorch.numel.find_method("noticing TorchScript", "Tensor.numel", tensor);
  constexpr const char* kHolding = "holding a tensor's memory";
  pytorch.untyped_storage.find_method(kHolding, "Tensor.untyped_storage", tensor);
  if (pytorch.untyped_storage) {
    const Ref storage = call(find("UntypedStorage"), integer(0));
    pytorch.data_ptr.find_method(kHolding, "UntypedStorage.data_ptr", storage.get());
    pytorch.storage_size =
        reinterpret_cast<lenfunc>(PyType_GetSlot(Py_TYPE(storage.get()), Py_mp_length));
    if (!pytorch.storage_size) pytorch.storage_size = PyObject_Size;
  }

  no_torch_dispatch = find("Tensor.__torch_dispatch__");
  pytorch.is_neg.find_method(kBefore2_16, "Tensor.is_neg", tensor);
  pytorch.is_conj.find_method(kBefore2_16, "Tensor.is_conj", tensor);
  no_torch_function.find(kBefore2_16, "nn.Parameter.__torch_function__");
  default_torch_function.find(kBefore2_16, "Tensor.__torch_function__");
  static PyMethodDef job_runner = {"run_job", run_job_at, METH_O, nullptr};
  run_job = own(PyCFunction_New(&job_runner, nullptr)).release();
  no_types = own(PyTuple_New(0)).release();
}

}  // namespace bridge
