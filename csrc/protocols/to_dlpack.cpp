// An Array as DLPack.
#include <tuple>

#include "base/arguments.hpp"
#include "base/gil.hpp"
#include "core/view_object.hpp"
#include "cuda/streams.hpp"
#include "protocols/exports.hpp"

namespace bridge {
namespace {

const Name kMaxVersion("max_version"), kDlDevice("dl_device");

template <class Managed>
struct Exported {
  Managed managed;
  Axes axes;
  PyObject* holder;  // Owned, and dropped by the deleter, which may lack the GIL.
};

template <class Managed>
Managed* make_managed(const Array& array) {
  const dl::Tensor tensor = dlpack_tensor(array);
  Ref holder = array.anchor.holder();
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
  int64_t values[kMaxRank];
  int count = 0;
  if (status_of([&] { count = parse_axes(pair, name, values); })) {
    if (!PyErr_ExceptionMatches(PyExc_ValueError)) throw PythonError{};
    PyErr_Clear();
  }
  const auto fits = [](int64_t value) { return value >= 0 && value <= INT32_MAX; };
  if (count != 2 || !fits(values[0]) || !fits(values[1])) {
    fail(PyExc_ValueError, "%s must be a pair of non-negative integers or None, got %.200R", name,
         pair);
  }
  return {static_cast<int32_t>(values[0]), static_cast<int32_t>(values[1])};
}

// Whether the export must copy to reach `target`.
bool must_move(dl::Device source, dl::Device target, Copy copy) {
  if (target == source || target == compute_device(source)) return false;
  if (target != kHost) {
    fail(PyExc_BufferError,
         "a view on DLPack device (%d, %d) cannot be exported to (%d, %d); move the array first",
         source.type, source.id, target.type, target.id);
  }
  if (copy == Copy::kNever) {
    fail(PyExc_BufferError, "device memory reaches the CPU only as a copy; drop copy=False");
  }
  return true;
}

Ref export_capsule(const Array& array, dl::Device device, bool versioned, uint64_t flags) {
  if (versioned) return capsule_of(export_versioned(array, flags), device);
  if (array.readonly) {
    fail(PyExc_BufferError,
         "a legacy DLPack capsule cannot mark this view read-only; pass max_version=(1, 0) or "
         "copy=True, or make a writable view");
  }
  return capsule_of(make_managed<dl::Legacy>(array), device);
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

dl::Versioned* export_versioned(const Array& array, uint64_t flags) {
  auto* managed = make_managed<dl::Versioned>(array);
  managed->version = dl::kVersion;
  managed->flags = flags | (array.readonly ? uint64_t{dl::kReadOnly} : 0);
  return managed;
}

Ref dlpack_method(PyObject* view, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  static constexpr Parameters<4> parameters{
      "__dlpack__", {&kStream, &kMaxVersion, &kDlDevice, &kCopy}, 0, 0};
  const Locked lock(view);
  const auto [stream, max_version, dl_device, copy_argument] =
      parameters.parse(args, nargs, kwnames);
  const bool versioned = max_version != Py_None && int_pair(max_version, "max_version").first > 0;
  const Copy copy = parse_copy(copy_argument);
  const dl::Device source = live_array(view).layout.device;
  dl::Device target = source;
  if (dl_device != Py_None) std::tie(target.type, target.id) = int_pair(dl_device, "dl_device");
  const bool moves = must_move(source, target, copy);
  const Stream consumer = parse_dlpack_stream(stream, target);

  const Array& array = exportable_array(view);
  if (moves || copy == Copy::kAlways) {
    dlpack_tensor(array);  // Refuses the dtype before the work of a copy.
    Array copied;
    copy_for_export(array, consumer, moves, copied);
    return export_capsule(copied, copied.layout.device, versioned, dl::kIsCopied);
  }
  Ref capsule = export_capsule(array, target, versioned, 0);
  const Ref streams = array.streams.owners;
  order(source, array.streams.ready, consumer, Rejoin::kNo);
  return capsule;
}

}  // namespace bridge
