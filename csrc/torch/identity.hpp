// Tells a tensor from another that torch.utils.swap_tensors has put in the same Python object.
//
// Torch has no documented identity that survives this. Holding a handle would make the swap fail,
// and the storage can be shared. But the shims and the exchange table lend a tensor's sizes from
// where that tensor keeps them, so their address serves. It is only ever compared. Were torch to
// lend a copy, a write would be refused that could have been marked, which the tests would show.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Raises BufferError where a write through `array`, described some time ago, would be put down to
// the wrong tensor.
BRIDGE_NOINLINE void check_markable(const Array& array);

}  // namespace bridge
