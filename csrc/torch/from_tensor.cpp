#include "torch/from_tensor.hpp"

#include <cinttypes>

#include "base/upcalls.hpp"
#include "torch/devices.hpp"
#include "torch/dtypes.hpp"

namespace bridge {
namespace {

// For a tensor with no plain memory. Python finds out which kind it is.
[[noreturn]] BRIDGE_COLD void refuse(PyObject* tensor) {
  // A failed shim may leave the exception of a subclass's method.
  clear_ordinary_error();
  throw NotPlain(as_utf8(upcalls.explain_refusal(tensor).get()));
}

[[noreturn]] BRIDGE_COLD void refuse_lazy_bit(const std::string& bit, const char* remedy) {
  throw NotPlain("the tensor has its " + bit +
                 " bit set, so its memory does not hold its values; call " + remedy + "() first");
}

[[noreturn]] BRIDGE_COLD void refuse_moved() {
  reject("the tensor's storage was resized or moved after it was viewed; make a new view");
}

Ref check_storage(const Anchor& anchor) {
  PyObject* storage = anchor.holder_if_made();
  Ref base = pytorch.data_ptr.or_null(storage);
  if (!base || as_address(base.get()) != anchor.address() ||
      pytorch.storage_size(storage) < anchor.needed()) {
    refuse_moved();
  }
  return base;
}

bool read_pointer(AtenTensorHandle handle, bool readonly, uintptr_t& out) {
  void* data = nullptr;
  const bool failed = readonly ? torch_get_const_data_ptr(handle, const_cast<const void**>(&data))
                               : torch_get_mutable_data_ptr(handle, &data);
  out = reinterpret_cast<uintptr_t>(data);
  return !failed;
}

// The token is a new tensor on the storage, and the address is the first element's. No mode sees
// that tensor, and it can leave copy-on-write storage shared.
template <bool ReadOnly>
constexpr Watcher kAlias = {
    [](const Anchor& anchor) {
      const auto alias = static_cast<AtenTensorHandle>(anchor.token());
      int64_t size;
      uintptr_t data;
      if (anchor.needed() && (aoti_torch_get_storage_size(alias, &size) || size < anchor.needed() ||
                              !read_pointer(alias, ReadOnly, data) || data != anchor.address())) {
        refuse_moved();
      }
      return Ref();
    },
    [](void* alias) { DeleteHandle()(static_cast<AtenTensorHandle>(alias)); }};

void* alias_of(void* handle) {
  AtenTensorHandle alias;
  if (aoti_torch__reinterpret_tensor(static_cast<AtenTensorHandle>(handle), 0, nullptr, nullptr, 0,
                                     &alias)) {
    reject("torch cannot share this tensor's storage; pass a clone()");
  }
  return alias;
}

// For the length of an operator's call. The token is the tensor's own handle.
constexpr Watcher kOwnHandle = {kAlias<false>.check, kAlias<false>.free_token, alias_of,
                                &kAlias<false>};

void read_metadata(PyObject* tensor, AtenTensorHandle handle, Array& out) {
  int64_t ndim, *shape, *strides;
  int32_t code;
  const dl::Device device = device_of(handle);
  if (!device.type || aoti_torch_get_dim(handle, &ndim) || aoti_torch_get_sizes(handle, &shape) ||
      aoti_torch_get_strides(handle, &strides) || aoti_torch_get_dtype(handle, &code)) {
    refuse(tensor);
  }
  const DType* dtype = dtype_of_torch_code(code);
  if (!dtype) refuse(tensor);
  out.layout.axes.assign(ndim, shape, strides);
  out.layout.device = device;
  out.tensor_identity = shape;
  out.set_dtype(*dtype);
}

// Checks that the storage holds every element, reads the pointer, and anchors the memory if it is
// to be held. Returns the bytes of storage that are needed.
int64_t read_memory(Tensor& tensor, AtenTensorHandle handle, Access access, Array& out) {
  Layout& layout = out.layout;
  int64_t size, offset, needed;
  if (aoti_torch_get_storage_size(handle, &size) ||
      aoti_torch_get_storage_offset(handle, &offset)) {
    refuse(tensor);
  }
  const Extent extent = layout.measure();
  if (extent.empty()) {
    // With no element there is no pointer to show that a subclass has no memory.
    if (!tensor.is_stock() && truth(upcalls.is_hollow(tensor.get()))) refuse(tensor);
    layout.data = 0;
    return 0;
  }
  if (multiply_overflows(offset, layout.itemsize, offset) ||
      add_overflows(offset, extent.high, needed) || offset < -extent.low) {
    reject("the tensor's offset and strides reach outside any storage");
  }
  if (size < needed) {
    reject("the tensor's storage has %" PRId64 " bytes but its elements need %" PRId64
           ": the storage was freed or shrunk, as FSDP leaves a parameter; unshard it, or resize "
           "the storage, first",
           size, needed);
  }

  // Torch adds the offset even to a null base, so only the base tells whether there is memory.
  const auto read_base = [&](bool readonly) {
    if (!read_pointer(handle, readonly, layout.data) ||
        layout.data == static_cast<uintptr_t>(offset)) {
      refuse(tensor);
    }
    return layout.data - offset;
  };
  // A subclass is read through the constant pointer first: the mutable one warns on a FakeTensor.
  if (!tensor.is_stock()) read_base(true);
  const uintptr_t base = read_base(access.readonly);

  if (!access.hold) return needed;
  // A new tensor has no storage object yet, and making one costs more than an alias.
  if (!access.readonly && !access.handle && tensor.is_stock() && pytorch.untyped_storage &&
      tensor.is_direct()) {
    if (Ref storage = pytorch.untyped_storage.or_null(tensor)) {
      out.anchor.watch(kStorage, std::move(storage), nullptr, base, needed);
      return needed;
    }
  }
  out.anchor.watch(access.readonly ? kAlias<true> : kAlias<false>, Ref(), alias_of(handle),
                   layout.data, needed);
  return needed;
}

void describe_by_handle(Tensor& tensor, Access access, Array& out) {
  if (!shims_fail_quietly() && !fallbacks.is_safe_for_shims(tensor, access)) refuse(tensor);
  Handle owned = access.handle ? nullptr : handle_of(tensor);
  const AtenTensorHandle handle = owned ? owned.get() : access.handle;
  // The bit checks may let other threads run, so neither comes between the sizes and the pointer.
  if (access.checked && has_negative_bit(tensor, handle))
    refuse_lazy_bit("negative", "resolve_neg");
  int64_t* sizes;
  // No mode sees the shim allocate on the host, so there a new tensor is just as it was planned.
  if (access.handle && out.layout.device == kHost && !aoti_torch_get_sizes(handle, &sizes)) {
    out.tensor_identity = sizes;
  } else {
    read_metadata(tensor, handle, out);
  }
  if (access.route != Route::kNone && !access.readonly) {
    const int64_t needed = read_memory(tensor, handle, {false, false}, out);
    if (needed) out.anchor.watch(kOwnHandle, Ref(), owned.release(), out.layout.data, needed);
  } else if (access.checked || access.hold) {
    read_memory(tensor, handle, access, out);
  } else if (!read_pointer(handle, access.readonly, out.layout.data)) {
    refuse(tensor);
  }
  if (access.checked) check_conjugate_bit(tensor, handle, *out.dtype);
}

BRIDGE_INLINE void describe_by_best_route(Tensor& tensor, Access access, Array& out) {
  if (access.route == Route::kFastPath || (access.has_no_mode && tensor.is_stock()))
    tensor.assume_direct();
  if (has_cheap_handles() || !fallbacks.describe(tensor, access, out)) {
    describe_by_handle(tensor, access, out);
  }
}

BRIDGE_NOINLINE BRIDGE_FLAT void describe_subclass(PyObject* object, Access access, Array& out) {
  Tensor tensor(object, false);
  if (pytorch.read_only_type)
    access.readonly |= PyType_IsSubtype(Py_TYPE(object), pytorch.read_only_type) != 0;
  out.readonly = access.readonly;
  if (has_bit_shims() || access.route == Route::kFastPath ||
      tensor.calls() != Tensor::Calls::kOverridden) {
    return describe_by_best_route(tensor, access, out);
  }
  tensor.without_override([&] { describe_by_best_route(tensor, access, out); });
}

}  // namespace

const Watcher kStorage = {check_storage, nullptr};

void check_conjugate_bit(Tensor& tensor, AtenTensorHandle handle, const DType& dtype) {
  if (dtype.is_complex && has_conjugate_bit(tensor, handle)) {
    refuse_lazy_bit("conjugate", "resolve_conj");
  }
}

void describe_tensor(PyObject* object, Access access, Array& out) {
  if (is_stock_tensor(object)) {
    Tensor tensor(object, true);
    out.readonly = access.readonly;
    describe_by_best_route(tensor, access, out);
  } else {
    describe_subclass(object, access, out);
  }
  out.origin = Ref::share(object);
  out.is_tensor = true;
  if (!out.tensor_identity) out.tensor_identity = object;
}

BRIDGE_FLAT void describe_new_tensor(Handle owned, Array& out) {
  const AtenTensorHandle handle = owned.get();
  out.source = out.origin = object_of_handle(handle);
  Tensor tensor(out.source.get(), true);
  int64_t* sizes;
  if (out.layout.device == kHost && !aoti_torch_get_sizes(handle, &sizes)) {
    out.tensor_identity = sizes;
  } else {
    read_metadata(tensor, handle, out);
  }
  const int64_t needed = read_memory(tensor, handle, {false, false}, out);
  out.anchor.watch(kOwnHandle, Ref(), owned.release(), out.layout.data, needed);
  out.is_tensor = true;
  out.readonly = false;
}

Ref storage_or_alias(const Array& array) {
  const Ref holder = array.anchor.holder();
  void* alias = array.anchor.token();
  return alias ? object_of_handle(static_cast<AtenTensorHandle>(alias)) : holder;
}

}  // namespace bridge
