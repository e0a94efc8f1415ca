#include "api/c_api.hpp"

#include "api/binding.hpp"
#include "api/kernels.hpp"
#include "base/gil.hpp"
#include "core/view_object.hpp"
#include "cuda/launch.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"
#include "torch/identity.hpp"
#include "torch/notices.hpp"
#include "torch/to_tensor.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

static_assert(kMaxRank == TORCHBRIDGE_MAX_RANK);

constexpr uint32_t kKnownFlags = TORCHBRIDGE_READONLY | TORCHBRIDGE_WRITES | TORCHBRIDGE_UNCHECKED;

BRIDGE_INLINE void check_flags(uint32_t flags) {
  if (flags & ~kKnownFlags) fail(PyExc_ValueError, "unknown flags 0x%x", flags & ~kKnownFlags);
}

// All that comes before the side effects.
BRIDGE_INLINE void read(PyObject* object, uint32_t flags, bool hold, torchbridge_array* out,
                        Array& array) {
  require_argument(out, "out");
  out->owner = nullptr;
  require_argument(object, "object");
  check_flags(flags);
  StreamRequest request;
  Access access = {(flags & TORCHBRIDGE_READONLY) != 0, hold, !(flags & TORCHBRIDGE_UNCHECKED)};
  access.changes_tensors = flags & TORCHBRIDGE_WRITES;
  describe(object, access, request, array);
}

BRIDGE_NOINLINE void check_write(const char* name, Array& array) {
  array.layout.measure();  // An unchecked borrow has not done that.
  resolve_readonly(array);
  require_writable(name, array);
  if (array.tensor() != array.source.get()) check_markable(array);
}

void take_effect(const Array& array, uint32_t flags) {
  StreamRequest().wait(array);
  if (flags & TORCHBRIDGE_WRITES && array.tensor()) mark_modified(array.tensor());
}

void fill(PyObject* object, uint32_t flags, bool hold, torchbridge_array* out) {
  Array array;
  read(object, flags, hold, out, array);
  if (flags & TORCHBRIDGE_WRITES) check_write(nullptr, array);
  take_effect(array, flags);
  write_snapshot(array, *out);
  // The caller's own reference keeps a borrowed tensor, which leaves nothing to release.
  if (hold || array.tensor() != object) {
    out->owner = Ref(array.anchor.holder()).release();
  }
}

BRIDGE_FLAT void borrow(PyObject* object, uint32_t flags, torchbridge_array* out) {
  fill(object, flags, false, out);
}

void acquire(PyObject* object, uint32_t flags, torchbridge_array* out) {
  fill(object, flags, true, out);
}

void check_demand(const char* name, const torchbridge_demand& demand, Array& array) {
  if (demand.dtype && demand.dtype != array.dtype->dlpack.packed()) {
    fail_dtype(name, require_dtype(demand.dtype).name, array);
  }
  if (demand.ndim >= 0 && demand.ndim != array.layout.axes.ndim()) {
    fail_rank(name, std::to_string(demand.ndim), array);
  }
  if (demand.device_type && demand.device_type != array.layout.device.type) {
    blaming_arguments([&] { check_device({demand.device_type, 0}); });
    const int32_t type = compute_device({demand.device_type, 0}).type;
    require_device(name, {type == dl::kCuda ? gpu_type : type, kAny}, array);
  }
  if (demand.align & (demand.align - 1)) fail_for(name, "align must be a power of two, or 0");
  if (demand.align) require_alignment(name, demand.align, array);
  if (demand.flags & TORCHBRIDGE_WRITES) check_write(name, array);
}

// What is pending is a tensor that only needs marking, or else a view.
BRIDGE_FLAT void take(PyObject* object, const char* name, const torchbridge_demand* demand,
                      torchbridge_array* out, PyObject** pending) {
  if (out) out->owner = nullptr;
  require_argument(pending, "pending");
  *pending = nullptr;
  require_argument(demand, "demand");
  Array array;
  read(object, demand->flags, true, out, array);
  check_demand(name, *demand, array);
  Ref holder = array.anchor.holder();
  if (needs_wait(array.streams.producer, array.streams.ready)) {
    *pending = view_of(array).release();
  } else if (demand->flags & TORCHBRIDGE_WRITES) {
    *pending = Ref::share(array.tensor()).release();
  }
  write_snapshot(array, *out);
  out->owner = holder.release();
}

void commit(PyObject* pending, uint32_t flags) {
  if (!pending) return;
  check_flags(flags);
  if (is_tensor(pending)) return mark_modified(pending);
  if (!is_view(pending)) {
    fail(PyExc_TypeError, "expected what take left pending, got %U", type_name(pending).get());
  }
  take_effect(live_array(pending), flags);
}

void drop_object(PyObject* object) {
  if (object) drop_anywhere(object);
}

void release(torchbridge_array* array) {
  if (array && array->owner) drop_anywhere(std::exchange(array->owner, nullptr));
}

void stream_of(torchbridge_device device, void** out) {
  require_argument(out, "out");
  const dl::Device place = {device.type, device.id};
  blaming_arguments([&] { check_device(place); });
  *out = is_host(place) ? nullptr : stream_pointer(current_stream(place));
}

Ref allocate(uint32_t dtype, torchbridge_device device, int32_t ndim, const int64_t* shape) {
  Array array;
  plan_tensor(require_dtype(dtype), {device.type, device.id}, ndim, shape, array);
  notice_tracer(true);
  return allocate_tensor(array);
}

Ref wrap(void* data, uint32_t dtype, torchbridge_device device, int32_t ndim, const int64_t* shape,
         const int64_t* strides, void (*deleter)(void*), void* context) {
  const DType& type = require_dtype(dtype);
  Layout layout;
  layout.data = reinterpret_cast<uintptr_t>(data);
  layout.device = {device.type, device.id};
  layout.itemsize = type.itemsize;
  blaming_arguments([&] { layout.axes.assign(ndim, shape, strides); });
  return wrap_memory(layout, type, {deleter ? deleter : [](void*) {}, context});
}

void tensor_handle(PyObject* tensor, AtenTensorOpaque** out) {
  require_argument(tensor, "tensor");
  require_argument(out, "out");
  if (!is_tensor(tensor)) {
    fail(PyExc_TypeError, "expected a torch.Tensor, got %U", type_name(tensor).get());
  }
  *out = handle_of(tensor).release();
}

// The last handle on a tensor frees its Python object, so the same rules hold as for a reference.
void release_handle(AtenTensorOpaque* handle) {
  if (!handle) return;
  if (GilScope gil{}) DeleteHandle()(handle);
}

Ref allocate_array(uint32_t dtype, torchbridge_device device, int32_t ndim, const int64_t* shape,
                   torchbridge_array* out) {
  require_argument(out, "out");
  out->owner = nullptr;
  Array array;
  plan_tensor(require_dtype(dtype), {device.type, device.id}, ndim, shape, array);
  allocate_tensor(array, 1, false);
  if (!is_host(array.layout.device)) StreamRequest().choose_for_tensor(array);
  notice_tracer(true);
  write_snapshot(array, *out);
  return array.source;
}

void enter_device(torchbridge_device device, void** out) {
  require_argument(out, "guard");
  *out = nullptr;
  const dl::Device place = {device.type, device.id};
  blaming_arguments([&] { check_device(place); });
  if (is_host(place)) return;
  auto guard = std::make_unique<LaunchGuard>(place);
  if (guard->has_anything_to_undo()) *out = guard.release();
}

void leave_device(void* guard) { delete static_cast<LaunchGuard*>(guard); }

const char* dtype_name(uint32_t code) {
  const DType* dtype = dtype_of_dlpack(code);
  return dtype ? dtype->name.c_str() : nullptr;
}

void as_dltensor(const torchbridge_array* array, void* out) {
  require_argument(array, "array");
  require_argument(out, "out");
  if (array->ndim < 0) fail(PyExc_ValueError, "this argument is absent; test its ndim first");
  const DType* dtype = dtype_of_dlpack(array->dtype);
  if (!dtype) reject("DLPack has no name for this array's dtype; pass it as an unsigned integer");
  *static_cast<dl::Tensor*>(out) = {array->data,
                                    {array->device.type, array->device.id},
                                    array->ndim,
                                    dtype->dlpack,
                                    const_cast<int64_t*>(array->shape),
                                    const_cast<int64_t*>(array->strides),
                                    0};
}

constexpr torchbridge_api kApi = {
    TORCHBRIDGE_API_MAJOR, TORCHBRIDGE_API_MINOR, sizeof(torchbridge_api),
    // 1.0
    edge<borrow>, edge<acquire>, release, edge<stream_of>, edge<allocate>, edge<wrap>,
    edge<tensor_handle>, release_handle,
    // 1.1
    edge<take>, edge<commit>, drop_object, edge<allocate_array>, edge<enter_device>, leave_device,
    dtype_name, edge<as_dltensor>, edge<declare_in_c>, edge<bind_in_c>, bound_dimension,
    edge<bound_outputs>, edge<unbind>,
    // 1.2
    edge<declare_parameters>, bound_items, set_dimension, edge<define_operator>, fail_call,
    parallel_for};

}  // namespace

const DType& require_dtype(uint32_t code) {
  const DType* dtype = dtype_of_dlpack(code);
  if (!dtype) {
    fail(PyExc_ValueError, "0x%x names no dtype; pass a constant such as TORCHBRIDGE_FLOAT32",
         code);
  }
  return *dtype;
}

Ref c_api_capsule() {
  return own(PyCapsule_New(const_cast<torchbridge_api*>(&kApi), TORCHBRIDGE_CAPSULE, nullptr));
}

}  // namespace bridge
