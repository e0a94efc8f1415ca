// Two small operators stand in for the shims between a Python tensor and a handle.
#include "before_2_14/init.hpp"
#include "torch/routes.hpp"

namespace bridge::before_2_14 {
namespace {

Kernel to_handle, to_object;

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

Handle handle_of(PyObject* tensor) {
  return Handle(reinterpret_cast<AtenTensorHandle>(as_int64(to_handle(tensor).get())));
}

Ref object_of_handle(AtenTensorHandle handle) {
  struct Offer {
    ~Offer() { handle_to_return = nullptr; }
  } withdrawn_on_failure;
  handle_to_return = handle;
  return to_object();
}

}  // namespace

// The libraries are never deleted, since that would take the operators away.
void init_handles() {
  TorchLibraryHandle schemas, kernels;
  if (aoti_torch_library_init_fragment("torchbridge", "torchbridge", 0, &schemas) ||
      aoti_torch_library_def(schemas, "_handle(Tensor tensor) -> int") ||
      aoti_torch_library_def(schemas, "_tensor() -> Tensor") ||
      aoti_torch_library_init_impl("torchbridge", "CPU", "torchbridge", 0, &kernels) ||
      torch_library_impl(kernels, "_handle", return_handle_as_int, TORCH_ABI_VERSION) ||
      torch_library_impl(kernels, "_tensor", return_tensor, TORCH_ABI_VERSION)) {
    fail(PyExc_ImportError, "cannot register torchbridge's operators; is another copy loaded?");
  }
  to_handle.find("torchbridge::_handle");
  to_object.find("torchbridge::_tensor");
  fallbacks.handle_of = handle_of;
  fallbacks.object_of_handle = object_of_handle;
}

}  // namespace bridge::before_2_14
