// A torch tensor to an Array, with the checks that make its pointer exact.
#include "describe.hpp"

namespace bridge {
namespace {

// For a tensor with no plain memory. Python finds out which kind it is.
[[noreturn, gnu::cold]] void refuse(PyObject* tensor) {
  PyErr_Clear();  // A failed shim may leave the exception of a subclass's method.
  static Hook explain("torchbridge._refusals", "explain");
  fail(PyExc_BufferError, "%U", explain("(O)", tensor).get());
}

[[noreturn, gnu::cold]] void refuse_lazy_bit(const char* bit, const char* remedy) {
  fail(PyExc_BufferError,
       "the tensor has its %s bit set, so its memory does not hold its values; call %s() first",
       bit, remedy);
}

void check_negative_bit(Tensor& tensor, AtenTensorHandle handle) {
  if (has_negative_bit(tensor, handle)) refuse_lazy_bit("negative", "resolve_neg");
}

void check_conjugate_bit(Tensor& tensor, AtenTensorHandle handle, const DType& dtype) {
  if (dtype.is_complex && has_conjugate_bit(tensor, handle)) {
    refuse_lazy_bit("conjugate", "resolve_conj");
  }
}

// The table gives uint4 and its kin the spelling of 8-bit integers.
const DType* dtype_by_table(PyObject* tensor, dl::DataType dtype) {
  const bool ambiguous = dtype.bits == 8 && (dtype.code == dl::kInt || dtype.code == dl::kUInt);
  return ambiguous ? dtype_of_torch(torch_dtype_of(tensor).get()) : dtype_of_dlpack(dtype.packed());
}

// Which bytes of its storage a tensor with elements uses.
struct Usage {
  int64_t offset;  // Of the first element.
  int64_t needed;

  Usage(int64_t element_offset, int64_t itemsize, Extent extent) {
    if (__builtin_mul_overflow(element_offset, itemsize, &offset) ||
        __builtin_add_overflow(offset, extent.high, &needed) || offset < -extent.low) {
      reject("the tensor's offset and strides reach outside any storage");
    }
  }

  // Torch adds the offset even to a null base, so only this tells whether there is memory.
  uintptr_t base(uintptr_t data) const { return data - offset; }
};

bool read_metadata_by_table(PyObject* tensor, Array& out) {
  dl::Tensor read;
  if (!read_by_table(tensor, read)) return false;
  const int32_t device = read.device.type;
  if (device != dl::kCpu && device != dl::kCuda && device != dl::kRocm) return false;
  out.layout.axes.assign(read.ndim, read.shape, read.strides);
  out.layout.data = reinterpret_cast<uintptr_t>(read.data) + read.byte_offset;
  out.layout.device = read.device;
  const DType* dtype = dtype_by_table(tensor, read.dtype);
  if (dtype) out.set_dtype(*dtype);
  return dtype;
}

// The short way for an ordinary tensor on a torch with no handle shim. Returns false at anything
// unusual, so that describe_by_handle() alone words the refusals.
bool describe_by_table(Tensor& tensor, Access access, Array& out) {
  if (access.readonly || !is_stock_tensor(tensor) || tensor.is_intercepted()) return false;
  if (!access.checked && !access.hold_storage) return read_metadata_by_table(tensor, out);
  // First, because it lets other threads run.
  if (access.checked && has_negative_bit(tensor, nullptr)) return false;
  Ref storage = storage_of(tensor);
  if (!storage || !read_metadata_by_table(tensor, out)) return false;

  const Extent extent = out.layout.measure();
  if (!extent.empty()) {
    const Usage usage(storage_offset_of(tensor), out.layout.itemsize, extent);
    const uintptr_t base = usage.base(out.layout.data);
    if (!base || PyObject_Size(storage.get()) < usage.needed) return false;
    out.anchor.hold_storage(std::move(storage), base, usage.needed);
  }
  if (access.checked) check_conjugate_bit(tensor, nullptr, *out.dtype);
  return true;
}

const DType& dtype_by_handle(PyObject* tensor, AtenTensorHandle handle) {
  int32_t code;
  const DType* dtype = aoti_torch_get_dtype(handle, &code) ? nullptr : dtype_of_torch_code(code);
  if (!dtype) refuse(tensor);
  return *dtype;
}

uintptr_t data_by_handle(PyObject* tensor, AtenTensorHandle handle, bool readonly) {
  void* data;
  if (readonly ? torch_get_const_data_ptr(handle, const_cast<const void**>(&data))
               : torch_get_mutable_data_ptr(handle, &data)) {
    refuse(tensor);
  }
  return reinterpret_cast<uintptr_t>(data);
}

void read_metadata(PyObject* tensor, AtenTensorHandle handle, Array& out) {
  int64_t ndim, *shape, *strides;
  const dl::Device device = device_of(handle);
  if (!device.type || aoti_torch_get_dim(handle, &ndim) || aoti_torch_get_sizes(handle, &shape) ||
      aoti_torch_get_strides(handle, &strides)) {
    refuse(tensor);
  }
  out.layout.axes.assign(ndim, shape, strides);
  out.layout.device = device;
  out.set_dtype(dtype_by_handle(tensor, handle));
}

[[noreturn, gnu::cold]] void refuse_small_storage(int64_t size, int64_t needed) {
  fail(PyExc_BufferError,
       "the tensor's storage has %lld bytes but its elements need %lld: the storage was freed or "
       "shrunk, as FSDP leaves a parameter; unshard it, or resize the storage, first",
       static_cast<long long>(size), static_cast<long long>(needed));
}

// Checks that the storage holds every element, reads the pointer, and anchors the memory.
void read_memory(Tensor& tensor, AtenTensorHandle handle, Access access, Array& out) {
  Layout& layout = out.layout;
  int64_t size, offset;
  if (aoti_torch_get_storage_size(handle, &size) ||
      aoti_torch_get_storage_offset(handle, &offset)) {
    refuse(tensor);
  }
  const Extent extent = layout.measure();
  const bool stock = is_stock_tensor(tensor);
  if (extent.empty()) {
    // With no element there is no pointer to show that a subclass has no memory.
    static Hook is_hollow("torchbridge._refusals", "is_hollow");
    if (!stock && truth(is_hollow("(O)", tensor.get()).get())) refuse(tensor);
    layout.data = 0;
    return;
  }
  const Usage usage(offset, layout.itemsize, extent);
  if (size < usage.needed) refuse_small_storage(size, usage.needed);

  // A subclass is read through the constant pointer first: the mutable one warns on a FakeTensor.
  if (!stock && !usage.base(data_by_handle(tensor, handle, true))) refuse(tensor);
  layout.data = data_by_handle(tensor, handle, access.readonly);
  const uintptr_t base = usage.base(layout.data);
  if (!base) refuse(tensor);

  if (!access.hold_storage) return;
  if (!access.readonly && !tensor.is_intercepted()) {
    if (Ref storage = storage_of(tensor)) {
      return out.anchor.hold_storage(std::move(storage), base, usage.needed);
    }
  }
  out.anchor.hold_alias(handle, access.readonly, layout.data, usage.needed);
}

void describe_by_handle(Tensor& tensor, Access access, Array& out) {
  if (!can_read_quietly(tensor)) refuse(tensor);
  const Handle owned = handle_of(tensor);
  const AtenTensorHandle handle = owned.get();
  // The bit checks may let other threads run, so neither comes between the sizes and the pointer.
  if (access.checked) check_negative_bit(tensor, handle);
  read_metadata(tensor, handle, out);
  if (access.checked || access.hold_storage) {
    read_memory(tensor, handle, access, out);
  } else {
    out.layout.data = data_by_handle(tensor, handle, access.readonly);
  }
  if (access.checked) check_conjugate_bit(tensor, handle, *out.dtype);
}

}  // namespace

void describe_tensor(PyObject* object, Access access, Array& out) {
  Tensor tensor(object);
  if (prefers_table() && describe_by_table(tensor, access, out)) return;
  describe_by_handle(tensor, access, out);
}

}  // namespace bridge
