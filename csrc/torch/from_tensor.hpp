// A torch tensor to an Array, with the checks that make its pointer exact.
#pragma once

#include "core/array.hpp"

namespace bridge {

struct Access {
  bool readonly = false;
  // These two matter for torch tensors only.
  bool hold = true;  // The tensor alone keeps no memory: `t.data = other` frees what it had.
  bool checked = true;
};

// Fills all of a new `out` but its source and streams.
void describe_tensor(PyObject* tensor, Access access, Array& out);

// The tensor's Origin::tensor_identity as it is now; null where that is not cheap to find.
const void* identity_of(PyObject* tensor);

// The storage object or a tensor on it, whichever the array's anchor holds.
Ref storage_or_alias(const Array& array);

}  // namespace bridge
