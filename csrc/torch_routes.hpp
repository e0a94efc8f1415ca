// How each thing is asked of the running torch. Only this file and its .cpp know what differs
// between releases. Everything needs the GIL, except deleting a Handle.
#pragma once

#include <memory>

#include "dlpack.hpp"
#include "python.hpp"
#include "torch_shims.hpp"

namespace bridge {

struct DType;
struct Layout;

struct DeleteHandle {
  void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
};
using Handle = std::unique_ptr<AtenTensorOpaque, DeleteHandle>;

// Tensor or Parameter itself, whose behaviour no user code has changed.
bool is_stock_tensor(PyObject* object);
bool is_tensor(PyObject* object);

// A borrowed tensor, for the length of one description.
class Tensor {
 public:
  explicit Tensor(PyObject* object) : object_(object) {}
  PyObject* get() const { return object_; }
  operator PyObject*() const { return object_; }

  // Whether a mode or a subclass would intercept its Python methods. Torch is asked once.
  bool is_intercepted() {
    if (intercepted_ < 0) intercepted_ = ask_if_intercepted();
    return intercepted_;
  }

 private:
  bool ask_if_intercepted() const;

  PyObject* object_;
  int intercepted_ = -1;
};

// An owning handle on the very tensor, whatever its kind and whichever modes are on.
Handle handle_of(PyObject* tensor);

// False where a shim that reads this tensor's sizes or storage would fail and print to stderr.
bool can_read_quietly(Tensor& tensor);

// These may run Python code, and so other threads. `handle` is null on the table route.
bool has_negative_bit(Tensor& tensor, AtenTensorHandle handle);
bool has_conjugate_bit(Tensor& tensor, AtenTensorHandle handle);

void increment_version(PyObject* tensor);

// Whether torch's DLPack exchange table is a much cheaper way to metadata than a handle.
bool prefers_table();

// Borrows the metadata, and copies copy-on-write storage. False, with no exception set, where the
// table cannot describe the tensor.
bool read_by_table(PyObject* tensor, dl::Tensor& out);

// The following take a tensor that is not intercepted.
Ref torch_dtype_of(PyObject* tensor);
int64_t storage_offset_of(PyObject* tensor);
// The UntypedStorage; null, with no exception set, where there is none.
Ref storage_of(PyObject* tensor);

// The address as an int; null, with no exception set, where the storage has no memory. Copies
// copy-on-write storage.
Ref base_of(PyObject* storage);

// Of type 0 where the device has no memory that an address can name.
dl::Device device_of(AtenTensorHandle handle);

// The native handle of torch's current stream on a CUDA or ROCm device.
uintptr_t current_gpu_stream(dl::Device device);

// Memory lent to torch. `release(context)` runs once, on any thread, when the last tensor goes.
struct Loan {
  void (*release)(void* context);
  void* context;
};

// A tensor over checked memory at `data`, which is not null. If this throws, the loan is not taken.
Ref tensor_over(void* data, const Layout& layout, const DType& dtype, Loan loan);

// The routes in use, for build_info().
Ref route_names();

void init_torch_routes();

}  // namespace bridge
