// The function table behind torchbridge.h.
#pragma once

#include "python.hpp"

namespace bridge {

Ref c_api_capsule();

}  // namespace bridge
