#include "c_api.hpp"

#include "describe.hpp"
#include "gil.hpp"
#include "to_torch.hpp"
#include "torchbridge.h"

namespace bridge {
namespace {

static_assert(TORCHBRIDGE_MAX_RANK == kMaxRank);

constexpr uint32_t kKnownFlags = TORCHBRIDGE_READONLY | TORCHBRIDGE_WRITES | TORCHBRIDGE_UNCHECKED;

void require_argument(const void* pointer, const char* name) {
  if (!pointer) fail(PyExc_ValueError, "%s is a null pointer", name);
}

const DType& require_dtype(uint32_t code) {
  const DType* dtype = dtype_of_dlpack(code);
  if (!dtype) {
    fail(PyExc_ValueError, "0x%x names no dtype; pass a constant such as TORCHBRIDGE_FLOAT32",
         code);
  }
  return *dtype;
}

void* stream_pointer(Stream stream) {
  return stream == kNoStream ? nullptr : reinterpret_cast<void*>(stream);
}

void check_writable(const Array& array) {
  if (array.readonly) fail(PyExc_ValueError, "expected writable memory, got a read-only array");
  array.layout.measure();
  if (array.layout.may_overlap_itself()) {
    fail(PyExc_ValueError,
         "expected writable memory that does not overlap itself; pass a contiguous array");
  }
}

int fill(PyObject* object, uint32_t flags, bool hold_storage, torchbridge_array* out) {
  return status_of([&] {
    require_argument(out, "out");
    out->owner = nullptr;
    require_argument(object, "object");
    if (flags & ~kKnownFlags) fail(PyExc_ValueError, "unknown flags 0x%x", flags & ~kKnownFlags);
    Access access;
    access.readonly = flags & TORCHBRIDGE_READONLY;
    access.checked = !(flags & TORCHBRIDGE_UNCHECKED);
    access.hold_storage = hold_storage;
    StreamRequest request;
    Array array;
    describe(object, access, request, array);
    if (flags & TORCHBRIDGE_WRITES) check_writable(array);
    request.wait(array, Rejoin::kNo);
    if (flags & TORCHBRIDGE_WRITES) array.mark_modified();

    const Layout& layout = array.layout;
    out->data = reinterpret_cast<void*>(layout.data);
    out->stream = stream_pointer(array.streams.ready);
    out->device = {layout.device.type, layout.device.id};
    out->dtype = array.dtype->dlpack.packed();
    out->itemsize = layout.itemsize;
    out->ndim = layout.axes.ndim();
    out->readonly = array.readonly;
    for (int axis = 0; axis < out->ndim; ++axis) {
      out->shape[axis] = layout.axes.shape()[axis];
      out->strides[axis] = layout.axes.strides()[axis];
    }
    // The caller's own reference keeps a borrowed tensor, which leaves nothing to release.
    if (hold_storage || array.tensor.get() != object) {
      out->owner = Ref(array.anchor.holder()).release();
    }
  });
}

int borrow(PyObject* object, uint32_t flags, torchbridge_array* out) {
  return fill(object, flags, false, out);
}

int acquire(PyObject* object, uint32_t flags, torchbridge_array* out) {
  return fill(object, flags, true, out);
}

void release(torchbridge_array* array) {
  if (array && array->owner) drop_anywhere(std::exchange(array->owner, nullptr));
}

int stream_of(torchbridge_device device, void** out) {
  return status_of([&] {
    require_argument(out, "out");
    const dl::Device place = {device.type, device.id};
    blaming_arguments([&] { check_device(place); });
    *out = is_host(place) ? nullptr : stream_pointer(current_stream(place));
  });
}

PyObject* allocate(uint32_t dtype, torchbridge_device device, int32_t ndim, const int64_t* shape) {
  return object_of(
      [&] { return allocate_tensor(require_dtype(dtype), {device.type, device.id}, ndim, shape); });
}

PyObject* wrap(void* data, uint32_t dtype, torchbridge_device device, int32_t ndim,
               const int64_t* shape, const int64_t* strides, void (*deleter)(void*),
               void* context) {
  return object_of([&] {
    const DType& type = require_dtype(dtype);
    Layout layout;
    layout.data = reinterpret_cast<uintptr_t>(data);
    layout.device = {device.type, device.id};
    layout.itemsize = type.itemsize;
    blaming_arguments([&] { layout.axes.assign(ndim, shape, strides); });
    return wrap_memory(layout, type, {deleter ? deleter : [](void*) {}, context});
  });
}

int tensor_handle(PyObject* tensor, AtenTensorOpaque** out) {
  return status_of([&] {
    require_argument(tensor, "tensor");
    require_argument(out, "out");
    if (!is_tensor(tensor)) {
      fail(PyExc_TypeError, "expected a torch.Tensor, got %U", type_name(tensor).get());
    }
    *out = handle_of(tensor).release();
  });
}

// The last handle on a tensor frees its Python object, so the same rules hold as for a reference.
void release_handle(AtenTensorOpaque* handle) {
  if (!handle) return;
  if (GilScope gil{}) DeleteHandle()(handle);
}

constexpr torchbridge_api kApi = {
    TORCHBRIDGE_API_MAJOR,
    TORCHBRIDGE_API_MINOR,
    sizeof(torchbridge_api),
    borrow,
    acquire,
    release,
    stream_of,
    allocate,
    wrap,
    tensor_handle,
    release_handle,
};

}  // namespace

Ref c_api_capsule() {
  return own(PyCapsule_New(const_cast<torchbridge_api*>(&kApi), TORCHBRIDGE_CAPSULE, nullptr));
}

}  // namespace bridge
