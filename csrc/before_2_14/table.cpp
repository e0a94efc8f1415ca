// Handles are costly, so torch's DLPack exchange table gives an ordinary tensor's metadata.
#include "base/upcalls.hpp"
#include "before_2_14/init.hpp"
#include "torch/dtypes.hpp"
#include "torch/from_tensor.hpp"

namespace bridge::before_2_14 {
namespace {

TorchName dtype_of_tensor, is_nested, storage_offset, filename;

// Borrows the metadata, and copies copy-on-write storage.
bool read_by_table(PyObject* tensor, dl::Tensor& out) {
  if (torch_table().export_borrowed(tensor, &out) == 0) return true;
  PyErr_Clear();
  return false;
}

bool read_metadata_by_table(PyObject* tensor, Array& out) {
  dl::Tensor read;
  if (!read_by_table(tensor, read)) return false;
  if (read.device.type != dl::kCpu && read.device.type != gpu_type) return false;
  out.layout.axes.assign(read.ndim, read.shape, read.strides);
  out.layout.data = reinterpret_cast<uintptr_t>(read.data) + read.byte_offset;
  out.layout.device = read.device;
  out.tensor_identity = read.shape;
  // The table gives uint4 and its kin the spelling of 8-bit integers.
  const bool ambiguous = read.dtype.bits == 8 && read.dtype.code <= dl::kUInt;
  const DType* dtype = ambiguous ? dtype_of_torch(own(dtype_of_tensor(tensor)).get())
                                 : dtype_of_dlpack(read.dtype.packed());
  if (dtype) out.set_dtype(*dtype);
  return dtype;
}

BRIDGE_FLAT bool describe_by_table(Tensor& tensor, Access access, Array& out) {
  if (access.readonly || !tensor.is_direct() || tensor.handles_own_operators()) return false;
  if (!access.checked && !access.hold) return read_metadata_by_table(tensor, out);
  // First, because it lets other threads run.
  if (access.checked && has_negative_bit(tensor, nullptr)) return false;
  Ref storage = pytorch.untyped_storage.or_null(tensor);
  if (!storage || !read_metadata_by_table(tensor, out)) return false;

  const Extent extent = out.layout.measure();
  if (extent.empty()) {
    if (!tensor.is_stock()) return false;
  } else {
    // Either call gives both. The first is the cheaper, but a subclass pays extra for each method.
    const uintptr_t data = out.layout.data;
    const uintptr_t base =
        tensor.is_stock()
            ? data - as_address(own(storage_offset(tensor)).get()) * out.layout.itemsize
            : as_address(own(pytorch.data_ptr(storage.get())).get());
    const auto offset = static_cast<int64_t>(data - base);
    int64_t needed;
    if (!base || offset < -extent.low || add_overflows(offset, extent.high, needed) ||
        pytorch.storage_size(storage.get()) < needed) {
      return false;
    }
    out.anchor.watch(kStorage, std::move(storage), nullptr, base, needed);
  }
  if (access.checked) check_conjugate_bit(tensor, nullptr, *out.dtype);
  return true;
}

const void* sizes_by_table(PyObject* tensor) {
  dl::Tensor read;
  return read_by_table(tensor, read) ? read.shape : nullptr;
}

bool is_safe_for_shims(Tensor& tensor, Access access) {
  // Under a mode the table is much the cheapest probe, where it may copy copy-on-write storage.
  const bool is_plain = !tensor.handles_own_operators();
  dl::Tensor unused;
  if (is_plain && !access.readonly && read_by_table(tensor, unused)) return true;
  if (!is_plain || !tensor.is_direct()) return truth(upcalls.reads_quietly(tensor.get()));
  // Asking for a storage's file name fails where torch has invalidated its memory.
  const Ref storage = pytorch.untyped_storage.or_null(tensor);
  return storage && !is_nested.holds_for(tensor) && filename.or_null(storage.get());
}

}  // namespace

void init_table() {
  fallbacks.describe = describe_by_table;
  fallbacks.sizes_of = sizes_by_table;
  fallbacks.is_safe_for_shims = is_safe_for_shims;
  dtype_of_tensor.find_getter(kBefore2_16, "Tensor.dtype");
  is_nested.find_getter(kBefore2_16, "Tensor.is_nested");
  storage_offset.find_method(kBefore2_16, "Tensor.storage_offset", pytorch.plain_tensor);
  filename.find(kBefore2_16, "UntypedStorage.filename.fget");
}

}  // namespace bridge::before_2_14
