// Tells a tensor from another that torch.utils.swap_tensors has put in the same Python object.
//
// Torch has no documented identity that survives this. Holding a handle would make the swap fail,
// and the storage can be shared. But the shims and the exchange table point to a tensor's sizes
// from where that tensor keeps them, so their address serves. It is only ever compared. Were torch
// to point to a copy, a write would be refused that could have been marked, which the tests would
// show.
#pragma once

#include <algorithm>

#include "torch/from_tensor.hpp"

namespace bridge {

// Null where that is not cheap to find.
inline const void* identity_of(PyObject* object) {
  if (Tensor(object, is_stock_tensor(object)).handles_own_operators()) return nullptr;
  if (!has_cheap_handles()) return fallbacks.sizes_of(object);
  int64_t* shape;
  return aoti_torch_get_sizes(handle_of(object).get(), &shape) ? nullptr : shape;
}

// Raises BufferError where a write through `array`, described some time ago, would be put down to
// the wrong tensor.
BRIDGE_NOINLINE inline void check_markable(const Array& array) {
  const Ref tensor = Ref::share(array.tensor());
  if (!tensor || identity_of(tensor.get()) == array.tensor_identity) return;
  const void* then = array.tensor_identity;
  const uintptr_t data = array.layout.data;
  const int ndim = array.layout.axes.ndim();
  Array now;
  describe_tensor(tensor.get(), {true, false, false}, now);
  if (now.tensor_identity == then) return;
  // A tensor of many axes moves its sizes when they change, so there its memory decides.
  constexpr int kFewAxes = 5;
  if (std::max(ndim, now.layout.axes.ndim()) > kFewAxes && now.layout.data == data) return;
  reject(
      "the tensor was swapped or rebuilt after it was viewed, so autograd cannot be told of a "
      "write; make a new view of the tensor that now has this memory");
}

}  // namespace bridge
