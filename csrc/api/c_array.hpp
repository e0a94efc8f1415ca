// An Array as the struct that C gets.
#pragma once

#include "core/array.hpp"
#include "torchbridge.h"

namespace bridge {

inline void* stream_pointer(Stream stream) {
  return stream == kNoStream ? nullptr : reinterpret_cast<void*>(stream);
}

// Fills all but the owner.
inline void write_snapshot(const Array& array, torchbridge_array& out) {
  const Layout& layout = array.layout;
  out.data = reinterpret_cast<void*>(layout.data);
  out.stream = stream_pointer(array.streams.ready);
  out.device = {layout.device.type, layout.device.id};
  out.dtype = array.dtype->dlpack.packed();
  out.itemsize = layout.itemsize;
  out.ndim = layout.axes.ndim();
  out.readonly = array.readonly;
  const int64_t *shape = layout.axes.shape(), *strides = layout.axes.strides();
  for (int axis = 0; axis < out.ndim; ++axis) {
    out.shape[axis] = shape[axis];
    out.strides[axis] = strides[axis];
  }
}

// Fills all, for an argument that its call owns. Null stands for one that has no array.
inline void write_argument(const Array* array, torchbridge_array& out) {
  if (array && array->dtype) {
    write_snapshot(*array, out);
  } else {
    out = {};
    out.ndim = -1;
  }
  out.owner = nullptr;
}

}  // namespace bridge
