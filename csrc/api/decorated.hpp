// The call of a function that a Signature decorates.
#pragma once

#include "base/python.hpp"

namespace bridge {

// The base of a signature that lists all of one function's parameters. The wrapper that
// torchbridge/_signature/decorator.py generates calls its methods.
Ref make_decorated_base();

}  // namespace bridge
