#include "contract/device.hpp"

namespace bridge {

const char* device_type_name(int32_t type) {
  switch (type) {
    case dl::kCpu:
      return "cpu";
    case dl::kCuda:
      return "cuda";
    case dl::kRocm:
      return gpu_type == dl::kRocm ? "cuda" : "hip";
    case dl::kOneApi:
      return "xpu";
    case dl::kExtension:
      return "privateuseone";
    default:
      return nullptr;
  }
}

int32_t device_type_named(const std::string& name) {
  for (const int32_t type :
       {int32_t{dl::kCpu}, gpu_type, int32_t{dl::kOneApi}, int32_t{dl::kExtension}}) {
    if (name == device_type_name(type)) return type;
  }
  return 0;
}

void check_device(dl::Device device) {
  if (!device_type_name(compute_device(device).type)) {
    reject(
        "DLPack device type %d is unknown, or its data pointer is not an address; "
        "move the array to the CPU or to a CUDA, ROCm or XPU device",
        device.type);
  }
  if (device.id < 0) reject("the device id, %d, is negative", device.id);
}

std::string device_name(dl::Device device) {
  device = compute_device(device);
  const char* type = device_type_name(device.type);
  if (!type) return "DLPack type " + std::to_string(device.type);
  return is_host(device) || device.id < 0 ? type : type + (":" + std::to_string(device.id));
}

}  // namespace bridge
