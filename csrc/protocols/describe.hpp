// Any object to an Array.
#pragma once

#include "cuda/streams.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {

// Fills a new `out` and chooses its stream. The caller then calls `stream.wait(out)`.
void describe(PyObject* object, Access access, StreamRequest& stream, Array& out);

}  // namespace bridge
