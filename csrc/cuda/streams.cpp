#include "cuda/streams.hpp"

#include "base/upcalls.hpp"
#include "torch/devices.hpp"
#include "torch/notices.hpp"

namespace bridge {

void order(dl::Device device, Stream first, Stream second, Rejoin rejoin) {
  if (!needs_wait(first, second)) return;
  device = compute_device(device);
  if (device.type == dl::kCuda) return cuda::wait(device.id, first, second, rejoin);
  if (device.type != gpu_type || !is_usable(device)) {
    reject(
        "torchbridge cannot order streams on %s; use torch's current stream, or pass stream=-1 "
        "and order the work yourself",
        device_name(device).c_str());
  }
  upcalls.wait_through_torch(torch_device(device), address(first), address(second));
}

void order_for_torch(const Array& array) {
  const Stream ready = array.streams.ready;
  if (ready == kNoStream) return;
  const Ref keeps_stream = array.streams.owners;
  const dl::Device device = array.layout.device;
  order(device, ready, current_stream(device), Rejoin::kNo);
}

Stream StreamRequest::consumer(dl::Device device) {
  device = compute_device(device);
  if (device != resolved_device_) {
    resolved_ = argument_ == Py_None ? current_stream(device) : parse_stream(argument_, device);
    resolved_device_ = device;
  }
  return resolved_;
}

void StreamRequest::choose(Array& array) {
  Streams& streams = array.streams;
  streams.ready = consumer(array.layout.device);
  if (argument_ == Py_None || PyLong_CheckExact(argument_)) return;
  streams.owners = streams.owners ? pack(streams.owners.get(), argument_) : Ref::share(argument_);
}

void StreamRequest::choose_for_tensor(Array& array) {
  note_tensor_on(array.layout.device);
  choose(array);
  Streams& streams = array.streams;
  const dl::Device device = array.layout.device;
  if (streams.ready == kNoStream) return;
  streams.producer = argument_ == Py_None ? streams.ready : current_stream(device);
  if (streams.producer != streams.ready && device.type == gpu_type) {
    streams.for_allocator = stream_for_allocator(device, streams.producer);
  }
}

void StreamRequest::choose_for_view(Array& array) {
  Streams& streams = array.streams;
  // The other view tells the allocator only if it has something to hand back itself.
  const bool untold = array.tensor() && !std::exchange(streams.for_allocator, nullptr);
  streams.producer = streams.ready;
  choose(array);
  if (untold && array.layout.device.type == gpu_type &&
      needs_wait(streams.producer, streams.ready)) {
    streams.for_allocator = stream_for_allocator(array.layout.device, streams.producer);
  }
}

void StreamRequest::order_once(dl::Device device, Stream first, Stream second, Rejoin rejoin) {
  if (last_.device == device && last_.first == first && last_.second == second) return;
  order(device, first, second, rejoin);
  last_ = {device, first, second};
}

// The allocator gives a freed block straight back to the stream that allocated it, which may be a
// third one. It must hear of the producer, and never of the user's stream, which may die first.
void StreamRequest::hand_back_now(const Array& array) {
  const Streams streams = array.streams;
  const dl::Device device = array.layout.device;
  order_once(device, streams.ready, streams.producer, Rejoin::kNo);
  if (!streams.for_allocator || !array.source) return;
  const Stream lasting = streams.for_allocator->handle;
  if (lasting != streams.producer) {
    // The producer may die too, so the default stream stands in. That cannot join a capture.
    if (device.type == dl::kCuda && cuda::is_capturing(device.id, streams.producer)) return;
    order(device, streams.producer, lasting, Rejoin::kNo);
  }
  cuda::OnDevice context;  // Torch would leave its own current on a thread that had none.
  if (device.type == dl::kCuda) context.enter(device.id);
  if (array.source) record_stream(array, streams.for_allocator->object);
}

}  // namespace bridge
