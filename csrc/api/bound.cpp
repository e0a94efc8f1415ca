// BoundArguments: what Signature.bind returns.
#include <algorithm>
#include <new>
#include <type_traits>

#include "api/binding.hpp"
#include "api/scalars.hpp"
#include "base/arguments.hpp"
#include "core/view_object.hpp"
#include "torch/devices.hpp"

namespace bridge {
namespace {

const Name kPtrs("ptrs"), kDims("dims");

PyTypeObject* bound_class;  // Kept for good.

// A dead one, kept so that the next bind costs no allocation. Only the GIL makes that safe.
PyObject* spare;
constexpr Py_ssize_t kLargestSpare = 1 << 14;

Bound& bound_of(PyObject* object) { return *reinterpret_cast<Bound*>(object); }

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Bound& bound = bound_of(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(bound.signature.get());
  int stop = 0;
  for_each_array(bound.call,
                 [&](const Array& array) { stop = stop ? stop : array.traverse(visit, arg); });
  return stop;
}

int clear(PyObject* self) {
  Bound& bound = bound_of(self);
  bound.live = false;
  for_each_array(bound.call, [](Array& array) { array.clear(); });
  return 0;
}

BRIDGE_NOINLINE void free_lists(Bound& bound) { delete static_cast<OwnedLists*>(bound.call.lists); }

BRIDGE_FLAT void dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  clear(self);
  Bound& bound = bound_of(self);
  // All that clear() leaves.
  for (int i = 0; i < bound.call.rules.count(); ++i) bound.call.arrays[i]->layout.~Layout();
  if (bound.call.lists) free_lists(bound);
  bound.signature.~Ref();
  if (!kHasGil || Py_SIZE(self) > kLargestSpare || (spare && Py_SIZE(spare) >= Py_SIZE(self))) {
    return free_instance(self);
  }
  if (PyObject* smaller = std::exchange(spare, self)) free_instance(smaller);
}

// Not yet tracked by the collector.
PyObject* allocate(Py_ssize_t bytes) {
  if (spare && Py_SIZE(spare) >= bytes) {
    PyObject* reused = PyObject_Init(std::exchange(spare, nullptr), bound_class);
    Py_DECREF(bound_class);  // The spare had kept its reference.
    return reused;
  }
  PyObject* made = own(PyType_GenericAlloc(bound_class, bytes)).release();
  PyObject_GC_UnTrack(made);
  return made;
}

// An allocation may run a finalizer that releases the object, so readers call this after one.
const Bound& live(const Bound& bound) {
  if (!bound.live) reject("these arguments were released; bind them again");
  return bound;
}

template <Ref (*read)(const Bound&)>
Ref of_live(PyObject* self) {
  return read(live(bound_of(self)));
}
template <Ref (*read)(const Bound&)>
constexpr ::getter getter = locked<of_live<read>>;

// A tuple with make(array) for each argument, and a tuple of those for a list.
template <class Make>
BRIDGE_NOINLINE Ref tuple_of_items(const Bound& bound, int i, Make make) {
  const List& list = bound.call.lists->of_spec[i];
  return tuple_of(list.present ? list.items.size() : 0, [&](Py_ssize_t k) {
    return live(bound), make(static_cast<const Array&>(*list.items[k]));
  });
}
template <class Make>
Ref tuple_of_arguments(const Bound& bound, Make make) {
  return tuple_of(bound.call.rules.count(), [&](Py_ssize_t i) {
    if (bound.call.lists && bound.call.rules.specs[i].scope) return tuple_of_items(bound, i, make);
    return make(array_at(live(bound).call, i));
  });
}

Ref ptrs(const Bound& bound) {
  return tuple_of_arguments(
      bound, [](const Array& array) { return array.anchor.checked_address(array.layout.data); });
}

Ref dims(const Bound& bound) {
  const std::vector<Ref>& names = declaration_of(bound.signature.get()).dimension_names;
  Ref sizes = own(PyDict_New());
  for (int i = 0; i < static_cast<int>(names.size()); ++i) {
    const Ref value = names[i].is_none() ? Ref() : dimension_object(bound.call, i);
    if (value) check(PyDict_SetItem(sizes.get(), names[i].get(), value.get()));
  }
  return sizes;
}

Ref stream(const Bound& bound) { return stream_object(bound.place.stream); }
Ref device(const Bound& bound) { return torch_device(bound.place.device); }
Ref outputs(const Bound& bound) { return outputs_of(bound.call); }

Ref key(const Bound& bound) {
  struct Class {
    uint64_t unit_strides, zero_strides;  // A bit for each axis.
    uint8_t dtype, rank, device_type, order, alignment, fits_32_bits;
    uint16_t present;
    int64_t device_id;
  };
  static_assert(std::has_unique_object_representations_v<Class> && kMaxRank <= 64);
  const CallState& call = bound.call;
  const Rules& rules = call.rules;
  size_t count = rules.count();
  for (int i = 0; call.lists && i < rules.count(); ++i)
    count += call.lists->of_spec[i].items.size();
  const size_t numbers = rules.scalars.size() + (call.lists ? rules.count() : 0);
  Ref bytes =
      own(PyBytes_FromStringAndSize(nullptr, count * sizeof(Class) + numbers * sizeof(int32_t)));
  char* next = PyBytes_AsString(bytes.get());
  const auto append = [&](const auto& value) {
    next = std::copy_n(reinterpret_cast<const char*>(&value), sizeof value, next);
  };
  for (const int at : rules.scalars) {
    const Value& value = call.values[rules.parameters[at].index];
    const Dimension::Type type = rules.dimensions[rules.parameters[at].index].type;
    append(static_cast<int32_t>(value.source != Value::kCaller ? kAny
                                : type == Dimension::kDType    ? value.dtype->index
                                : type == Dimension::kBool     ? value.number
                                                               : 0));
  }
  for (int i = 0; call.lists && i < rules.count(); ++i) {
    const List& list = call.lists->of_spec[i];
    append(list.present ? static_cast<int32_t>(list.items.size()) : kAny);
  }
  for_each_array(call, [&](const Array& array) {
    Class kind{};
    if (array.source) {
      const Layout& layout = array.layout;
      const dl::Device device = compute_device(layout.device);
      kind.present = true;
      kind.dtype = array.dtype->index;
      kind.rank = static_cast<uint8_t>(layout.axes.ndim());
      kind.device_type = static_cast<uint8_t>(device.type);
      kind.device_id = device.id;
      kind.order = layout.is_c_contiguous() ? 'C' : layout.is_f_contiguous() ? 'F' : 0;
      kind.alignment = static_cast<uint8_t>(std::min<uintptr_t>(layout.alignment(), 16));
      kind.fits_32_bits = layout.fits_32_bit_index();
      for (int axis = 0; axis < kind.rank; ++axis) {
        kind.unit_strides |= uint64_t{layout.axes.strides()[axis] == 1} << axis;
        kind.zero_strides |= uint64_t{layout.axes.strides()[axis] == 0} << axis;
      }
    }
    append(kind);
  });
  return bytes;
}

Ref views(const Bound& bound) {
  return tuple_of_arguments(
      bound, [](const Array& array) { return array.source ? view_of(array) : none(); });
}

PyGetSetDef getters[] = {
    {"ptrs", getter<ptrs>, nullptr, "Each argument's address; 0 for an absent one.", nullptr},
    {"dims", getter<dims>, nullptr,
     "The value of each scalar, and of each name in the shapes and strides.", nullptr},
    {"stream", getter<stream>, nullptr, "Handle of the stream to launch on.", nullptr},
    {"device", getter<device>, nullptr, "The arguments' torch.device.", nullptr},
    {"outputs", getter<outputs>, nullptr, "The `allocate` arguments, passed or new.", nullptr},
    {"key", getter<key>, nullptr, "Equal where a specialised kernel can be reused.", nullptr},
    {"views", getter<views>, nullptr, "A new StridedView of each argument, or None.", nullptr},
    {},
};

// Finds what every launch reads ahead of the search through the class.
BRIDGE_FLAT PyObject* get_attribute(PyObject* self, PyObject* name) {
  if (name == kPtrs) return getter<ptrs>(self, nullptr);
  if (name == kDims) return getter<dims>(self, nullptr);
  if (name == kStream) return getter<stream>(self, nullptr);
  return PyObject_GenericGetAttr(self, name);
}

Ref release(PyObject* self) {
  if (bound_of(self).live) hand_back(bound_of(self).call);
  clear(self);
  return none();
}

Ref enter(PyObject* self) {
  live(bound_of(self));
  return Ref::share(self);
}

PyMethodDef methods[] = {
    {"release", locked<release>, METH_NOARGS,
     "release($self, /)\n--\n\nMake the producers' streams wait for this one, and let go of the "
     "arrays."},
    {"__enter__", locked<enter>, METH_NOARGS, nullptr},
    {"__exit__", as_method(locked_fast<release>), METH_FASTCALL, nullptr},
    {},
};

Bound& checked_bound(PyObject* object) {
  if (Py_TYPE(object) != bound_class) {
    fail(PyExc_TypeError, "expected a BoundArguments, got %U", type_name(object).get());
  }
  return bound_of(object);
}

}  // namespace

Ref new_bound(PyObject* signature, PyObject* const* objects, PyObject* stream) {
  const Rules& rules = declaration_of(signature);
  const size_t count = rules.count(), names = rules.dimensions.size();
  PyObject* self = allocate(count * (sizeof(Array) + sizeof(Description*)) + names * sizeof(Value) +
                            rules.tuples * sizeof(int64_t[kMaxRank]));
  Bound& bound = bound_of(self);
  auto* arrays = reinterpret_cast<Array*>(&bound + 1);
  auto** pointers = reinterpret_cast<Description**>(arrays + count);
  auto* values = reinterpret_cast<Value*>(pointers + count);
  for (size_t i = 0; i < count; ++i) pointers[i] = new (arrays + i) Array;
  std::uninitialized_default_construct_n(values, names);
  new (&bound.signature) Ref(Ref::share(signature));
  new (&bound.call) CallState{rules, pointers, values};
  bound.live = false;
  Ref result = Ref::steal(self);
  if (rules.has_lists()) bound.call.lists = new OwnedLists(rules);
  auto* tuples = reinterpret_cast<int64_t*>(values + names);
  bound.place = Binding(bound.call, tuples, ObjectArguments{objects}, stream).commit();
  bound.live = true;
  PyObject_GC_Track(self);
  return result;
}

const Bound& live_bound(PyObject* object) { return live(checked_bound(object)); }

void release_bound(PyObject* object) {
  const Locked lock(object);
  if (checked_bound(object).live) release(object);
}

PyTypeObject* make_bound_class() {
  return bound_class = make_class(
             "torchbridge.BoundArguments", sizeof(Bound), 1,
             Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
             {{Py_tp_dealloc, as_slot(dealloc)},
              {Py_tp_traverse, as_slot(traverse)},
              {Py_tp_clear, as_slot(clear)},
              {Py_tp_getattro, as_slot(get_attribute)},
              {Py_tp_getset, getters},
              {Py_tp_methods, methods},
              {Py_tp_doc,
               const_cast<char*>("The checked arguments of one launch. Keeps them alive.")}});
}

}  // namespace bridge
