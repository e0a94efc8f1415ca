// Any object to an Array.
#pragma once

#include "array.hpp"
#include "streams.hpp"

namespace bridge {

struct Access {
  bool readonly = false;
  // These two matter for torch tensors only.
  bool hold_storage = true;
  bool checked = true;
};

// Fills a new `out` and chooses its stream. The caller then calls `stream.wait(out, ...)`.
void describe(PyObject* object, Access access, StreamRequest& stream, Array& out);

// The sources. Those that return bool give false where `object` does not speak the protocol.
void describe_tensor(PyObject* tensor, Access access, Array& out);
bool describe_ndarray(PyObject* object, Array& out);
bool describe_dlpack(PyObject* object, StreamRequest& stream, Array& out);
bool describe_buffer(PyObject* object, Array& out);

}  // namespace bridge
