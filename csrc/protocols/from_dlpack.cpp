// DLPack producers and capsules to an Array.
#include <cstring>

#include "base/arguments.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"

namespace bridge {
namespace {

const Name kExport("__dlpack__"), kDeviceOf("__dlpack_device__"),
    kTable(dl::ExchangeTable::kAttribute), kMaxVersion("max_version"), kModule("__module__");

// All kept for good. The keywords are by whether there is a stream, and by how many options follow.
PyObject *our_version, *keywords[2][3];

template <class Managed>
void run_deleter(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

// The deleter runs once, even where this throws. Some capsules do not own their memory, so their
// `producer`, unless null, is kept until after it.
template <class Managed>
void adopt(Managed* managed, PyObject* producer, Array& out) {
  Ref holder;
  try {
    holder = make_holder(run_deleter<Managed>, managed);
  } catch (const PythonError&) {
    const SavedError pending;
    run_deleter<Managed>(managed);
    throw;
  }
  out.anchor.hold(producer ? pack(producer, holder.get()) : holder);
}

void read_tensor(const dl::Tensor& tensor, Array& out) {
  Layout& layout = out.layout;
  out.set_dtype(require_dlpack_dtype(tensor.dtype));
  layout.device = tensor.device;
  layout.axes.assign(tensor.ndim, tensor.shape, tensor.strides);
  // CuPy divides a negative stride in bytes as if it were unsigned. No real stride is that large.
  const int shift = trailing_zeros(layout.itemsize);
  for (int axis = 0; shift && axis < tensor.ndim; ++axis) {
    int64_t& stride = layout.axes.strides()[axis];
    if (stride >> (63 - shift) == 1)
      stride = static_cast<int64_t>(static_cast<uint64_t>(stride) << shift) >> shift;
  }
  const auto base = reinterpret_cast<uintptr_t>(tensor.data);
  layout.data = base ? base + tensor.byte_offset : 0;
  if (layout.data < base) reject("the DLPack byte_offset reaches outside the address space");
  layout.check_foreign();
}

void import(dl::Versioned* managed, PyObject* producer, Array& out) {
  adopt(managed, producer, out);
  read_managed(*managed, out);
  // Writes to a copy would be lost without a word.
  if (producer && managed->flags & dl::kIsCopied) {
    reject("the array can export only a copy of its memory; to take that, pass its __dlpack__()");
  }
}

void import(dl::Legacy* managed, PyObject* producer, Array& out) {
  adopt(managed, producer, out);
  read_tensor(managed->tensor, out);
  out.origin = Ref::share(producer);
}

template <class Managed>
bool try_consume(PyObject* capsule, const char* name, PyObject* producer, Array& out) {
  if (std::strcmp(name, Managed::kName) != 0) return false;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, name));
  check(PyCapsule_SetName(capsule, Managed::kUsedName));
  import(managed, producer, out);
  return true;
}

bool consume(PyObject* capsule, PyObject* producer, Array& out) {
  const Locked lock(capsule);
  const char* name = PyCapsule_CheckExact(capsule) ? PyCapsule_GetName(capsule) : nullptr;
  if (!name) return false;
  if (try_consume<dl::Versioned>(capsule, name, producer, out) ||
      try_consume<dl::Legacy>(capsule, name, producer, out)) {
    return true;
  }
  if (!std::strcmp(name, dl::Versioned::kUsedName) || !std::strcmp(name, dl::Legacy::kUsedName)) {
    reject("this DLPack capsule was already consumed; export a new one");
  }
  return false;
}

// A capsule names no stream, so its work is taken to be where a tensor's would be.
bool import_capsule(PyObject* capsule, StreamRequest& stream, Array& out) {
  if (!consume(capsule, nullptr, out)) return false;
  const dl::Device device = out.layout.device;
  if (!is_host(device) && stream.consumer(device) != kNoStream) {
    out.streams.producer = current_stream(device);
  }
  return true;
}

const dl::ExchangeTable* exchange_table_of(PyObject* object) {
  // A miss on the instance is far cheaper than one on its type.
  if (!optional_attribute(object, kTable)) return nullptr;
  return dl::exchange_table_in(
      optional_attribute(reinterpret_cast<PyObject*>(Py_TYPE(object)), kTable).get());
}

void import_by_table(const dl::ExchangeTable& table, PyObject* object, StreamRequest& stream,
                     Array& out) {
  const auto check_slot = [](bool failed) {
    if (!failed) return;
    if (PyErr_Occurred()) throw PythonError{};
    reject("the array's DLPack exchange table failed and gave no reason");
  };
  dl::Versioned* managed = nullptr;
  check_slot(table.export_owned(object, &managed) || !managed);
  import(managed, object, out);
  const dl::Device device = out.layout.device;
  if (is_host(device) || stream.consumer(device) == kNoStream) return;
  void* producer = nullptr;
  check_slot(table.current_stream(device.type, device.id, &producer));
  out.streams.producer = normalized(device, reinterpret_cast<Stream>(producer));
}

dl::Device claimed_device(PyObject* producer) {
  const Ref method = optional_attribute(producer, kDeviceOf);
  if (!method) {
    fail(PyExc_BufferError,
         "%U has __dlpack__ but no __dlpack_device__, so its stream cannot be ordered; pass the "
         "capsule that __dlpack__() returns",
         type_name(producer).get());
  }
  const Ref answer = call(method.get());
  int64_t type = -1, id = 0;
  const int status = status_of([&] {
    const Ref pair = parse_items(answer.get(), "the device", 2);
    if (Py_SIZE(pair.get()) != 2) return;
    type = parse_int64(PyTuple_GetItem(pair.get(), 0), "its type");
    // Some producers give no id for the host.
    if (is_host({static_cast<int32_t>(type), 0})) return;
    id = parse_int64(PyTuple_GetItem(pair.get(), 1), "its id");
  });
  if (status && !PyErr_ExceptionMatches(PyExc_ValueError)) throw PythonError{};
  if (status || type < 0 || type > INT32_MAX || id < 0 || id > INT32_MAX) {
    PyErr_Clear();
    fail(PyExc_BufferError, "__dlpack_device__ must return a device type and id, got %.200R",
         answer.get());
  }
  return {static_cast<int32_t>(type), static_cast<int32_t>(id)};
}

// Asks in the newest way that the producer knows, and never for a copy. `stream` may be null.
Ref capsule_from(PyObject* method, PyObject* stream) {
  PyObject* stack[] = {nullptr, stream, our_version, Py_False};
  for (int options = 2;; --options) {
    PyObject* capsule =
        vectorcall(method, stack + (stream ? 1 : 2), kArgumentsOffset, keywords[!!stream][options]);
    if (capsule || options == 0 || !PyErr_ExceptionMatches(PyExc_TypeError)) return own(capsule);
    PyErr_Clear();
  }
}

// The producer makes the wait, so the capture guard must act before it does.
Ref capsule_ready_on(Stream consumer, Stream producer, Rejoin rejoin, dl::Device device,
                     PyObject* method) {
  const auto may_capture = [](Stream stream) {
    return stream != kNoStream && stream != cuda::kLegacyDefault;
  };
  // With no driver to ask, there is no capture either.
  if (compute_device(device).type == dl::kCuda && producer != consumer &&
      (may_capture(producer) || may_capture(consumer)) && cuda::is_available()) {
    if (producer != kNoStream) {
      cuda::check_wait(device.id, producer, consumer, rejoin);
    } else if (cuda::is_capturing(device.id, consumer)) {
      const cuda::Probe probe(device.id);
      Ref capsule = capsule_from(method, address(probe.stream()).get());
      if (cuda::is_capturing(device.id, probe.stream())) {
        cuda::wait(device.id, probe.stream(), consumer, Rejoin::kNo);
      } else {  // Its work, if it has any, is outside, and only the host can wait for that.
        cuda::HostWait(device.id, probe.stream()).synchronize();
      }
      return capsule;
    }
  }
  return capsule_from(method, address(consumer).get());
}

Ref unordered_capsule(PyObject* producer, PyObject* method) {
  // JAX hands -1 to the driver as a stream. Given None, it waits on the host instead.
  const Ref module = optional_attribute(producer, kModule);
  const char* name = module && PyUnicode_Check(module.get()) ? as_utf8(module.get()) : "";
  if (!std::strncmp(name, "jax.", 4) || !std::strncmp(name, "jaxlib.", 7)) {
    return capsule_from(method, Py_None);
  }
  try {
    return capsule_from(method, integer(-1).get());
  } catch (const PythonError&) {
    // What a driver's refusal of such a handle usually comes as.
    if (!PyErr_ExceptionMatches(PyExc_RuntimeError)) throw;
  }
  const Ref reason = take_exception();
  fail(PyExc_BufferError,
       "%U failed on stream=-1, which it may take for a handle (%S); pass another stream",
       type_name(producer).get(), reason.get());
}

void import_by_method(PyObject* object, PyObject* method, StreamRequest& request, Array& out) {
  const dl::Device claimed = claimed_device(object);
  check_device(claimed);
  Ref capsule;
  if (is_host(claimed)) {
    capsule = capsule_from(method, nullptr);
  } else if (const Stream consumer = request.consumer(claimed); consumer == kNoStream) {
    capsule = unordered_capsule(object, method);
  } else {
    // DLPack never names the producer's stream, which release() needs.
    out.streams.producer = stream_in_interface(object);
    out.streams.owners = Ref::share(object);
    capsule = capsule_ready_on(consumer, out.streams.producer, request.rejoin(), claimed, method);
  }
  if (!consume(capsule.get(), object, out)) {
    fail(PyExc_BufferError, "__dlpack__ returned %.200R, not a DLPack capsule", capsule.get());
  }
  dl::Device& device = out.layout.device;
  if (compute_device(device) != compute_device(claimed)) {
    reject("__dlpack_device__ says (%d, %d) but the capsule says (%d, %d)", claimed.type,
           claimed.id, device.type, device.id);
  }
  // Some producers admit to pinned memory only outside the capsule.
  if (device.type == dl::kCpu) device = claimed;
}

}  // namespace

void read_managed(const dl::Versioned& managed, Array& out) {
  if (managed.version.major != dl::kVersion.major) {
    reject(
        "the capsule has DLPack major version %u, and only 1 is known; export with "
        "max_version=(1, 3)",
        managed.version.major);
  }
  if (managed.flags & dl::kSubBytePadded && managed.tensor.dtype.bits < 8) {
    reject("padded sub-byte DLPack elements are not supported; pass the array as uint8");
  }
  out.readonly = managed.flags & dl::kReadOnly;
  read_tensor(managed.tensor, out);
}

Ref holder_of(dl::Versioned* managed) { return make_holder(run_deleter<dl::Versioned>, managed); }

bool describe_dlpack(PyObject* object, StreamRequest& stream, Array& out) {
  if (PyCapsule_CheckExact(object)) return import_capsule(object, stream, out);
  if (const dl::ExchangeTable* table = exchange_table_of(object)) {
    import_by_table(*table, object, stream, out);
    return true;
  }
  const Ref method = optional_attribute(object, kExport);
  if (method) import_by_method(object, method.get(), stream, out);
  return static_cast<bool>(method);
}

void init_dlpack() {
  our_version = own(Py_BuildValue("(II)", dl::kVersion.major, dl::kVersion.minor)).release();
  const Ref all = pack(kStream.get(), kMaxVersion.get(), kCopy.get());
  for (int options = 0; options < 3; ++options) {
    keywords[1][options] = own(PyTuple_GetSlice(all.get(), 0, 1 + options)).release();
    if (options) keywords[0][options] = own(PyTuple_GetSlice(all.get(), 1, 1 + options)).release();
  }
}

}  // namespace bridge
