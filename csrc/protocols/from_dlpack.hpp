// DLPack producers and capsules to an Array.
#pragma once

#include "cuda/streams.hpp"

namespace bridge {

bool describe_dlpack(PyObject* object, StreamRequest& stream, Array& out);

// Fills all of `out` but its anchor, and takes no ownership.
void read_managed(const dl::Versioned& managed, Array& out);
// Takes ownership, unless it throws.
Ref holder_of(dl::Versioned* managed);

void init_dlpack();

}  // namespace bridge
