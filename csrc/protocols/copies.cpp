// Orders the copies that a caller asks for. torchbridge/_runtime/copies.py moves the bytes.
#include <optional>

#include "base/upcalls.hpp"
#include "core/view_object.hpp"
#include "cuda/streams.hpp"
#include "protocols/exports.hpp"
#include "torch/devices.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {

Ref other_stream(const Array& array) {
  const dl::Device device = array.layout.device;
  require_usable(device);
  const Stream ready = array.streams.ready;
  if (ready == kNoStream || ready == current_stream(device)) return none();
  if (compute_device(device).type != gpu_type) {
    reject("torchbridge cannot order streams on %s; copy on torch's current stream",
           device_name(device).c_str());
  }
  return address(ready);
}

Ref copy_as_tensor(const Array& array) {
  const Ref stream = other_stream(array);
  StreamRequest request(Py_None, Rejoin::kYes);
  request.wait(array);
  Ref copy = upcalls.copy_tensor(view_of(array), stream);
  request.hand_back(array);
  // A producer whose stream is unknown cannot be made to wait, and may reuse the memory as soon as
  // we let go of it.
  const dl::Device device = compute_device(array.layout.device);
  const Stream ready = array.streams.ready;
  if (device.type == dl::kCuda && array.streams.producer == kNoStream && ready != kNoStream &&
      cuda::is_available() && !cuda::is_capturing(device.id, ready)) {
    cuda::HostWait(device.id, ready).synchronize();
  }
  return copy;
}

void copy_for_export(Array array, Stream consumer, bool to_host, Array& out) {
  Streams& streams = array.streams;
  streams.producer = streams.ready;
  streams.for_allocator = nullptr;
  if (consumer != kNoStream) streams.ready = consumer;
  const Ref stream = other_stream(array);
  const dl::Device device = compute_device(array.layout.device);
  std::optional<cuda::HostWait> blocking;
  if (to_host && device.type == dl::kCuda && cuda::is_available()) {
    blocking.emplace(device.id,
                     streams.ready == kNoStream ? current_stream(device) : streams.ready);
  }
  StreamRequest request(Py_None, Rejoin::kNo);  // The consumer goes on working on its stream.
  request.wait(array);
  const Ref bytes = upcalls.copy_bytes(view_of(array), stream, boolean(to_host));
  request.hand_back(array);
  describe_tensor(bytes.get(), Access(), out);
  out.set_dtype(*array.dtype);
  out.layout.axes.assign(array.layout.axes.ndim(), array.layout.axes.shape(), nullptr);
}

}  // namespace bridge
