#include "bound.hpp"

#include <algorithm>
#include <new>
#include <type_traits>

#include "streams.hpp"
#include "view.hpp"

namespace bridge {
namespace {

PyTypeObject* bound_class;  // Kept for good.

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  for (const Array& array : bound_of(self)) {
    if (const int stop = array.traverse(visit, arg)) return stop;
  }
  return 0;
}

int clear(PyObject* self) {
  bound_of(self).axis_names = Ref();
  for (Array& array : bound_of(self)) array.clear();
  return 0;
}

void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Bound& bound = bound_of(self);
  std::destroy(bound.begin(), bound.end());
  bound.axis_names.~Ref();
  free_instance(self);
}

// An allocation may run a finalizer that releases the object, so readers call this after one.
Bound& live(Bound& bound) {
  if (!bound.axis_names) fail(PyExc_BufferError, "these arguments were released; bind them again");
  return bound;
}

template <Ref (*read)(Bound&)>
PyObject* getter(PyObject* self, void*) {
  return object_of([&] { return read(live(bound_of(self))); });
}

Ref ptrs(Bound& bound) {
  return tuple_of(bound.array_count, [&](Py_ssize_t i) {
    const Array& array = live(bound).begin()[i];
    return array.anchor.checked_address(array.layout.data);
  });
}

Ref dims(Bound& bound) {
  const Ref names = bound.axis_names;
  Ref sizes = own(PyDict_New());
  for (Py_ssize_t i = 0; i < PyTuple_Size(names.get()); ++i) {
    const int64_t size = bound.named()[i].size;
    if (size < 0) continue;  // Only an absent argument has this axis.
    check(PyDict_SetItem(sizes.get(), PyTuple_GetItem(names.get(), i), integer(size).get()));
  }
  return sizes;
}

Ref stream(Bound& bound) { return stream_object(bound.stream); }

Ref key(Bound& bound) {
  struct Class {
    uint8_t dtype, rank, device_type, order, alignment, fits_32_bits;
    uint16_t present;
    int32_t device_id;
  };
  static_assert(std::has_unique_object_representations_v<Class>);
  Ref bytes = own(PyBytes_FromStringAndSize(nullptr, bound.array_count * sizeof(Class)));
  char* next = PyBytes_AsString(bytes.get());
  for (const Array& array : bound) {
    Class kind{};
    if (array.source) {
      const Layout& layout = array.layout;
      const dl::Device device = compute_device(layout.device);
      kind.present = true;
      kind.dtype = array.dtype->index;
      kind.rank = layout.axes.ndim();
      kind.device_type = device.type;
      kind.device_id = device.id;
      kind.order = layout.is_c_contiguous() ? 'C' : layout.is_f_contiguous() ? 'F' : 0;
      kind.alignment = std::min<uintptr_t>(layout.alignment(), 16);
      kind.fits_32_bits = layout.fits_32_bit_index();
    }
    next = std::copy_n(reinterpret_cast<const char*>(&kind), sizeof kind, next);
  }
  return bytes;
}

Ref views(Bound& bound) {
  return tuple_of(bound.array_count, [&](Py_ssize_t i) {
    if (!live(bound).begin()[i].source) return none();
    Ref view = new_view();
    array_of(view.get()) = live(bound).begin()[i];
    return view;
  });
}

PyGetSetDef getters[] = {
    {"ptrs", getter<ptrs>, nullptr, "Each argument's address; 0 for an absent one.", nullptr},
    {"dims", getter<dims>, nullptr, "The size of each named axis.", nullptr},
    {"stream", getter<stream>, nullptr, "Handle of the stream to launch on.", nullptr},
    {"key", getter<key>, nullptr, "Equal where a specialised kernel can be reused.", nullptr},
    {"views", getter<views>, nullptr, "A new StridedView of each argument, or None.", nullptr},
    {},
};

PyObject* release(PyObject* self, PyObject*) {
  return object_of([&] {
    StreamRequest request;
    for (const Array& array : bound_of(self)) {
      const Ref streams = array.streams.owners;
      if (array.source) request.hand_back(array);
    }
    clear(self);
    return none();
  });
}

PyObject* enter(PyObject* self, PyObject*) {
  return object_of([&] {
    live(bound_of(self));
    return Ref::share(self);
  });
}

PyMethodDef methods[] = {
    {"release", release, METH_NOARGS,
     "release($self, /)\n--\n\nMake the producers' streams wait for this one, and let go of the "
     "arrays."},
    {"__enter__", enter, METH_NOARGS, nullptr},
    {"__exit__", release, METH_VARARGS, nullptr},
    {},
};

}  // namespace

Ref new_bound(Py_ssize_t array_count, Py_ssize_t axis_count) {
  const Py_ssize_t bytes = array_count * sizeof(Array) + axis_count * sizeof(NamedAxis);
  Ref object = own(PyType_GenericAlloc(bound_class, bytes));
  Bound& bound = bound_of(object.get());
  new (&bound.axis_names) Ref;
  bound.array_count = array_count;
  bound.stream = kNoStream;
  std::uninitialized_default_construct(bound.begin(), bound.end());
  std::uninitialized_default_construct_n(bound.named(), axis_count);
  return object;
}

Ref make_bound_class() {
  PyType_Slot slots[] = {
      {Py_tp_dealloc, as_slot(dealloc)},
      {Py_tp_traverse, as_slot(traverse)},
      {Py_tp_clear, as_slot(clear)},
      {Py_tp_getset, getters},
      {Py_tp_methods, methods},
      {Py_tp_doc, const_cast<char*>("The checked arguments of one launch. Keeps them alive.")},
      {},
  };
  PyType_Spec spec = {"torchbridge.BoundArguments", sizeof(Bound), 1,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      slots};
  Ref type = own(PyType_FromSpec(&spec));
  bound_class = reinterpret_cast<PyTypeObject*>(Py_NewRef(type.get()));
  return type;
}

}  // namespace bridge
