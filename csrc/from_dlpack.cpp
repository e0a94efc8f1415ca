#include "from_dlpack.hpp"

#include "describe.hpp"

namespace bridge {
namespace {

constexpr const char* kHolderName = "torchbridge.imported";

template <class Managed>
void run_deleter(Managed* managed) {
  const SavedError pending;  // The deleter may be Python code.
  if (managed->deleter) managed->deleter(managed);
}

template <class Managed>
Ref holder_of(Managed* managed) {
  PyObject* holder = PyCapsule_New(managed, kHolderName, [](PyObject* self) {
    run_deleter(static_cast<Managed*>(PyCapsule_GetPointer(self, kHolderName)));
  });
  if (!holder) run_deleter(managed);
  return own(holder);
}

void read_tensor(const dl::Tensor& tensor, Array& out) {
  Layout& layout = out.layout;
  out.set_dtype(require_dlpack_dtype(tensor.dtype));
  layout.device = tensor.device;
  layout.axes.assign(tensor.ndim, tensor.shape, tensor.strides);
  const auto base = reinterpret_cast<uintptr_t>(tensor.data);
  if (base && __builtin_add_overflow(base, tensor.byte_offset, &layout.data)) {
    reject("the DLPack byte_offset reaches outside the address space");
  }
  layout.check_foreign();
}

void adopt(dl::Legacy* managed, Array& out) {
  out.anchor.hold(holder_of(managed));
  read_tensor(managed->tensor, out);
}

template <class Managed>
bool try_consume(PyObject* capsule, Array& out) {
  if (PyCapsule_IsValid(capsule, Managed::kUsedName)) {
    fail(PyExc_BufferError, "this DLPack capsule was already consumed; export a new one");
  }
  if (!PyCapsule_IsValid(capsule, Managed::kName)) return false;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  check(PyCapsule_SetName(capsule, Managed::kUsedName));
  adopt(managed, out);
  return true;
}

bool consume(PyObject* capsule, Array& out) {
  return try_consume<dl::Versioned>(capsule, out) || try_consume<dl::Legacy>(capsule, out);
}

// A capsule names no stream, so its work is taken to be where a tensor's would be.
bool import_capsule(PyObject* capsule, StreamRequest& stream, Array& out) {
  if (!consume(capsule, out)) return false;
  const dl::Device device = out.layout.device;
  if (!is_host(device) && stream.consumer(device) != kNoStream) {
    out.streams.producer = current_stream(device);
  }
  return true;
}

// Writes to a copy would be lost without a word.
void refuse_if_copied(const dl::Versioned& managed) {
  if (managed.flags & dl::kIsCopied) {
    reject("the array can export only a copy of its memory; to take that, pass its __dlpack__()");
  }
}

void import_by_table(const dl::ExchangeTable& table, PyObject* object, StreamRequest& stream,
                     Array& out) {
  const auto check_slot = [](bool failed) {
    if (!failed) return;
    if (PyErr_Occurred()) throw PythonError{};
    fail(PyExc_BufferError, "the array's DLPack exchange table failed and gave no reason");
  };
  dl::Versioned* managed = nullptr;
  check_slot(table.export_owned(object, &managed) || !managed);
  bridge::adopt(managed, out);
  refuse_if_copied(*managed);
  const dl::Device device = out.layout.device;
  if (is_host(device) || stream.consumer(device) == kNoStream) return;
  void* producer = nullptr;
  check_slot(table.current_stream(device.type, device.id, &producer));
  out.streams.producer = normalized(device, reinterpret_cast<Stream>(producer));
}

void import_by_method(PyObject* object, StreamRequest& stream, Array& out) {
  constexpr const char* kModule = "torchbridge._producers";
  static Hook device_of(kModule, "device_of"), capsule_of(kModule, "capsule_of"),
      stream_of(kModule, "stream_of");
  dl::Device claimed;
  if (!PyArg_ParseTuple(device_of("(O)", object).get(), "ii", &claimed.type, &claimed.id)) {
    throw PythonError{};
  }
  check_device(claimed);
  const Stream consumer = is_host(claimed) ? kNoStream : stream.consumer(claimed);
  const Ref capsule = capsule_of("(OiO)", object, claimed.type, stream_object(consumer).get());
  if (!consume(capsule.get(), out)) {
    fail(PyExc_BufferError, "__dlpack__ returned %R, not a DLPack capsule", capsule.get());
  }
  if (PyCapsule_IsValid(capsule.get(), dl::Versioned::kUsedName)) {
    refuse_if_copied(*static_cast<dl::Versioned*>(
        PyCapsule_GetPointer(capsule.get(), dl::Versioned::kUsedName)));
  }
  dl::Device& device = out.layout.device;
  if (compute_device(device) != compute_device(claimed)) {
    reject("__dlpack_device__ says (%d, %d) but the capsule says (%d, %d)", claimed.type,
           claimed.id, device.type, device.id);
  }
  // Some producers admit to pinned memory only outside the capsule.
  if (device.type == dl::kCpu) device = claimed;
  if (consumer == kNoStream) return;
  out.streams.producer = as_stream(stream_of("(O)", object).get());
  out.streams.owners = Ref::share(object);
}

}  // namespace

const dl::ExchangeTable* exchange_table_of(PyTypeObject* type) {
  static PyObject* const name = intern(dl::ExchangeTable::kAttribute).release();
  const Ref capsule = optional_attribute(reinterpret_cast<PyObject*>(type), name);
  if (!PyCapsule_IsValid(capsule.get(), dl::ExchangeTable::kName)) return nullptr;
  const auto* table = static_cast<const dl::ExchangeTable*>(
      PyCapsule_GetPointer(capsule.get(), dl::ExchangeTable::kName));
  // Each link leads to an older version, so a chain that stops falling is broken.
  for (uint32_t newer = UINT32_MAX; table && table->version.major < newer;) {
    if (table->version.major == dl::kVersion.major) {
      return table->export_owned && table->current_stream ? table : nullptr;
    }
    newer = table->version.major;
    table = table->previous;
  }
  return nullptr;
}

void adopt(dl::Versioned* managed, Array& out) {
  out.anchor.hold(holder_of(managed));
  if (managed->version.major != dl::kVersion.major) {
    reject(
        "the capsule has DLPack major version %u, and only 1 is known; export with "
        "max_version=(1, 3)",
        managed->version.major);
  }
  if (managed->flags & dl::kSubBytePadded && managed->tensor.dtype.bits < 8) {
    reject("padded sub-byte DLPack elements are not supported; pass the array as uint8");
  }
  out.readonly = managed->flags & dl::kReadOnly;
  read_tensor(managed->tensor, out);
}

bool describe_dlpack(PyObject* object, StreamRequest& stream, Array& out) {
  static PyObject* const method = intern("__dlpack__").release();
  if (PyCapsule_CheckExact(object)) return import_capsule(object, stream, out);
  if (const dl::ExchangeTable* table = exchange_table_of(Py_TYPE(object))) {
    import_by_table(*table, object, stream, out);
    return true;
  }
  if (PyType_Check(object) || !optional_attribute(object, method)) return false;
  import_by_method(object, stream, out);
  return true;
}

}  // namespace bridge
