#include "view.hpp"

#include <structmember.h>

#include <cstddef>
#include <new>

#include "arguments.hpp"
#include "describe.hpp"
#include "view_members.hpp"

namespace bridge {
namespace {

struct State {
  Array array;
  // A consumer of an array interface holds only the view, so the view holds these past release().
  Ref pinned;
};

struct View {
  PyObject ob_base;
  PyObject* weak_references;
  State state;
};

// Kept for good.
PyTypeObject* view_class;

// Dead views, kept so that a launch's views cost no allocation.
PyObject* spare_views[16];
size_t spare_count = 0;

State& state_of(PyObject* self) { return reinterpret_cast<View*>(self)->state; }

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(state_of(self).pinned.get());
  return array_of(self).traverse(visit, arg);
}

int clear(PyObject* self) {
  array_of(self).clear();
  state_of(self).pinned = Ref();
  return 0;
}

void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  if (reinterpret_cast<View*>(self)->weak_references) PyObject_ClearWeakRefs(self);
  Ref source = std::move(array_of(self).source);
  state_of(self).~State();
  // A view of a view of a view is undone in a loop, since recursion could exhaust the stack.
  while (source && is_view(source.get()) && Py_REFCNT(source.get()) == 1) {
    source = std::move(array_of(source.get()).source);
  }
  source = Ref();
  if (spare_count == std::size(spare_views)) return free_instance(self);
  spare_views[spare_count++] = self;
  Py_DECREF(view_class);
}

}  // namespace

bool is_view(PyObject* object) { return Py_TYPE(object) == view_class; }

Ref new_view() {
  if (!spare_count) {
    Ref view = own(PyType_GenericAlloc(view_class, 0));
    new (&state_of(view.get())) State;
    return view;
  }
  Ref view = Ref::steal(PyObject_Init(spare_views[--spare_count], view_class));
  new (&state_of(view.get())) State;
  PyObject_GC_Track(view.get());
  return view;
}

Array& array_of(PyObject* view) { return state_of(view).array; }

const Array& live_array(PyObject* view) {
  const Array& array = array_of(view);
  if (!array.source) fail(PyExc_BufferError, "this view was released; make a new one with view()");
  return array;
}

const Array& exportable_array(PyObject* view) {
  const Array& array = live_array(view);
  array.anchor.check_in_place();
  return array;
}

const Array& host_array(PyObject* view) {
  const Array& array = exportable_array(view);
  if (!is_host(array.layout.device)) {
    fail(PyExc_BufferError,
         "this view is of device memory, which the host cannot read; copy it with "
         "to_torch().cpu(), or np.from_dlpack(view, device='cpu')");
  }
  return array;
}

PyObject* pin_view(PyObject* self, PyObject*) {
  return object_of([&] {
    const Array& array = exportable_array(self);
    const Ref holder = array.anchor.holder() ? array.anchor.holder() : none();
    const Ref streams = array.streams.owners ? array.streams.owners : none();
    state_of(self).pinned = own(PyTuple_Pack(2, holder.get(), streams.get()));
    return none();
  });
}

PyObject* view_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  return object_of([&] {
    static const Parameters<2> parameters("view", 1, {"stream", "readonly"});
    const auto [stream_argument, readonly_argument] = parameters.parse(args, nargs, kwnames);
    Access access;
    access.readonly = readonly_argument != Py_None && truth(readonly_argument);
    StreamRequest request(stream_argument);
    Ref view = new_view();
    Array& array = array_of(view.get());
    describe(args[0], access, request, array);
    request.wait(array, Rejoin::kYes);
    return view;
  });
}

PyObject* seal_view_class(PyObject*, PyObject* python_half) {
  return object_of([&] {
    if (view_class) fail(PyExc_ImportError, "torchbridge cannot be imported twice in one process");
    static PyMemberDef members[] = {
        {"__weaklistoffset__", T_PYSSIZET, offsetof(View, weak_references), READONLY, nullptr},
        {},
    };
    PyType_Slot slots[] = {
        {Py_tp_dealloc, as_slot(dealloc)}, {Py_tp_traverse, as_slot(traverse)},
        {Py_tp_clear, as_slot(clear)},     {Py_tp_getattro, as_slot(view_attribute)},
        {Py_tp_members, members},          {},
    };
    PyType_Spec spec = {"torchbridge.StridedView", sizeof(View), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
    Ref type = own(PyType_FromSpecWithBases(&spec, python_half));
    check(PyObject_SetAttrString(type.get(), "__doc__", attribute(python_half, "__doc__").get()));
    view_class = reinterpret_cast<PyTypeObject*>(Py_NewRef(type.get()));
    return type;
  });
}

}  // namespace bridge
