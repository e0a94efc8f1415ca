// Who, besides its kernel, would take part in an operator's call on this thread.
#pragma once

#include "torch/methods.hpp"

namespace bridge {

// A dispatch mode, a transform of torch.func, or a tracer. True, to be safe, under a profiler,
// which would show the question.
bool python_listens();

// Whether any thread is in a `with` block of that kind. Torch has no public way to ask that costs
// less than a tenth of a call. But such a block holds a reference to its class's __exit__.
bool may_be_in_dual_level();
bool may_be_in_autocast();

}  // namespace bridge
