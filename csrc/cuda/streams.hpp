// Streams as people name them, where a mistake is a ValueError, and which stream waits for which.
#pragma once

#include "cuda/driver.hpp"

namespace bridge {

using cuda::Rejoin;

inline bool needs_wait(Stream first, Stream second) {
  return first != second && first != kNoStream && second != kNoStream;
}

// What a `stream` argument that is not None names on a compute device; kNoStream for -1.
Stream parse_stream(PyObject* argument, dl::Device device);

// False for -1. Raises for a value that could be no stream on any device.
bool wants_ordering(PyObject* argument);

// The `stream` of __dlpack__, where the standard gives the values.
Stream parse_dlpack_stream(PyObject* argument, dl::Device device);

// A number that must be a CUDA stream's handle.
Stream parse_cuda_handle(PyObject* number);

// Makes `second` wait on the device for the work now on `first`. May run other threads.
BRIDGE_NOINLINE void order(dl::Device device, Stream first, Stream second, Rejoin rejoin);

// Before an export: makes torch's current stream wait for the data.
void order_for_torch(const Array& array);

// A user's `stream` argument, applied to one array or to several with no wait made twice.
class StreamRequest {
 public:
  explicit StreamRequest(PyObject* argument = Py_None, Rejoin rejoin = Rejoin::kNo)
      : argument_(argument), rejoin_(rejoin) {}

  Rejoin rejoin() const { return rejoin_; }
  bool wants_ordering() const { return bridge::wants_ordering(argument_); }
  // The stream that the user will work on; kNoStream for -1.
  Stream consumer(dl::Device device);

  // Sets the stream that the user will read a device array on.
  void choose(Array& array);
  void choose_for_tensor(Array& array);
  // For a copy of another view's array, whose stream is then the producer.
  void choose_for_view(Array& array);

  // Host memory ignores a stream, but not a value that could never be one.
  void check_kind() const {
    if (argument_ != Py_None && resolved_device_.type == 0) wants_ordering();
  }

  // Makes that stream wait for the producer.
  void wait(const Array& array) {
    const Streams& streams = array.streams;
    if (needs_wait(streams.producer, streams.ready)) {
      order_once(array.layout.device, streams.producer, streams.ready, rejoin_);
    }
  }

  // Makes the producer wait for that stream, and keeps a tensor's memory from reuse until then.
  void hand_back(const Array& array) {
    if (needs_wait(array.streams.ready, array.streams.producer)) hand_back_now(array);
  }

 private:
  struct Wait {
    dl::Device device;
    Stream first, second;
  };

  void order_once(dl::Device device, Stream first, Stream second, Rejoin rejoin);
  void hand_back_now(const Array& array);

  PyObject* argument_;  // Borrowed from the call.
  Rejoin rejoin_;
  dl::Device resolved_device_{};
  Stream resolved_ = kNoStream;
  Wait last_{};
};

}  // namespace bridge
