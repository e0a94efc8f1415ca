// A tensor that the dispatcher has given to a kernel. Its Python object is fetched only if someone
// asks for it, since before torch 2.14 that costs as much as all the checks.
#pragma once

#include "core/array.hpp"
#include "torch/routes.hpp"

namespace bridge {

inline constexpr char kLentName[] = "torchbridge.tensor";

inline bool is_lent(PyObject* object) {
  return PyCapsule_CheckExact(object) && PyCapsule_GetName(object) == kLentName;
}

// Borrowed from the object.
inline AtenTensorHandle lent_handle(PyObject* lent) {
  return static_cast<AtenTensorHandle>(PyCapsule_GetPointer(lent, kLentName));
}

inline Ref lend(Handle handle) {
  Ref lent = own(PyCapsule_New(handle.get(), kLentName, [](PyObject* self) {
    const SavedError pending;  // The memory's deleter may be Python code.
    DeleteHandle()(lent_handle(self));
  }));
  handle.release();
  return lent;
}

// The torch.Tensor for a lent one, and any other object as it is. May let other threads run.
inline Ref fetched(Ref object) {
  return object && is_lent(object.get()) ? object_of_handle(lent_handle(object.get())) : object;
}

// Makes an array as if it had been described from the torch.Tensor.
inline void fetch_tensor(Array& array) {
  const Ref lent = array.origin;
  if (!lent || !is_lent(lent.get())) return;
  const Ref tensor = fetched(lent);
  for (Ref* field : {&array.source, &array.origin}) {
    if (field->get() == lent.get()) *field = tensor;
  }
}

}  // namespace bridge
