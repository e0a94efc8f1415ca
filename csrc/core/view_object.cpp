#include "core/view_object.hpp"

#include <structmember.h>

#include <cstddef>
#include <iterator>
#include <new>

namespace bridge {
namespace {

// Dead views, kept so that a launch's views cost no allocation. Only the GIL makes that safe.
PyObject* spare_views[16];
size_t spare_count = 0;

ViewObject& object_of_view(PyObject* self) { return *reinterpret_cast<ViewObject*>(self); }

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object_of_view(self).pinned.get());
  return array_of(self).traverse(visit, arg);
}

int clear(PyObject* self) {
  array_of(self).clear();
  drop(std::move(object_of_view(self).pinned));
  return 0;
}

BRIDGE_FLAT void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  if (bool* is_freed = std::exchange(object_of_view(self).is_freed, nullptr)) *is_freed = true;
  // Without the GIL, another thread may be unlinking the last one just now.
  if (!kHasGil || object_of_view(self).weak_references) PyObject_ClearWeakRefs(self);
  clear(self);
  array_of(self).layout.~Layout();  // All that clear() leaves.
  if (!kHasGil || spare_count == std::size(spare_views)) return free_instance(self);
  spare_views[spare_count++] = self;
  Py_DECREF(view_class);
}

}  // namespace

Ref new_view() {
  const bool reused = spare_count;
  Ref view = own(reused ? PyObject_Init(spare_views[--spare_count], view_class)
                        : PyType_GenericAlloc(view_class, 0));
  new (&array_of(view.get())) Array;
  if (reused) PyObject_GC_Track(view.get());
  return view;
}

Ref view_of(Array array) {
  Ref view = new_view();
  array_of(view.get()) = array;
  return view;
}

void drop_call_view(Ref view) {
  PyObject* const object = view.get();
  if (kHasGil) {  // Otherwise another thread could free it at any time.
    bool is_freed = false;
    object_of_view(object).is_freed = &is_freed;
    view = Ref();
    if (is_freed) return;
    object_of_view(object).is_freed = nullptr;
  }
  const Locked lock(object);
  array_of(object).anchor.make_lasting();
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

Ref pin_view(PyObject* view) {
  const Array& array = exportable_array(view);
  const auto or_none = [](const Ref& ref) { return ref ? ref.get() : Py_None; };
  object_of_view(view).pinned = pack(or_none(array.anchor.holder()), or_none(array.streams.owners));
  return none();
}

Ref make_view_class(PyObject* python_half, getattrofunc get_attribute) {
  static PyMemberDef members[] = {
      {"__weaklistoffset__", T_PYSSIZET, sizeof(PyObject), READONLY, nullptr},
      {},
  };
  // _torchbridge.py says why the module is not our package.
  view_class = make_class("_torchbridge.StridedView", sizeof(ViewObject), 0, Py_TPFLAGS_HAVE_GC,
                          {{Py_tp_dealloc, as_slot(dealloc)},
                           {Py_tp_traverse, as_slot(traverse)},
                           {Py_tp_clear, as_slot(clear)},
                           {Py_tp_getattro, as_slot(get_attribute)},
                           {Py_tp_members, members}},
                          python_half);
  check(PyObject_SetAttrString(as_object(view_class), "__doc__",
                               attribute(python_half, "__doc__").get()));
  return Ref::share(as_object(view_class));
}

}  // namespace bridge
