// How each thing is asked of the running torch. The rest of this folder learns what differs between
// releases from here. Everything needs the GIL, except deleting a Handle.
#pragma once

#include <memory>

#include "core/dlpack.hpp"
#include "torch/methods.hpp"
#include "torch/shims.hpp"

namespace bridge {

struct DeleteHandle {
  void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
};
using Handle = std::unique_ptr<AtenTensorOpaque, DeleteHandle>;

// Whether shims turn a Python tensor into a handle and back. Without them an operator does it, and
// torch's DLPack exchange table is a much cheaper way to metadata.
bool has_cheap_handles();
// Whether a description can do without the tensor's Python methods.
bool has_bit_shims();
// Whether a shim that fails keeps its reason. Otherwise it prints a stack to stderr.
bool shims_fail_quietly();

struct Access;
struct Array;

// What serves where handles are not cheap. before_2_14/ fills it in.
inline struct Fallbacks {
  Handle (*handle_of)(PyObject* tensor);
  Ref (*object_of_handle)(AtenTensorHandle handle);
  // For an ordinary tensor. Returns false at anything unusual, so that the route by handle alone
  // words the refusals.
  bool (*describe)(Tensor& tensor, Access access, Array& out);
  // Where the tensor keeps its sizes, or null.
  const void* (*sizes_of)(PyObject* tensor);
  // False where a shim that reads this tensor would fail, which before 2.13 prints to stderr.
  bool (*is_safe_for_shims)(Tensor& tensor, Access access);
} fallbacks;

// An owning handle on the very tensor, whatever its kind and whichever modes are on.
Handle handle_of(PyObject* tensor);
// The reverse.
Ref object_of_handle(AtenTensorHandle handle);

// The shims' number for a torch.dtype.
int32_t code_of_dtype(PyObject* dtype);
// A tuple of each torch.dtype, from a tuple of those that torch has a Python name for.
Ref torch_dtypes(PyObject* named);

// Raises BufferError with the reason for the last shim's failure.
[[noreturn]] BRIDGE_COLD void fail_in_shim(const char* context);

// These may let other threads run. `handle` may be null where the tensor's calls are direct.
bool has_negative_bit(Tensor& tensor, AtenTensorHandle handle);
bool has_conjugate_bit(Tensor& tensor, AtenTensorHandle handle);

// Raises BufferError on a torch that has moved on from DLPack 1.
const dl::ExchangeTable& torch_table();

// The native handle of torch's current stream on a CUDA or ROCm device that torch can use.
uintptr_t current_gpu_stream(dl::Device device);

// The routes in use, for build_info().
Ref route_names();

void init_shims();
void init_routes();

}  // namespace bridge
