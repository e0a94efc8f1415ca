#include "torch_routes.hpp"

#include <dlfcn.h>

#include "dtype.hpp"
#include "from_dlpack.hpp"
#include "layout.hpp"

#define TORCH_RELEASE(major, minor) ((major##ULL << 56) | (minor##ULL << 48))

namespace bridge {
namespace {

// Null where the running torch lacks the shim.
struct {
#define DECLARE(name, result, parameters) result(*name) parameters;
  TORCHBRIDGE_SHIMS_2_14(DECLARE)
  TORCHBRIDGE_SHIMS_2_16(DECLARE)
} shim;

void bind_shims() {
#define LINK(name, ...) shim.name = &::name;
#define LOOK_UP(name, ...) \
  shim.name = reinterpret_cast<decltype(shim.name)>(dlsym(RTLD_DEFAULT, #name));
#if TORCH_TARGET_VERSION >= TORCH_RELEASE(2, 14)
  TORCHBRIDGE_SHIMS_2_14(LINK)
#else
  TORCHBRIDGE_SHIMS_2_14(LOOK_UP)
#endif
#if TORCH_TARGET_VERSION >= TORCH_RELEASE(2, 16)
  TORCHBRIDGE_SHIMS_2_16(LINK)
#else
  TORCHBRIDGE_SHIMS_2_16(LOOK_UP)
#endif
}

// A public Python callable of one argument. Where it is a C function with the expected calling
// convention it is called directly, which skips CPython's argument packing.
class Callable {
 public:
  void bind_method(PyObject* instance, const char* name) {
    callable_ = attribute(reinterpret_cast<PyObject*>(Py_TYPE(instance)), name).release();
    method_ = c_function(attribute(instance, name).get(), METH_NOARGS);
  }
  void bind_function(PyObject* module, const char* name) {
    callable_ = attribute(module, name).release();
    function_ = c_function(callable_, METH_O);
    if (function_) self_ = PyCFunction_GetSelf(callable_);
  }

  // A new reference, or null with an exception.
  PyObject* operator()(PyObject* argument) const {
    if (method_) return method_(argument, nullptr);
    if (function_) return function_(self_, argument);
    return PyObject_CallFunctionObjArgs(callable_, argument, nullptr);
  }
  bool holds_for(PyObject* argument) const { return own((*this)(argument)).get() != Py_False; }

 private:
  static PyCFunction c_function(PyObject* callable, int flags) {
    const bool fits = PyCFunction_Check(callable) && PyCFunction_GetFlags(callable) == flags;
    return fits ? PyCFunction_GetFunction(callable) : nullptr;
  }

  PyCFunction method_ = nullptr, function_ = nullptr;
  PyObject *callable_ = nullptr, *self_ = nullptr;
};

// All set at import and kept for good.
PyTypeObject *tensor_type, *parameter_type;
Callable has_torch_function, is_neg, is_conj, storage_offset, untyped_storage, storage_data_ptr,
    bump_version;
PyObject *dtype_name, *is_nested_name;
const dl::ExchangeTable* table;
int32_t strided_code;
struct DeviceCode {
  int32_t torch, dlpack;
} device_codes[4];

constexpr const char* kDispatch = "torchbridge._dispatch";

// The dispatcher hands a kernel an owning handle in the first slot of its stack, and takes the
// result from the same slot. So leaving the slot alone returns the handle as an int.
void return_handle_as_int(StableIValue*, uint64_t, uint64_t) {}

// The libraries are never deleted, since that would take the operator away.
void register_handle_operator() {
  TorchLibraryHandle schema, kernel;
  if (aoti_torch_library_init_fragment("torchbridge", "torchbridge", 0, &schema) ||
      aoti_torch_library_def(schema, "_handle(Tensor tensor) -> int") ||
      aoti_torch_library_init_impl("torchbridge", "CPU", "torchbridge", 0, &kernel) ||
      torch_library_impl(kernel, "_handle", return_handle_as_int, TORCH_ABI_VERSION)) {
    fail(PyExc_ImportError, "cannot register torchbridge's operator; is another copy loaded?");
  }
}

[[noreturn]] void fail_in_shim(const char* context) {
  PyErr_Clear();
  fail(PyExc_BufferError, "%s: %s", context, shim.torch_exception_get_what_without_backtrace());
}

constexpr const char* kRefusedMemory = "torch refused the memory";

// Torch may or may not run a deleter when it fails, so this belongs to torch only once there is a
// tensor, and the loan counts only once that tensor is sure to reach the caller.
struct PendingLoan {
  Loan loan;
  bool owned_by_torch = false;
  bool taken = false;
  dl::Versioned managed{};

  static void end(void* self) {
    if (!static_cast<PendingLoan*>(self)->owned_by_torch) return;
    const std::unique_ptr<PendingLoan> pending(static_cast<PendingLoan*>(self));
    if (pending->taken) pending->loan.release(pending->loan.context);
  }
};

Ref tensor_by_shim(void* data, const Layout& layout, const DType& dtype, PendingLoan* pending) {
  const dl::Device device = compute_device(layout.device);
  int32_t device_code = -1;
  for (const DeviceCode& code : device_codes) {
    if (code.dlpack == device.type) device_code = code.torch;
  }
  AtenTensorHandle made;
  if (torch_from_blob(
          data, layout.axes.ndim(), layout.axes.shape(), layout.axes.strides(), 0, dtype.torch_code,
          device_code, is_host(device) ? -1 : device.id, &made, strided_code, nullptr, 0,
          [](void*, void* context) { PendingLoan::end(context); }, pending)) {
    fail_in_shim(kRefusedMemory);
  }
  const Handle handle(made);
  void* tensor;
  if (shim.torch_tensor_to_pyobject(made, nullptr, &tensor)) fail_in_shim(kRefusedMemory);
  return Ref::steal(static_cast<PyObject*>(tensor));
}

Ref tensor_by_table(void* data, const Layout& layout, const DType& dtype, PendingLoan* pending) {
  const dl::DataType same_size = {dl::kUInt, static_cast<uint8_t>(8 * dtype.itemsize), 1};
  pending->managed = {
      dl::kVersion,
      pending,
      [](dl::Versioned* managed) { PendingLoan::end(managed->context); },
      0,
      {data, compute_device(layout.device), layout.axes.ndim(),
       dtype.travels_by_dlpack() ? dtype.dlpack : same_size,
       const_cast<int64_t*>(layout.axes.shape()), const_cast<int64_t*>(layout.axes.strides()), 0}};
  void* made;
  if (table->import_owned(&pending->managed, &made)) {
    fail_from_pending(PyExc_BufferError, kRefusedMemory);
  }
  return Ref::steal(static_cast<PyObject*>(made));
}

}  // namespace

bool is_stock_tensor(PyObject* object) {
  return Py_TYPE(object) == tensor_type || Py_TYPE(object) == parameter_type;
}

bool is_tensor(PyObject* object) {
  return is_stock_tensor(object) || PyType_IsSubtype(Py_TYPE(object), tensor_type);
}

bool Tensor::ask_if_intercepted() const { return has_torch_function.holds_for(object_); }

Handle handle_of(PyObject* tensor) {
  if (shim.torch_tensor_from_pyobject) {
    AtenTensorHandle handle;
    if (shim.torch_tensor_from_pyobject(tensor, &handle)) fail_in_shim("cannot read the tensor");
    return Handle(handle);
  }
  static Hook by_operator(kDispatch, "handle");
  return Handle(reinterpret_cast<AtenTensorHandle>(as_int64(by_operator("(O)", tensor).get())));
}

bool can_read_quietly(Tensor& tensor) {
  // A torch that keeps the text of a failure no longer prints it.
  if (shim.torch_exception_get_what_without_backtrace) return true;
  if (is_stock_tensor(tensor) && !tensor.is_intercepted()) {
    return storage_of(tensor) && own(PyObject_GetAttr(tensor, is_nested_name)).get() == Py_False;
  }
  static Hook has_sizes_and_storage(kDispatch, "has_sizes_and_storage");
  return truth(has_sizes_and_storage("(O)", tensor.get()).get());
}

bool has_negative_bit(Tensor& tensor, AtenTensorHandle handle) {
  bool set = true;
  if (shim.torch_is_neg) return shim.torch_is_neg(handle, &set) || set;
  if (!tensor.is_intercepted()) return is_neg.holds_for(tensor);
  static Hook by_dispatcher(kDispatch, "is_neg");
  return truth(by_dispatcher("(O)", tensor.get()).get());
}

bool has_conjugate_bit(Tensor& tensor, AtenTensorHandle handle) {
  bool set = true;
  if (shim.torch_is_conj) return shim.torch_is_conj(handle, &set) || set;
  if (!tensor.is_intercepted()) return is_conj.holds_for(tensor);
  static Hook by_dispatcher(kDispatch, "is_conj");
  return truth(by_dispatcher("(O)", tensor.get()).get());
}

void increment_version(PyObject* tensor) { own(bump_version(tensor)); }

bool prefers_table() { return !shim.torch_tensor_from_pyobject; }

bool read_by_table(PyObject* tensor, dl::Tensor& out) {
  if (table->export_borrowed(tensor, &out) == 0) return true;
  PyErr_Clear();
  return false;
}

Ref torch_dtype_of(PyObject* tensor) { return own(PyObject_GetAttr(tensor, dtype_name)); }

int64_t storage_offset_of(PyObject* tensor) { return as_int64(own(storage_offset(tensor)).get()); }

Ref storage_of(PyObject* tensor) {
  PyObject* storage = untyped_storage(tensor);
  if (!storage) PyErr_Clear();
  return Ref::steal(storage);
}

Ref base_of(PyObject* storage) {
  PyObject* base = storage_data_ptr(storage);
  if (!base) PyErr_Clear();
  return Ref::steal(base);
}

dl::Device device_of(AtenTensorHandle handle) {
  int32_t type, index = 0;
  if (aoti_torch_get_device_type(handle, &type)) return {};
  for (const DeviceCode& code : device_codes) {
    if (code.torch != type) continue;
    if (code.dlpack != dl::kCpu && aoti_torch_get_device_index(handle, &index)) return {};
    return dl::Device{code.dlpack, index < 0 ? 0 : index};
  }
  return {};
}

// The stream shims serve only torch's one "current accelerator", which a registered backend
// replaces. The table takes the device type, and allocates nothing.
uintptr_t current_gpu_stream(dl::Device device) {
  void* stream = nullptr;
  if (!table) fail(PyExc_BufferError, "this torch has no DLPack 1 table to name its stream");
  if (table->current_stream(device.type, device.id, &stream)) {
    fail_from_pending(PyExc_BufferError, "torch cannot name its current stream");
  }
  return reinterpret_cast<uintptr_t>(stream);
}

Ref tensor_over(void* data, const Layout& layout, const DType& dtype, Loan loan) {
  auto pending = std::make_unique<PendingLoan>(PendingLoan{loan});
  const bool by_shim = shim.torch_tensor_to_pyobject;
  const Ref made = (by_shim ? tensor_by_shim : tensor_by_table)(data, layout, dtype, pending.get());
  PendingLoan* kept_by_made = pending.release();
  kept_by_made->owned_by_torch = true;
  static Hook retype(kDispatch, "retype");
  Ref tensor =
      by_shim || dtype.travels_by_dlpack() ? made : retype("(OO)", made.get(), dtype.torch);
  kept_by_made->taken = true;
  return tensor;
}

Ref route_names() {
  return own(Py_BuildValue("{ssss}", "route",
                           prefers_table() ? "exchange table and operator" : "handle shim",
                           "bit_checks", shim.torch_is_neg ? "shims" : "Tensor methods"));
}

void init_torch_routes() {
  bind_shims();
  if (prefers_table()) register_handle_operator();

  const Ref torch = own(PyImport_ImportModule("torch"));
  const auto type = [](PyObject* module, const char* name) {
    return reinterpret_cast<PyTypeObject*>(attribute(module, name).release());
  };
  tensor_type = type(torch.get(), "Tensor");
  parameter_type = type(attribute(torch.get(), "nn").get(), "Parameter");
  table = exchange_table_of(tensor_type);
  if (!table && prefers_table()) fail(PyExc_ImportError, "torchbridge needs torch 2.11 or later");

  // Through a Tensor proper, since a mode that is on during import may make subclasses.
  const Ref tensor = own(PyObject_CallNoArgs(reinterpret_cast<PyObject*>(tensor_type)));
  is_neg.bind_method(tensor.get(), "is_neg");
  is_conj.bind_method(tensor.get(), "is_conj");
  storage_offset.bind_method(tensor.get(), "storage_offset");
  bump_version.bind_function(own(PyImport_ImportModule("torch.autograd.graph")).get(),
                             "increment_version");
  untyped_storage.bind_method(tensor.get(), "untyped_storage");
  has_torch_function.bind_function(attribute(torch.get(), "overrides").get(),
                                   "has_torch_function_unary");
  const Ref storage = own(PyObject_CallMethod(torch.get(), "UntypedStorage", "(i)", 0));
  storage_data_ptr.bind_method(storage.get(), "data_ptr");
  dtype_name = intern("dtype").release();
  is_nested_name = intern("is_nested").release();

  const bool rocm = attribute(attribute(torch.get(), "version").get(), "hip").get() != Py_None;
  strided_code = aoti_torch_layout_strided();
  device_codes[0] = {aoti_torch_device_type_cpu(), dl::kCpu};
  device_codes[1] = {aoti_torch_device_type_cuda(), rocm ? dl::kRocm : dl::kCuda};
  device_codes[2] = {aoti_torch_device_type_xpu(), dl::kOneApi};
  device_codes[3] = {aoti_torch_device_type_privateuse1(), dl::kExtension};
}

}  // namespace bridge
