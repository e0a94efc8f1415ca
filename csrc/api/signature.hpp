// The C base of Signature.
#pragma once

#include "core/rules.hpp"

namespace bridge {

// Raises TypeError for an object that is no Signature. The rules live as long as it does.
const Rules& rules_of(PyObject* signature);

Ref make_signature_base();

}  // namespace bridge
