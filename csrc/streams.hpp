// Which stream waits for which. The waits themselves are in torchbridge/_streams.py.
#pragma once

#include "array.hpp"

namespace bridge {

Ref stream_object(Stream stream);
Stream as_stream(PyObject* handle_or_none);

inline Stream normalized(dl::Device device, Stream stream) {
  return stream == 0 && compute_device(device).type == dl::kCuda ? 1 : stream;
}

// Torch's current stream on a device that holds a tensor. Makes no driver call on a GPU.
Stream tensor_stream(dl::Device device);
// The same on any device, even one that torch cannot use.
Stream current_stream(dl::Device device);

// Whether the waiting stream will be joined back, as a wait inside a graph capture requires.
enum class Rejoin : bool { kNo, kYes };

// Makes `second` wait on the device for the work now on `first`. May run other threads.
void order(dl::Device device, Stream first, Stream second, Rejoin rejoin);

// Before an export: makes torch's current stream wait for the data.
void order_for_torch(const Array& array);

// A user's `stream` argument, applied to one array or to several with no wait made twice.
class StreamRequest {
 public:
  explicit StreamRequest(PyObject* argument = Py_None) : argument_(argument) {}

  PyObject* argument() const { return argument_; }

  // Sets the stream that the user will read a device array on.
  void choose(Array& array);
  void choose_for_tensor(Array& array);
  Stream consumer(dl::Device device);

  // Makes that stream wait for the producer.
  void wait(const Array& array, Rejoin rejoin) {
    if (is_host(array.layout.device)) {
      if (argument_ != Py_None) check_kind();
    } else {
      order_once(array.layout.device, array.streams.producer, array.streams.ready, rejoin);
    }
  }

  // Makes the producer wait for that stream.
  void hand_back(const Array& array) {
    order_once(array.layout.device, array.streams.ready, array.streams.producer, Rejoin::kNo);
  }

 private:
  struct Wait {
    dl::Device device;
    Stream first, second;
  };

  // Host memory ignores a stream, but not a value that could never be one.
  void check_kind();
  void order_once(dl::Device device, Stream first, Stream second, Rejoin rejoin);

  PyObject* argument_;  // Borrowed from the call.
  bool kind_checked_ = false;
  dl::Device resolved_device_{};
  Stream resolved_ = kNoStream;
  Wait last_{};
};

}  // namespace bridge
