// Streams as people name them, as native handles. Each raises ValueError for what is no stream.
#pragma once

#include "core/array.hpp"

namespace bridge {

// What a `stream` argument that is not None names on a compute device; kNoStream for -1.
Stream parse_stream(PyObject* argument, dl::Device device);

// False for -1. Raises for a value that could be no stream on any device.
bool wants_ordering(PyObject* argument);

// The `stream` of __dlpack__, where the standard gives the values.
Stream parse_dlpack_stream(PyObject* argument, dl::Device device);

// A number that must be a CUDA stream's handle.
Stream parse_cuda_handle(PyObject* number);

}  // namespace bridge
