// The kernels that torch's dispatcher calls for one of an operator's schemas.
#pragma once

#include "base/python.hpp"

namespace bridge {

PyTypeObject* make_kernel_class();

}  // namespace bridge
