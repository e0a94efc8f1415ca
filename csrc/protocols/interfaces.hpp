// __cuda_array_interface__ and __array_interface__, on the way in. torchbridge/_view.py has the way
// out.
#pragma once

#include "cuda/streams.hpp"

namespace bridge {

bool describe_cuda_interface(PyObject* object, StreamRequest& stream, Array& out);
bool describe_host_interface(PyObject* object, Array& out);

// The stream that an object's CUDA interface names; kNoStream where it has none, or fails.
Stream stream_in_interface(PyObject* object);

}  // namespace bridge
