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

// Rejects a device on which a data pointer is not an address.
void check_device(dl::Device device);

// The type that the name "cuda" stands for: ROCm's, where the framework was built for that.
inline int32_t gpu_type = dl::kCuda;

// The name of a compute device's type, such as "cuda", and the reverse; null or 0 for any other.
const char* device_type_name(int32_t type);
int32_t device_type_named(const std::string& name);

// For messages. A negative id means any.
std::string device_name(dl::Device device);

}  // namespace bridge
