// Torch's devices: their names, whether torch can use them, and what is current on each.
#pragma once

#include "core/array.hpp"
#include "torch/routes.hpp"

namespace bridge {

// Of type 0 where the tensor's device has no memory that an address can name.
dl::Device device_of(AtenTensorHandle handle);
// The shims' number for the device's type.
int32_t torch_code(dl::Device device);

// The torch.device.
BRIDGE_NOINLINE Ref torch_device(dl::Device device);

// A user's device argument, with the current index where it names none. Raises ValueError.
dl::Device parse_device(PyObject* argument);
dl::Device current_device(int32_t type);

// Whether the running torch can make tensors there. If so, torch has now started its backend.
bool is_usable(dl::Device device);
void require_usable(dl::Device device);
// A tensor on a GPU proves as much, with no need to ask Python.
void note_tensor_on(dl::Device device);

inline Stream normalized(dl::Device device, Stream stream) {
  return stream == 0 && compute_device(device).type == dl::kCuda ? 1 : stream;
}

// Torch's current stream on a device that is not the host; the default stream where torch cannot
// use the device. Makes no driver call once torch has started.
BRIDGE_NOINLINE Stream current_stream(dl::Device device);

// Makes a device current for a scope. Does nothing for the host, or where torch cannot use it.
class DeviceGuard : Immovable {
 public:
  explicit DeviceGuard(dl::Device device) {
    if (!is_host(device)) enter(compute_device(device));
  }
  ~DeviceGuard() {
    if (guard_ || previous_) leave();
  }

  bool changed_device() const { return guard_ || previous_; }

 private:
  void enter(dl::Device device);
  void leave();

  DeviceGuardHandle guard_ = nullptr;
  Ref previous_;  // Where the shims do not serve the device.
};

void init_devices();

}  // namespace bridge
