// Makes a device current for a kernel's launch: in torch and, for CUDA, in the driver too.
#pragma once

#include "base/upcalls.hpp"
#include "cuda/driver.hpp"
#include "torch/devices.hpp"

namespace bridge {

class LaunchGuard {
 public:
  explicit LaunchGuard(dl::Device device) : in_torch_(device) {
    if (compute_device(device).type == dl::kCuda) tell_the_driver(compute_device(device));
  }

  bool has_anything_to_undo() const { return in_torch_.changed_device() || in_driver_.is_pushed(); }

 private:
  // Torch tells the driver of its current device only at its own next call, so the thread may have
  // no context, or another device's. That change is not undone, since torch would not notice.
  void tell_the_driver(dl::Device device) {
    if (cuda::is_available()) {
      return is_usable(device) ? cuda::make_current(device.id) : in_driver_.enter(device.id);
    }
    thread_local int told = -1;
    if (told != device.id && is_usable(device)) upcalls.exchange_device(torch_device(device));
    told = device.id;
  }

  DeviceGuard in_torch_;
  cuda::OnDevice in_driver_;  // For a device that torch cannot use.
};

}  // namespace bridge
