// Our DLPack declarations against the standard header, which torchbridge.h must also sit beside.
#include <torchbridge.hpp>

#include <ATen/dlpack.h>
#include <cstddef>

#include "core/dlpack.hpp"

namespace dl = bridge::dl;

#define SAME(ours, field, theirs, their_field)                            \
  static_assert(sizeof(ours) == sizeof(theirs) &&                         \
                offsetof(ours, field) == offsetof(theirs, their_field) && \
                sizeof(ours::field) == sizeof(theirs::their_field))

SAME(dl::Device, id, DLDevice, device_id);
SAME(dl::DataType, bits, DLDataType, bits);
SAME(dl::DataType, lanes, DLDataType, lanes);
SAME(dl::Tensor, device, DLTensor, device);
SAME(dl::Tensor, ndim, DLTensor, ndim);
SAME(dl::Tensor, dtype, DLTensor, dtype);
SAME(dl::Tensor, shape, DLTensor, shape);
SAME(dl::Tensor, strides, DLTensor, strides);
SAME(dl::Tensor, byte_offset, DLTensor, byte_offset);
SAME(dl::Legacy, context, DLManagedTensor, manager_ctx);
SAME(dl::Legacy, deleter, DLManagedTensor, deleter);
SAME(dl::Versioned, context, DLManagedTensorVersioned, manager_ctx);
SAME(dl::Versioned, deleter, DLManagedTensorVersioned, deleter);
SAME(dl::Versioned, flags, DLManagedTensorVersioned, flags);
SAME(dl::Versioned, tensor, DLManagedTensorVersioned, dl_tensor);
SAME(dl::ExchangeTable, allocate, DLPackExchangeAPI, managed_tensor_allocator);
SAME(dl::ExchangeTable, export_owned, DLPackExchangeAPI, managed_tensor_from_py_object_no_sync);
SAME(dl::ExchangeTable, import_owned, DLPackExchangeAPI, managed_tensor_to_py_object_no_sync);
SAME(dl::ExchangeTable, export_borrowed, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME(dl::ExchangeTable, current_stream, DLPackExchangeAPI, current_work_stream);

#define DEVICE(internal, published, theirs) \
  static_assert(int{dl::internal} == int{theirs} && int{TORCHBRIDGE_##published} == int{theirs})

DEVICE(kCpu, CPU, kDLCPU);
DEVICE(kCuda, CUDA, kDLCUDA);
DEVICE(kCudaHost, CUDA_HOST, kDLCUDAHost);
DEVICE(kRocm, ROCM, kDLROCM);
DEVICE(kRocmHost, ROCM_HOST, kDLROCMHost);
DEVICE(kExtension, EXTENSION, kDLExtDev);
DEVICE(kCudaManaged, CUDA_MANAGED, kDLCUDAManaged);
DEVICE(kOneApi, XPU, kDLOneAPI);

static_assert(torchbridge::dtype_of<uint16_t> == TORCHBRIDGE_UINT16);
static_assert(torchbridge::dtype_of<long long> == TORCHBRIDGE_INT64);
static_assert(torchbridge::dtype_of<bool> == TORCHBRIDGE_BOOL);
