#include "torch/routes.hpp"

#include <algorithm>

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

const dl::ExchangeTable* table;
Kernel is_neg, is_conj;

}  // namespace

void init_shims() {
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

bool has_cheap_handles() { return shim.torch_tensor_from_pyobject; }
bool has_bit_shims() { return shim.torch_is_neg; }
bool shims_fail_quietly() { return shim.torch_exception_get_what_without_backtrace; }

void fail_in_shim(const char* context) {
  clear_ordinary_error();
  fail(PyExc_BufferError, "%s: %s", context, shim.torch_exception_get_what_without_backtrace());
}

Handle handle_of(PyObject* tensor) {
  if (!has_cheap_handles()) return fallbacks.handle_of(tensor);
  AtenTensorHandle handle;
  if (shim.torch_tensor_from_pyobject(tensor, &handle)) fail_in_shim("cannot read the tensor");
  return Handle(handle);
}

Ref object_of_handle(AtenTensorHandle handle) {
  if (!has_cheap_handles()) return fallbacks.object_of_handle(handle);
  void* tensor;
  if (shim.torch_tensor_to_pyobject(handle, nullptr, &tensor)) fail_in_shim("cannot make a tensor");
  return Ref::steal(static_cast<PyObject*>(tensor));
}

int32_t code_of_dtype(PyObject* dtype) {
  int32_t code = -1;
  if (shim.torch_dtype_from_pyobject) {
    if (shim.torch_dtype_from_pyobject(dtype, &code)) fail_in_shim("cannot read a dtype");
  } else {
    aoti_torch_get_dtype(handle_of(upcalls.sample_tensor(dtype).get()).get(), &code);
  }
  return code;
}

Ref torch_dtypes(PyObject* named) {
  if (!shim.torch_dtype_to_pyobject) return Ref::share(named);
  // No shim gives the count, and asking for a code past the end is slow and noisy.
  int32_t last = 0;
  Record(Ref::share(named)).for_each([&](const Record& dtype) {
    last = std::max(last, code_of_dtype(dtype.object().get()));
  });
  return tuple_of(last + 1, [](Py_ssize_t code) {
    void* dtype;
    if (shim.torch_dtype_to_pyobject(static_cast<int32_t>(code), &dtype))
      fail_in_shim("cannot make a dtype");
    return Ref::steal(static_cast<PyObject*>(dtype));
  });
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
  if (table) return *table;
  pytorch.exchange_table.get();  // Raises if there is none of any version.
  fail(PyExc_BufferError, "this torch has no DLPack 1 table; upgrade torchbridge");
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
  if (pytorch.exchange_table) table = dl::exchange_table_in(pytorch.exchange_table.get());
  if (!has_bit_shims()) {
    is_neg.find("aten::is_neg");
    is_conj.find("aten::is_conj");
  }
}

}  // namespace bridge
