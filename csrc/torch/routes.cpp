#include "torch/routes.hpp"

#include "base/upcalls.hpp"

#define TORCH_RELEASE(major, minor) ((major##ULL << 56) | (minor##ULL << 48))

namespace bridge {
namespace {

// Null where the running torch lacks the shim.
struct {
#define DECLARE(name, result, parameters) result(*name) parameters;
  TORCHBRIDGE_CUDA_SHIMS(DECLARE)
  TORCHBRIDGE_SHIMS_2_14(DECLARE)
  TORCHBRIDGE_SHIMS_2_16(DECLARE)
} shim;

void bind_shims() {
#define LINK(name, ...) shim.name = &::name;
#define LOOK_UP(name, ...) look_up(Library::kTorch, #name, shim.name);
#define LOOK_UP_CUDA(name, ...) look_up(Library::kTorchCuda, #name, shim.name);
  TORCHBRIDGE_CUDA_SHIMS(LOOK_UP_CUDA)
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

const Name kTable(dl::ExchangeTable::kAttribute);
const dl::ExchangeTable* table;

// An operator's kernel, called with no dispatch: no mode or subclass can answer in the tensor's
// place, and nothing resolves a lazy bit by copying. No Python frame lies between, so an interrupt
// cannot lose the result.
class Kernel {
 public:
  void bind(const char* name) { callable_ = upcalls.kernel_of(string(name)).release(); }

  Ref operator()() const { return call(callable_); }
  BRIDGE_NOINLINE Ref operator()(PyObject* tensor) const {
    if (PyObject* result = try_call(callable_, tensor)) return Ref::steal(result);
    // The dispatcher takes no named tensor.
    Ref refusal = take_exception();
    const Ref unnamed = upcalls.without_names(tensor);
    if (!unnamed.is_none()) return call(callable_, unnamed);
    raise(std::move(refusal));
    throw PythonError{};
  }

 private:
  PyObject* callable_;  // Kept for good.
};

Kernel to_handle, to_object, is_neg, is_conj;

// The dispatcher hands a kernel an owning handle in the first slot of its stack, and takes the
// result from the same slot. So leaving the slot alone returns the handle as an int.
void return_handle_as_int(StableIValue*, uint64_t, uint64_t) {}

// Not an argument, so that no caller of the operator can make up a handle.
thread_local AtenTensorHandle handle_to_return = nullptr;

void return_tensor(StableIValue* stack, uint64_t, uint64_t) {
  AtenTensorHandle owned = nullptr;
  if (const AtenTensorHandle handle = std::exchange(handle_to_return, nullptr)) {
    aoti_torch_new_tensor_handle(handle, &owned);
  } else {
    aoti_torch_new_uninitialized_tensor(&owned);
  }
  stack[0] = reinterpret_cast<uintptr_t>(owned);
}

// The libraries are never deleted, since that would take the operators away.
void register_operators() {
  TorchLibraryHandle schemas, kernels;
  if (aoti_torch_library_init_fragment("torchbridge", "torchbridge", 0, &schemas) ||
      aoti_torch_library_def(schemas, "_handle(Tensor tensor) -> int") ||
      aoti_torch_library_def(schemas, "_tensor() -> Tensor") ||
      aoti_torch_library_init_impl("torchbridge", "CPU", "torchbridge", 0, &kernels) ||
      torch_library_impl(kernels, "_handle", return_handle_as_int, TORCH_ABI_VERSION) ||
      torch_library_impl(kernels, "_tensor", return_tensor, TORCH_ABI_VERSION)) {
    fail(PyExc_ImportError, "cannot register torchbridge's operators; is another copy loaded?");
  }
  to_handle.bind("torchbridge::_handle");
  to_object.bind("torchbridge::_tensor");
}

}  // namespace

bool has_cheap_handles() { return shim.torch_tensor_from_pyobject; }
bool has_bit_shims() { return shim.torch_is_neg; }
bool shims_fail_quietly() { return shim.torch_exception_get_what_without_backtrace; }

void fail_in_shim(const char* context) {
  clear_ordinary_error();
  fail(PyExc_BufferError, "%s: %s", context, shim.torch_exception_get_what_without_backtrace());
}

Handle handle_of(PyObject* tensor) {
  if (!has_cheap_handles()) {
    return Handle(reinterpret_cast<AtenTensorHandle>(as_int64(to_handle(tensor).get())));
  }
  AtenTensorHandle handle;
  if (shim.torch_tensor_from_pyobject(tensor, &handle)) fail_in_shim("cannot read the tensor");
  return Handle(handle);
}

Ref object_of_handle(AtenTensorHandle handle) {
  if (!has_cheap_handles()) {
    struct Offer {
      ~Offer() { handle_to_return = nullptr; }
    } withdrawn_on_failure;
    handle_to_return = handle;
    return to_object();
  }
  void* tensor;
  if (shim.torch_tensor_to_pyobject(handle, nullptr, &tensor)) fail_in_shim("cannot make a tensor");
  return Ref::steal(static_cast<PyObject*>(tensor));
}

bool can_read_quietly(Tensor& tensor) {
  if (!tensor.is_direct() || tensor.handles_own_operators()) {
    return truth(upcalls.reads_quietly(tensor.get()));
  }
  // Asking for a storage's file name fails where torch has invalidated its memory.
  const Ref storage = pytorch.untyped_storage.or_null(tensor);
  return storage && !pytorch.is_nested.holds_for(tensor) && pytorch.filename.or_null(storage.get());
}

bool has_negative_bit(Tensor& tensor, AtenTensorHandle handle) {
  bool set = true;
  if (has_bit_shims()) return shim.torch_is_neg(handle, &set) || set;
  return tensor.is_direct() ? pytorch.is_neg.holds_for(tensor) : truth(is_neg(tensor));
}

bool has_conjugate_bit(Tensor& tensor, AtenTensorHandle handle) {
  bool set = true;
  if (has_bit_shims()) return shim.torch_is_conj(handle, &set) || set;
  return tensor.is_direct() ? pytorch.is_conj.holds_for(tensor) : truth(is_conj(tensor));
}

const dl::ExchangeTable& torch_table() {
  if (!table) fail(PyExc_BufferError, "this torch has no DLPack 1 table; upgrade torchbridge");
  return *table;
}

uintptr_t current_gpu_stream(dl::Device device) {
  void* stream = nullptr;
  const auto by_shim = shim.aoti_torch_get_current_cuda_stream;
  // The table serves ROCm, and gives the reason where the shim fails.
  if ((!by_shim || by_shim(device.id, &stream)) &&
      torch_table().current_stream(device.type, device.id, &stream)) {
    fail_from_pending(PyExc_BufferError, "torch cannot name its current stream");
  }
  return reinterpret_cast<uintptr_t>(stream);
}

Ref route_names() {
  return own(Py_BuildValue("{ssss}", "route",
                           has_cheap_handles() ? "handle shim" : "exchange table and operator",
                           "bit_checks", has_bit_shims() ? "shims" : "Tensor methods"));
}

void init_routes() {
  bind_shims();
  table = dl::exchange_table_in(
      optional_attribute(reinterpret_cast<PyObject*>(pytorch.tensor_type), kTable).get());
  if (!has_cheap_handles()) register_operators();
  if (!has_bit_shims()) {
    is_neg.bind("aten::is_neg");
    is_conj.bind("aten::is_conj");
  }
}

}  // namespace bridge
