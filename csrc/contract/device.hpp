// Devices, by DLPack's types.
#pragma once

#include <string>

#include "contract/errors.hpp"

namespace bridge {
namespace dl {

enum DeviceType : int32_t {
  kCpu = 1,
  kCuda = 2,
  kCudaHost = 3,
  kRocm = 10,
  kRocmHost = 11,
  kExtension = 12,
  kCudaManaged = 13,
  kOneApi = 14
};

struct Device {
  int32_t type;
  int32_t id;

  bool operator==(Device other) const { return type == other.type && id == other.id; }
  bool operator!=(Device other) const { return !(*this == other); }
};

}  // namespace dl

inline constexpr dl::Device kHost = {dl::kCpu, 0};

inline bool is_host(dl::Device device) {
  return device.type == dl::kCpu || device.type == dl::kCudaHost || device.type == dl::kRocmHost;
}

// The device that computes on this memory: the CPU for pinned memory, the GPU for managed memory.
inline dl::Device compute_device(dl::Device device) {
  if (is_host(device)) return kHost;
  return {device.type == dl::kCudaManaged ? dl::kCuda : device.type, device.id};
}

// The type that the name "cuda" stands for: ROCm's, where the framework was built for that.
inline int32_t gpu_type = dl::kCuda;

// The name of a compute device's type, such as "cuda", and the reverse; null or 0 for any other.
inline const char* device_type_name(int32_t type) {
  if (type == gpu_type || type == dl::kCuda) return "cuda";
  if (type == dl::kCpu) return "cpu";
  if (type == dl::kRocm) return "hip";
  return type == dl::kOneApi ? "xpu" : type == dl::kExtension ? "privateuseone" : nullptr;
}

inline int32_t device_type_named(const std::string& name) {
  for (const int32_t type :
       std::initializer_list<int32_t>{dl::kCpu, gpu_type, dl::kOneApi, dl::kExtension}) {
    if (name == device_type_name(type)) return type;
  }
  return 0;
}

// Rejects a device on which a data pointer is not an address.
inline void check_device(dl::Device device) {
  if (!device_type_name(compute_device(device).type)) {
    reject(
        "DLPack device type %d is unknown, or its data pointer is not an address; "
        "move the array to the CPU or to a CUDA, ROCm or XPU device",
        device.type);
  }
  if (device.id < 0) reject("the device id, %d, is negative", device.id);
}

// For messages. A negative id means any.
BRIDGE_NOINLINE inline std::string device_name(dl::Device device) {
  device = compute_device(device);
  const char* type = device_type_name(device.type);
  if (!type) return "DLPack type " + std::to_string(device.type);
  return is_host(device) || device.id < 0 ? type : type + (":" + std::to_string(device.id));
}

}  // namespace bridge
