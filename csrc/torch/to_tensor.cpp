#include "torch/to_tensor.hpp"

#include <algorithm>

#include "base/upcalls.hpp"
#include "torch/checking.hpp"
#include "torch/devices.hpp"
#include "torch/dtypes.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {
namespace {

constexpr const char* kRefusedMemory = "torch refused the memory";

// Torch may or may not run a deleter when it fails, so this belongs to torch only once there is a
// tensor, and the borrowed counts only once that tensor is sure to reach the caller.
struct PendingRelease {
  BorrowedMemory borrowed;
  bool owned_by_torch = false;
  bool taken = false;
  dl::Versioned managed{};

  static void end(void* self) {
    if (!static_cast<PendingRelease*>(self)->owned_by_torch) return;
    const std::unique_ptr<PendingRelease> pending(static_cast<PendingRelease*>(self));
    if (pending->taken) pending->borrowed.release(pending->borrowed.context);
  }
};

Ref tensor_by_shim(void* data, const Layout& layout, const DType& dtype, PendingRelease* pending) {
  AtenTensorHandle made;
  if (torch_from_blob(
          data, layout.axes.ndim(), layout.axes.shape(), layout.axes.strides(), 0,
          torch_code(dtype), torch_code(kHost), -1, &made, aoti_torch_layout_strided(), nullptr, 0,
          [](void*, void* context) { PendingRelease::end(context); }, pending)) {
    fail_in_shim(kRefusedMemory);
  }
  return object_of_handle(Handle(made).get());
}

Ref tensor_by_table(void* data, const Layout& layout, const DType& dtype, PendingRelease* pending) {
  const dl::DataType same_size = {dl::kUInt, static_cast<uint8_t>(8 * dtype.itemsize), 1};
  pending->managed = {
      dl::kVersion,
      pending,
      [](dl::Versioned* managed) { PendingRelease::end(managed->context); },
      0,
      {data, compute_device(layout.device), layout.axes.ndim(),
       dtype.travels_by_dlpack() ? dtype.dlpack : same_size,
       const_cast<int64_t*>(layout.axes.shape()), const_cast<int64_t*>(layout.axes.strides()), 0}};
  void* made;
  if (torch_table().import_owned(&pending->managed, &made)) {
    fail_from_pending(PyExc_BufferError, kRefusedMemory);
  }
  return Ref::steal(static_cast<PyObject*>(made));
}

// `data` is not null: given that, torch would allocate, and never run the deleter.
Ref tensor_over(void* data, const Layout& layout, const DType& dtype, BorrowedMemory borrowed) {
  auto pending = std::make_unique<PendingRelease>(PendingRelease{borrowed});
  // The shim would ask a device pointer for its device, and refuse a peer's memory or a backend
  // that cannot say. The table takes our word, on every release.
  const bool by_shim = has_cheap_handles() && is_host(layout.device);
  Ref tensor = (by_shim ? tensor_by_shim : tensor_by_table)(data, layout, dtype, pending.get());
  PendingRelease* kept_by_tensor = pending.release();
  kept_by_tensor->owned_by_torch = true;
  if (!by_shim && !dtype.travels_by_dlpack()) tensor = upcalls.retype(tensor, torch_dtype(dtype));
  kept_by_tensor->taken = true;
  return tensor;
}

// Torch takes no negative stride, not even on an axis that is never stepped along.
Layout without_idle_negative_strides(Layout layout, const char* remedy) {
  for (int axis = 0; axis < layout.axes.ndim(); ++axis) {
    if (layout.axes.strides()[axis] >= 0) continue;
    if (layout.axes.shape()[axis] > 1 && layout.size() > 0) {
      reject("axis %d has a negative stride, which a torch tensor cannot have; %s", axis, remedy);
    }
    layout.axes.strides()[axis] = 1;
  }
  return layout;
}

// Null where Python must do it, since only there does torch warn, fill or fail properly.
Handle allocate_by_shim(const Layout& layout, const DType& dtype) {
  // A shim that fails noisily serves only where it is unlikely to, and the saving matters.
  constexpr int64_t kLarge = 1 << 24;
  if (dtype.is_complex || (!shims_fail_quietly() && layout.measure().high > kLarge)) return nullptr;
  const dl::Device device = compute_device(layout.device);
  // On the host the shim skips the dispatcher, and so the kernel that fills new memory for
  // deterministic programs.
  const TorchName& fills = pytorch.is_deterministic;
  if (device == kHost && (guarded_address || !fills || call(fills.get()).get() != Py_False)) {
    return nullptr;
  }
  AtenTensorHandle made;
  if (aoti_torch_empty_strided(layout.axes.ndim(), layout.axes.shape(), layout.axes.strides(),
                               torch_code(dtype), torch_code(device), device.id, &made)) {
    if (PyErr_Occurred()) throw PythonError{};
    return nullptr;
  }
  return Handle(made);
}

// Also gives its handle, if one was made on the way.
Ref new_tensor(const Layout& layout, const DType& dtype, uintptr_t align, Handle& handle,
               Stream stream = kNoStream, bool is_traceable = false) {
  blaming_arguments([&] { require_torch_dtype(dtype); });
  require_usable(layout.device);
  const bool pinned = is_host(layout.device) && layout.device.type != dl::kCpu;
  const bool ordinary = !pinned && align <= kAllocatorAlignment && stream == kNoStream;
  if (ordinary && has_cheap_handles() && (handle = allocate_by_shim(layout, dtype))) {
    return object_of_handle(handle.get());
  }
  const Ref shape = int_tuple(layout.axes.shape(), layout.axes.ndim());
  const Ref strides = int_tuple(layout.axes.strides(), layout.axes.ndim());
  const Ref device = torch_device(layout.device);
  if (!ordinary) {
    return upcalls.empty(shape, strides, torch_dtype(dtype), device, boolean(pinned),
                         address(align), stream_object(stream), boolean(is_traceable));
  }
  PyObject* stack[] = {shape.get(), strides.get(), torch_dtype(dtype), device.get()};
  return own(vectorcall(pytorch.empty_strided.get(), stack, 2, pytorch.dtype_and_device));
}

}  // namespace

Ref share_with_torch(const Layout& layout, const DType& dtype, BorrowedMemory borrowed,
                     const char* remedy) {
  require_torch_dtype(dtype);
  const int64_t* strides = layout.axes.strides();
  if (std::any_of(strides, strides + layout.axes.ndim(), [](int64_t step) { return step < 0; })) {
    return share_with_torch(without_idle_negative_strides(layout, remedy), dtype, borrowed, remedy);
  }
  const bool empty = layout.size() == 0;
  if (!empty && layout.data & (dtype.itemsize - 1)) {
    reject("the pointer is misaligned: torch needs %s at a multiple of %d bytes; %s",
           dtype.name.c_str(), dtype.itemsize, remedy);
  }
  if (is_host(layout.device)) {
    return tensor_over(host_address(empty ? 0 : layout.data), layout, dtype, borrowed);
  }
  require_usable(layout.device);
  if (!empty) return tensor_over(reinterpret_cast<void*>(layout.data), layout, dtype, borrowed);
  Handle unused;
  Ref tensor = new_tensor(layout, dtype, 1, unused);
  borrowed.release(borrowed.context);
  return tensor;
}

Ref wrap_memory(const Layout& layout, const DType& dtype, BorrowedMemory borrowed) {
  blaming_arguments([&] { layout.check_foreign(); });
  require_usable(layout.device);
  return blaming_arguments(
      [&] { return share_with_torch(layout, dtype, borrowed, "copy the data first"); });
}

void allocate_tensor(Array& array, uintptr_t align, bool hold, Stream stream, bool is_traceable) {
  Handle handle;
  array.source = new_tensor(array.layout, *array.dtype, align, handle, stream, is_traceable);
  // A mode may have answered with a subclass, which needs every check.
  describe_tensor(array.source.get(),
                  {false, hold, !is_stock_tensor(array.source.get()), handle.get()}, array);
}

void allocate_in_operator(Array& array, uintptr_t align) {
  Handle handle;
  if (align <= kAllocatorAlignment && torch_dtype(*array.dtype) != Py_None &&
      (array.layout.device == kHost ||
       (array.layout.device.type == gpu_type && is_usable(array.layout.device)))) {
    handle = allocate_by_shim(array.layout, *array.dtype);
  }
  if (!handle) return allocate_tensor(array, align, true, kNoStream, true);
  describe_new_tensor(std::move(handle), array);
}

void plan_tensor(const DType& dtype, dl::Device device, int64_t ndim, const int64_t* shape,
                 Array& out) {
  out.set_dtype(dtype);
  out.layout.device = device;
  blaming_arguments([&] {
    check_device(device);
    out.layout.axes.assign(ndim, shape, nullptr);
    out.layout.measure();
  });
}

Ref allocate_tensor(const Array& planned) {
  Handle unused;
  return new_tensor(planned.layout, *planned.dtype, 1, unused);
}

}  // namespace bridge
