// A function that a Signature decorates.
#pragma once

#include "base/python.hpp"

namespace bridge {

Ref make_kernel_class();

}  // namespace bridge
