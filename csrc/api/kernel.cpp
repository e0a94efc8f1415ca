#include "api/kernel.hpp"

#include <structmember.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>

#include "api/binding.hpp"
#include "api/call_shape.hpp"
#include "api/signature.hpp"
#include "base/scratch.hpp"
#include "core/view_object.hpp"
#include "torch/devices.hpp"

namespace bridge {
namespace {

constexpr size_t kMostShapes = 16;

struct Compiled {
  Ref description;  // Owns all that the other members borrow.
  PyObject* function;
  const Rules& rules;
  Slots slots;
  std::deque<CallShape> shapes;  // Only ever grows, since a running call may be using any.
};

struct Kernel {
  PyObject ob_base;
  Vectorcall entry;
  PyObject* dict;
  PyObject* weak_references;
  Compiled* compiled;  // Owned.
};

PyObject* method_type;  // Kept for good.

Kernel& kernel_of(PyObject* self) { return *reinterpret_cast<Kernel*>(self); }

const CallShape& shape_of(PyObject* self, Py_ssize_t nargs, PyObject* kwnames,
                          std::optional<CallShape>& unkept) {
  const Locked lock(self);
  Compiled& kernel = *kernel_of(self).compiled;
  for (const CallShape& shape : kernel.shapes) {
    if (shape.fits(nargs, kwnames)) return shape;
  }
  unkept.emplace(kernel.slots, nargs, kwnames);
  return kernel.shapes.size() < kMostShapes ? kernel.shapes.emplace_back(*unkept) : *unkept;
}

// The function may have given its views to other threads.
void hand_back_views(const Dimensions& call, const Ref* views) {
  if (kHasGil) return hand_back(call);
  const int count = call.rules.count();
  std::vector<Array> copies(count);
  std::vector<Array*> pointers;
  for (int i = 0; i < count; ++i) {
    const Locked lock(views[i].get());
    pointers.push_back(&(copies[i] = *call.arrays[i]));
  }
  hand_back({call.rules, pointers.data(), call.values});
}

Ref run(PyObject* self, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  const Compiled& kernel = *kernel_of(self).compiled;
  std::optional<CallShape> unkept;
  const CallShape& shape = shape_of(self, nargs, kwnames, unkept);
  Scratch<PyObject*, 24> room(shape.defaults.size() + 1);
  PyObject** stack = room.data() + 1;
  std::copy(shape.defaults.begin(), shape.defaults.end(), stack);
  std::copy_n(args, nargs, stack);
  if (kwnames) std::copy_n(args + nargs, Py_SIZE(kwnames), stack + shape.positional);

  // The arguments are described straight into the views that the function gets.
  const int count = kernel.rules.count();
  Scratch<Ref> owned(count + shape.dimensions.size());
  Scratch<PyObject*> objects(count);
  Scratch<Array*> arrays(count);
  Scratch<Value> values(kernel.rules.dimensions.size());
  for (int i = 0; i < count; ++i) {
    objects[i] = stack[shape.arrays[i]];
    owned[i] = new_view();
    arrays[i] = &array_of(owned[i].get());
  }
  const Dimensions call{kernel.rules, arrays.data(), values.data()};
  const Place place = bind_arguments(
      call, objects.data(), shape.stream < 0 ? kernel.slots.stream.fallback : stack[shape.stream]);

  Ref result;
  const int status = status_of([&] {
    for (int i = 0; i < count; ++i)
      stack[shape.arrays[i]] = arrays[i]->source ? owned[i].get() : Py_None;
    Ref* next = owned.data() + count;
    for (const auto& [at, dimension] : shape.dimensions)
      stack[at] = (*next++ = call.object(dimension)).get();
    // Taken first, since the function may release its views.
    Ref outputs = kernel.rules.outputs.empty() ? Ref() : outputs_of(call);
    const DeviceGuard guard(place.device);
    result = own(vectorcall(kernel.function, stack, shape.positional | kArgumentsOffset,
                            shape.keywords.get()));
    if (outputs && result.is_none()) result = result_of(std::move(outputs));
  });
  // As at the end of a `with` block, the streams are handed back even after a failure.
  Ref failure = status ? take_exception() : Ref();
  if (place.stream != kNoStream && status_of([&] { hand_back_views(call, owned.data()); })) {
    Ref later = take_exception();
    if (failure) PyException_SetContext(later.get(), failure.release());
    failure = std::move(later);
  }
  if (!failure) return result;
  raise(std::move(failure));
  throw PythonError{};
}

PyObject* enter(PyObject* self, PyObject* const* args, size_t nargsf, PyObject* kwnames) {
  // CPython does not count this frame, and unchecked recursion through it would exhaust the stack.
  if (Py_EnterRecursiveCall(" in a function that a Signature decorates")) return nullptr;
  PyObject* result =
      object_of([&] { return run(self, args, nargsf & ~kArgumentsOffset, kwnames); });
  Py_LeaveRecursiveCall();
  return result;
}

PyObject* call_slowly(PyObject* self, PyObject* args, PyObject* kwargs) {
  return PyObject_Call(self, args, kwargs);  // Which takes the vectorcall entry.
}

PyObject* create(PyTypeObject* type, PyObject* args, PyObject*) {
  return object_of([&] {
    PyObject* description;
    if (!PyArg_ParseTuple(args, "O", &description)) throw PythonError{};
    const Record record(Ref::share(description));
    std::unique_ptr<Compiled> compiled(new Compiled{record.object(),
                                                    record["function"].get(),
                                                    rules_of(record["signature"].get()),
                                                    Slots(record),
                                                    {}});
    Ref self = own(PyType_GenericAlloc(type, 0));
    kernel_of(self.get()).entry = enter;
    kernel_of(self.get()).compiled = compiled.release();
    return self;
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Kernel& kernel = kernel_of(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(kernel.dict);
  if (kernel.compiled) Py_VISIT(kernel.compiled->description.get());
  return 0;
}

void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Kernel& kernel = kernel_of(self);
  if (kernel.weak_references) PyObject_ClearWeakRefs(self);
  Py_XDECREF(kernel.dict);
  delete kernel.compiled;
  free_instance(self);
}

// As a function does, it binds as a method, and pickles as a reference to the global.
PyObject* get(PyObject* self, PyObject* instance, PyObject*) {
  return !instance || instance == Py_None ? Py_NewRef(self) : try_call(method_type, self, instance);
}
PyObject* reduce(PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__qualname__"); }
PyObject* repr(PyObject* self) { return PyObject_Repr(kernel_of(self).compiled->function); }

}  // namespace

Ref make_kernel_class() {
  method_type = attribute(own(PyImport_ImportModule("types")).get(), "MethodType").release();
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Kernel, entry), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(Kernel, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Kernel, weak_references), READONLY, nullptr},
      {},
  };
  static PyGetSetDef getters[] = {{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr},
                                  {}};
  static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};
  PyType_Slot slots[] = {
      {Py_tp_new, as_slot(create)},
      {Py_tp_dealloc, as_slot(dealloc)},
      {Py_tp_traverse, as_slot(traverse)},
      {Py_tp_call, as_slot(call_slowly)},
      {Py_tp_repr, as_slot(repr)},
      {Py_tp_descr_get, as_slot(get)},
      {Py_tp_members, members},
      {Py_tp_getset, getters},
      {Py_tp_methods, methods},
      {},
  };
  PyType_Spec spec = {"torchbridge._native.Kernel", sizeof(Kernel), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
                          Py_TPFLAGS_METHOD_DESCRIPTOR | kHaveVectorcall,
                      slots};
  return own(PyType_FromSpec(&spec));
}

}  // namespace bridge
