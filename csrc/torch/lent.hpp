// A tensor that the dispatcher has given to a kernel. Its Python object is fetched only if someone
// asks for it, since before torch 2.14 that costs as much as all the checks.
#pragma once

#include "core/array.hpp"
#include "torch/routes.hpp"

namespace bridge {

struct LentObject {
  PyObject ob_base;
  AtenTensorHandle handle;  // Owned.
};
inline PyTypeObject* lent_class;  // Kept for good.

inline bool is_lent(PyObject* object) { return Py_TYPE(object) == lent_class; }
inline AtenTensorHandle& lent_handle(PyObject* lent) {
  return reinterpret_cast<LentObject*>(lent)->handle;
}

inline Ref lend(Handle handle) {
  Ref lent = own(reinterpret_cast<PyObject*>(PyObject_New(LentObject, lent_class)));
  lent_handle(lent.get()) = handle.release();
  return lent;
}

inline void init_lent() {
  const destructor dealloc = [](PyObject* self) {
    if (const AtenTensorHandle handle = lent_handle(self)) {
      const SavedError pending;  // The memory's deleter may be Python code.
      DeleteHandle()(handle);
    }
    PyObject_Free(self);
    Py_DECREF(lent_class);
  };
  lent_class = make_class("torchbridge._native.Lent", sizeof(LentObject), 0,
                          Py_TPFLAGS_DISALLOW_INSTANTIATION, {{Py_tp_dealloc, as_slot(dealloc)}});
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
  array.anchor.settle();
  for (Ref* field : {&array.source, &array.origin}) {
    if (field->get() == lent.get()) *field = tensor;
  }
}

}  // namespace bridge
