// The dtype, shape, strides and device of outputs that are yet to be allocated.
#pragma once

#include "contract/checker.hpp"

namespace bridge {

using CurrentDevice = dl::Device (*)(int32_t type);

// The rest of a call's checks, once each argument has passed check_argument(). Then each output
// that was left out is described, as new and with no memory, and has passed every rule too.
// torchbridge/_signature/fake.py lays out symbolic sizes in the same way.
void check_and_plan(Checker& call, CurrentDevice current);

}  // namespace bridge
