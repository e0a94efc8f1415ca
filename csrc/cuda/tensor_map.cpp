#include "cuda/tensor_map.hpp"

#include "contract/errors.hpp"

namespace bridge::cuda {
namespace {

constexpr int64_t kAlignment = 16, kLargestBox = 256;
constexpr int64_t kLargestSize = int64_t{1} << 32, kStrideLimit = int64_t{1} << 40;

[[noreturn]] BRIDGE_COLD void refuse(const char* rule, int64_t found, const char* remedy = "") {
  throw Violation(std::string("needs ") + rule + ", but that is " + std::to_string(found) + remedy);
}

// A dtype that the driver has no name for is copied as unsigned integers.
int data_type_of(const DType& dtype) {
  enum {
    kUInt8,
    kUInt16,
    kUInt32,
    kInt32,
    kUInt64,
    kInt64,
    kFloat16,
    kFloat32,
    kFloat64,
    kBFloat16
  };
  enum { kDLInt = 0, kDLFloat = 2, kDLBFloat = 4 };
  const int code = dtype.dlpack.lanes == 1 ? dtype.dlpack.code : -1;
  switch (dtype.itemsize) {
    case 1:
      return kUInt8;
    case 2:
      return code == kDLFloat ? kFloat16 : code == kDLBFloat ? kBFloat16 : kUInt16;
    case 4:
      return code == kDLFloat ? kFloat32 : code == kDLInt ? kInt32 : kUInt32;
    case 8:
      return code == kDLFloat ? kFloat64 : code == kDLInt ? kInt64 : kUInt64;
  }
  refuse("the size of an element to be at most 8 bytes", dtype.itemsize);
}

int swizzle_of(int64_t bytes, int64_t row_bytes) {
  if (bytes == 0) return 0;
  if (bytes != 32 && bytes != 64 && bytes != 128) refuse("swizzle to be 0, 32, 64 or 128", bytes);
  if (row_bytes > bytes) {
    refuse("the box's last size, in bytes, to be at most the swizzle", row_bytes);
  }
  return bytes == 128 ? 3 : static_cast<int>(bytes / 32);
}

}  // namespace

TensorMap tensor_map_of(const Description& array, const int64_t* box, int rank, int64_t swizzle) {
  const Layout& layout = array.layout;
  const int64_t *shape = layout.axes.shape(), *strides = layout.axes.strides();
  if (layout.axes.ndim() != rank) {
    refuse("the array's rank to be the number of sizes in the box", layout.axes.ndim());
  }
  TensorMap map{
      data_type_of(*array.dtype), 0, static_cast<uint32_t>(rank), layout.data, {}, {}, {}};
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 1 || shape[axis] > kLargestSize) {
      refuse("each size of the array to be from 1 to 2**32", shape[axis],
             "; launch under a condition on it");
    }
  }
  if (layout.data % kAlignment) {
    refuse("the array's alignment to be 16 bytes", layout.alignment(), "; declare align=16");
  }
  if (shape[rank - 1] > 1 && strides[rank - 1] != 1) {
    refuse("the last axis to have the stride 1", strides[rank - 1]);
  }
  int64_t packed = layout.itemsize;
  for (int k = 0; k < rank; ++k) {
    const int axis = rank - 1 - k;
    // The driver also checks the stride of an axis of one element, which may be anything.
    int64_t stride = shape[axis] > 1 ? strides[axis] * layout.itemsize : packed;
    if (k && shape[axis] == 1) stride = packed < kStrideLimit / 2 ? (packed + 15) / 16 * 16 : 16;
    if (k && (stride < 0 || stride >= kStrideLimit || stride % kAlignment)) {
      refuse("each stride but the last, in bytes, to be a multiple of 16 below 2**40", stride,
             "; pad the rows");
    }
    if (box[axis] < 1 || box[axis] > kLargestBox) {
      refuse("each size of the box to be from 1 to 256", box[axis]);
    }
    map.sizes[k] = shape[axis];
    map.strides[k] = stride;
    map.box[k] = static_cast<uint32_t>(box[axis]);
    if (multiply_overflows(stride, shape[axis], packed)) packed = kStrideLimit;
  }
  const int64_t row_bytes = box[rank - 1] * layout.itemsize;
  if (row_bytes % kAlignment) {
    refuse("the box's last size, in bytes, to be a multiple of 16", row_bytes);
  }
  map.swizzle = swizzle_of(swizzle, row_bytes);
  return map;
}

}  // namespace bridge::cuda
