// The stable shims that are newer than the oldest build target, as X(name, result, parameters).
// A build links those within its target and looks up the rest at import. scripts/wheels/audit.py
// checks these names and types against torch's headers.
#pragma once

#include <torch/csrc/stable/c/shim.h>

// In every release, but only in a CUDA build, so these are always looked up.
#define TORCHBRIDGE_CUDA_SHIMS(X) \
  X(aoti_torch_get_current_cuda_stream, AOTITorchError, (int32_t, void**))

#define TORCHBRIDGE_SHIMS_2_14(X)                                                \
  X(torch_tensor_from_pyobject, AOTITorchError, (void*, AtenTensorHandle*))      \
  X(torch_tensor_to_pyobject, AOTITorchError, (AtenTensorHandle, void*, void**)) \
  X(torch_exception_get_what_without_backtrace, const char*, ())

#define TORCHBRIDGE_SHIMS_2_16(X)                                 \
  X(torch_dtype_from_pyobject, AOTITorchError, (void*, int32_t*)) \
  X(torch_dtype_to_pyobject, AOTITorchError, (int32_t, void**))   \
  X(torch_is_conj, AOTITorchError, (AtenTensorHandle, bool*))     \
  X(torch_is_neg, AOTITorchError, (AtenTensorHandle, bool*))
