// A Python class whose instances each own a C++ object, which is made from one record.
#pragma once

#include <memory>

#include "base/upcalls.hpp"

namespace bridge {

// T has a constructor from the Record, and a member `self` that borrows the instance. What a T
// holds takes no part in garbage collection. The class may be subclassed.
template <class T>
struct Owning {
  static T& in(PyObject* self) { return *reinterpret_cast<Owning*>(self)->owned; }

  static PyTypeObject* make_class(const char* name, PyMethodDef* methods) {
    return bridge::make_class(name, sizeof(Owning), 0, Py_TPFLAGS_BASETYPE,
                              {{Py_tp_new, as_slot(edge<create>)},
                               {Py_tp_dealloc, as_slot(dealloc)},
                               {Py_tp_methods, methods}});
  }

  static Ref create(PyTypeObject* type, PyObject* args, PyObject*) {
    PyObject* record;
    if (!PyArg_ParseTuple(args, "O", &record)) throw PythonError{};
    auto owned = std::make_unique<T>(Record(Ref::share(record)));
    Ref self = own(PyType_GenericAlloc(type, 0));
    owned->self = self.get();
    reinterpret_cast<Owning*>(self.get())->owned = owned.release();
    return self;
  }

  static void dealloc(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    delete &in(self);
    reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
  }

  PyObject ob_base;
  T* owned;
};

}  // namespace bridge
