// Any object to an Array.
#pragma once

#include "cuda/streams.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {

// Fills a new `out` and chooses its stream. The caller then calls `stream.wait(out)`.
void describe(PyObject* object, Access access, StreamRequest& stream, Array& out);

// Each of these gives false where `object` does not speak its protocol.
bool describe_ndarray(PyObject* object, Array& out);
bool describe_dlpack(PyObject* object, StreamRequest& stream, Array& out);
bool describe_buffer(PyObject* object, Array& out);
bool describe_cuda_interface(PyObject* object, StreamRequest& stream, Array& out);
bool describe_host_interface(PyObject* object, Array& out);

// A contiguous buffer of any format, as one axis of bytes.
void describe_bytes(PyObject* object, Array& out);

// Fills all of `out` but its anchor, and takes no ownership.
void read_managed(const dl::Versioned& managed, Array& out);
// Takes ownership, unless it throws.
Ref holder_of(dl::Versioned* managed);

// A holder for an ndarray or a memoryview. NumPy keeps the object whose buffer an array is on, but
// no export of it, so that object could otherwise be closed or resized.
Ref with_buffer_below(Ref top);

// The stream that an object's CUDA interface names; kNoStream where it has none, or fails.
Stream stream_in_interface(PyObject* object);

void init_dlpack();
void init_ndarray();

}  // namespace bridge
