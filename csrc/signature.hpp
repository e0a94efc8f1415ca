// The C base of Signature: checks a kernel's arguments against their specs in one call.
#pragma once

#include "python.hpp"

namespace bridge {

Ref make_signature_base();

}  // namespace bridge
