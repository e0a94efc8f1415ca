#include "streams.hpp"

namespace bridge {
namespace {

constexpr const char* kModule = "torchbridge._streams";

bool needs_wait(Stream first, Stream second) {
  return first != second && first != kNoStream && second != kNoStream;
}

}  // namespace

Ref stream_object(Stream stream) { return stream == kNoStream ? none() : address(stream); }

Stream as_stream(PyObject* handle_or_none) {
  return handle_or_none == Py_None ? kNoStream : as_address(handle_or_none);
}

Stream tensor_stream(dl::Device device) {
  if (device.type != dl::kCuda && device.type != dl::kRocm) return current_stream(device);
  return normalized(device, current_gpu_stream(device));
}

Stream current_stream(dl::Device device) { return StreamRequest().consumer(device); }

void order(dl::Device device, Stream first, Stream second, Rejoin rejoin) {
  if (!needs_wait(first, second)) return;
  static Hook wait(kModule, "order");
  device = compute_device(device);
  wait("(iiKKO)", device.type, device.id, static_cast<unsigned long long>(first),
       static_cast<unsigned long long>(second), boolean(rejoin == Rejoin::kYes).get());
}

void order_for_torch(const Array& array) {
  if (array.streams.ready == kNoStream) return;
  const dl::Device device = array.layout.device;
  const Stream current = array.tensor ? tensor_stream(device) : current_stream(device);
  order(device, array.streams.ready, current, Rejoin::kNo);
}

Stream StreamRequest::consumer(dl::Device device) {
  device = compute_device(device);
  if (device != resolved_device_) {
    static Hook resolve(kModule, "resolve");
    resolved_ = as_stream(resolve("(Oii)", argument_, device.type, device.id).get());
    resolved_device_ = device;
  }
  return resolved_;
}

void StreamRequest::choose(Array& array) {
  Streams& streams = array.streams;
  streams.ready = consumer(array.layout.device);
  if (argument_ == Py_None) return;
  streams.owners = streams.owners ? own(PyTuple_Pack(2, streams.owners.get(), argument_))
                                  : Ref::share(argument_);
}

void StreamRequest::choose_for_tensor(Array& array) {
  if (argument_ == Py_None) {
    array.streams.ready = array.streams.producer = tensor_stream(array.layout.device);
    return;
  }
  choose(array);
  if (array.streams.ready != kNoStream) array.streams.producer = tensor_stream(array.layout.device);
}

void StreamRequest::check_kind() {
  static Hook check_argument(kModule, "wants_ordering");
  if (!kind_checked_) check_argument("(O)", argument_);
  kind_checked_ = true;
}

void StreamRequest::order_once(dl::Device device, Stream first, Stream second, Rejoin rejoin) {
  if (last_.device == device && last_.first == first && last_.second == second) return;
  order(device, first, second, rejoin);
  last_ = {device, first, second};
}

}  // namespace bridge
