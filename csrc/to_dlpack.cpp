#include "to_dlpack.hpp"

#include <tuple>

#include "arguments.hpp"
#include "gil.hpp"
#include "streams.hpp"
#include "view.hpp"

namespace bridge {
namespace {

template <class Managed>
struct Exported {
  Managed managed;
  Axes axes;
  PyObject* holder;  // Owned, and dropped by the deleter, which may lack the GIL.
};

template <class Managed>
Managed* make_managed(const Array& array, Ref holder) {
  const dl::Tensor tensor = dlpack_tensor(array);
  auto* exported = new Exported<Managed>{{}, array.layout.axes, nullptr};
  exported->holder = holder.release();
  Managed& managed = exported->managed;
  managed.tensor = tensor;
  managed.tensor.shape = const_cast<int64_t*>(exported->axes.shape());
  managed.tensor.strides = const_cast<int64_t*>(exported->axes.strides());
  managed.context = exported;
  managed.deleter = [](Managed* self) {
    const std::unique_ptr<Exported<Managed>> owned(static_cast<Exported<Managed>*>(self->context));
    drop_anywhere(owned->holder);
  };
  return &managed;
}

template <class Managed>
Ref capsule_of(Managed* managed, dl::Device device) {
  managed->tensor.device = device;
  PyObject* capsule = PyCapsule_New(managed, Managed::kName, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, Managed::kName)) return;  // A consumer has taken it.
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    unused->deleter(unused);
  });
  if (!capsule) managed->deleter(managed);
  return own(capsule);
}

std::pair<int32_t, int32_t> int_pair(PyObject* pair, const char* name) {
  const Ref tuple = Ref::steal(PySequence_Tuple(pair));
  if (tuple && PyTuple_Size(tuple.get()) == 2) {
    const long first = PyLong_AsLong(PyTuple_GetItem(tuple.get(), 0));
    const long second = first < 0 ? -1 : PyLong_AsLong(PyTuple_GetItem(tuple.get(), 1));
    if (second >= 0 && first <= INT32_MAX && second <= INT32_MAX) return {first, second};
  }
  PyErr_Clear();
  fail(PyExc_ValueError, "%s must be a pair of non-negative integers or None, got %R", name, pair);
}

// The consumer's stream, from the standard's values for that device.
Stream consumer_stream(PyObject* argument, dl::Device device) {
  if (argument == Py_None && is_host(device)) return kNoStream;
  static Hook resolve("torchbridge._streams", "resolve_dlpack");
  return as_stream(resolve("(Oii)", argument, device.type, device.id).get());
}

// Whether the export must copy to reach `target`.
bool must_move(dl::Device source, dl::Device target, Copy copy) {
  if (target == source || target == compute_device(source)) return false;
  if (target != dl::Device{dl::kCpu, 0}) {
    fail(PyExc_BufferError,
         "a view on DLPack device (%d, %d) cannot be exported to (%d, %d); move the array first",
         source.type, source.id, target.type, target.id);
  }
  if (copy == Copy::kNever) {
    fail(PyExc_BufferError, "device memory reaches the CPU only as a copy; drop copy=False");
  }
  return true;
}

Ref export_capsule(const Array& array, Ref holder, dl::Device device, bool versioned,
                   uint64_t flags) {
  if (versioned) return capsule_of(export_versioned(array, std::move(holder), flags), device);
  if (array.readonly) {
    fail(PyExc_BufferError,
         "a legacy DLPack capsule cannot mark this view read-only; pass max_version=(1, 0) or "
         "copy=True, or make a writable view");
  }
  return capsule_of(make_managed<dl::Legacy>(array, std::move(holder)), device);
}

}  // namespace

dl::Tensor dlpack_tensor(const Array& array) {
  if (!array.dtype->travels_by_dlpack()) {
    fail(PyExc_BufferError, "DLPack has no dtype for %s; export view(dtype='uint%d') instead",
         array.dtype->name.c_str(), array.layout.itemsize <= 8 ? 8 * array.layout.itemsize : 8);
  }
  const Layout& layout = array.layout;
  return {layout.size() ? reinterpret_cast<void*>(layout.data) : nullptr,
          layout.device,
          layout.axes.ndim(),
          array.dtype->dlpack,
          const_cast<int64_t*>(layout.axes.shape()),
          const_cast<int64_t*>(layout.axes.strides()),
          0};
}

dl::Versioned* export_versioned(const Array& array, Ref holder, uint64_t flags) {
  auto* managed = make_managed<dl::Versioned>(array, std::move(holder));
  managed->version = dl::kVersion;
  managed->flags = flags | (array.readonly ? uint64_t{dl::kReadOnly} : 0);
  return managed;
}

PyObject* dlpack_method(PyObject* view, PyObject* const* args, Py_ssize_t nargs,
                        PyObject* kwnames) {
  return object_of([&] {
    static const Parameters<4> parameters("__dlpack__", 0,
                                          {"stream", "max_version", "dl_device", "copy"});
    const auto [stream, max_version, dl_device, copy_argument] =
        parameters.parse(args, nargs, kwnames);
    const bool versioned = max_version != Py_None && int_pair(max_version, "max_version").first > 0;
    const Copy copy = parse_copy(copy_argument);
    const dl::Device source = live_array(view).layout.device;
    dl::Device target = source;
    if (dl_device != Py_None) std::tie(target.type, target.id) = int_pair(dl_device, "dl_device");
    const bool moves = must_move(source, target, copy);
    const Stream consumer = consumer_stream(stream, target);

    const Array& array = exportable_array(view);
    if (moves || copy == Copy::kAlways) {
      dlpack_tensor(array);  // Refuses the dtype before the work of a copy.
      static Hook copy_view("torchbridge._copies", "copy_view");
      const Ref copied =
          copy_view("(OOO)", view, boolean(moves).get(), stream_object(consumer).get());
      const Array& fresh = exportable_array(copied.get());
      return export_capsule(fresh, fresh.anchor.holder(), fresh.layout.device, versioned,
                            dl::kIsCopied);
    }
    Ref capsule = export_capsule(array, array.anchor.holder(), target, versioned, 0);
    const Ref streams = array.streams.owners;
    order(source, array.streams.ready, consumer, Rejoin::kNo);
    return capsule;
  });
}

}  // namespace bridge
