// Streams as people name them, as native handles.
#include "base/arguments.hpp"
#include "base/upcalls.hpp"
#include "cuda/streams.hpp"
#include "torch/devices.hpp"

namespace bridge {
namespace {

const Name kProtocol("__cuda_stream__"), kCudaStream("cuda_stream"), kDeviceIndex("device_index");

// No stream lives in the first page, and the driver would crash on such a handle.
constexpr Stream kLowestAddress = 4096;

// A handle; -1 comes out as kNoStream.
Stream parse_number(PyObject* argument) {
  const Ref number =
      PyLong_CheckExact(argument) ? Ref::share(argument) : as_pointer_number(argument);
  int overflow = 1;
  const int64_t value = number ? PyLong_AsLongLongAndOverflow(number.get(), &overflow) : 0;
  if (overflow || value < -1) {
    fail(PyExc_ValueError,
         "stream must be None, -1, an integer handle, a torch stream or an object with "
         "__cuda_stream__, got %.200R",
         argument);
  }
  return static_cast<Stream>(value);
}

Stream checked_cuda_handle(Stream handle) {
  if (handle == kNoStream || (handle > cuda::kPerThreadDefault && handle < kLowestAddress)) {
    fail(PyExc_ValueError,
         "stream %zd is not a CUDA stream handle; pass the stream object, or its cuda_stream, and "
         "not its stream_id",
         static_cast<Py_ssize_t>(handle));
  }
  return handle ? handle : cuda::kLegacyDefault;
}

// Older objects have the answer itself in place of a method.
BRIDGE_NOINLINE Stream by_protocol(Ref answer, dl::Device device) {
  if (PyCallable_Check(answer.get())) answer = call(answer.get());
  const bool is_sequence = PyTuple_Check(answer.get()) || PyList_Check(answer.get());
  const Ref pair = is_sequence ? own(PySequence_Tuple(answer.get())) : Ref();
  if (!pair || Py_SIZE(pair.get()) != 2 ||
      !check(PyObject_RichCompareBool(PyTuple_GetItem(pair.get(), 0), integer(0).get(), Py_EQ))) {
    fail(PyExc_ValueError, "__cuda_stream__ must return (0, handle), got %.200R", answer.get());
  }
  const Stream handle = parse_cuda_handle(PyTuple_GetItem(pair.get(), 1));
  return handle == cuda::kLegacyDefault ? normalized(device, 0) : handle;
}

BRIDGE_NOINLINE Stream of_torch_stream(PyObject* stream, dl::Device device) {
  const bool is_gpu_stream = device.type == gpu_type && pytorch.cuda_stream_type &&
                             is_instance(stream, pytorch.cuda_stream_type.get());
  const Stream handle =
      as_address((is_gpu_stream ? attribute(stream, kCudaStream)
                                : upcalls.native_handle(stream, torch_device(device)))
                     .get());
  if (handle > cuda::kLegacyDefault) return handle;
  // A default stream's handle does not say which device it belongs to.
  if (as_int64(attribute(stream, kDeviceIndex).get()) != device.id) {
    fail(PyExc_ValueError,
         "the default stream of %S cannot wait for an array on %s; pass another stream",
         attribute(stream, kDevice).get(), device_name(device).c_str());
  }
  return normalized(device, 0);
}

}  // namespace

Stream parse_cuda_handle(PyObject* number) { return checked_cuda_handle(parse_number(number)); }

Stream parse_stream(PyObject* argument, dl::Device device) {
  if (!PyLong_CheckExact(argument)) {
    if (is_instance(argument, pytorch.stream_type.get())) return of_torch_stream(argument, device);
    if (device.type == dl::kCuda || device.type == dl::kRocm) {
      if (Ref answer = optional_attribute(argument, kProtocol)) return by_protocol(answer, device);
    }
  }
  const Stream handle = parse_number(argument);
  if (handle == kNoStream) return handle;
  if (device.type == dl::kCuda) return checked_cuda_handle(handle);
  return handle > cuda::kLegacyDefault ? handle : 0;
}

bool wants_ordering(PyObject* argument) {
  if (!PyLong_CheckExact(argument) &&
      (argument == Py_None || is_instance(argument, pytorch.stream_type.get()) ||
       is_instance(argument, pytorch.cpu_stream_type.get()) ||
       optional_attribute(argument, kProtocol))) {
    return true;
  }
  return parse_number(argument) != kNoStream;
}

Stream parse_dlpack_stream(PyObject* argument, dl::Device device) {
  const bool unsaid = argument == Py_None;
  const Stream handle = unsaid ? 0 : parse_number(argument);
  if (device.type == dl::kCpu && !unsaid && handle != kNoStream) {
    fail(PyExc_ValueError, "DLPack takes no stream for CPU memory; pass None, not %R", argument);
  }
  if (handle == kNoStream || is_host(device)) return kNoStream;
  if (compute_device(device).type == dl::kCuda) {
    if (handle == 0 && !unsaid) {
      fail(PyExc_ValueError,
           "DLPack forbids stream=0 on CUDA; pass 1 for the legacy default stream");
    }
    return checked_cuda_handle(handle);
  }
  if (device.type != dl::kRocm) return unsaid ? current_stream(device) : handle;
  if (handle == 1 || handle == 2) {
    fail(PyExc_ValueError, "DLPack forbids stream=%zu on ROCm; pass 0 for the default stream",
         handle);
  }
  return handle;
}

}  // namespace bridge
