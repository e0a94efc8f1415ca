#include "torch/devices.hpp"

#include "base/upcalls.hpp"

namespace bridge {
namespace {

constexpr int kMostDevices = 128;  // Torch keeps an index in a signed byte.

struct Known {
  std::atomic<PyObject*> object;  // Kept for good.
  std::atomic<bool> usable;
};

struct Type {
  int32_t torch, dlpack;
  Known devices[kMostDevices];
  void name(int32_t in_torch, int32_t in_dlpack) { torch = in_torch, dlpack = in_dlpack; }
} types[4];
constexpr Type& gpus = types[1];

PyObject* parsed;  // From a device argument to its type and id. Entries are never removed.

// Takes a compute device. Null for one that torch cannot name.
Known* known(dl::Device device) {
  for (Type& type : types) {
    if (type.dlpack == device.type && device.id < kMostDevices) return &type.devices[device.id];
  }
  return nullptr;
}

bool is_started_gpu(dl::Device device) {
  return device.type == gpu_type && device.id < kMostDevices && gpus.devices[device.id].usable;
}

// The device shims serve only torch's one "current accelerator", which a backend may replace.
bool is_served_by_shims(dl::Device device) {
  static std::atomic<int> serves_gpus{-1};
  if (device.type != gpu_type) return false;
  if (serves_gpus < 0) serves_gpus = truth(upcalls.cuda_is_the_accelerator());
  return serves_gpus;
}

Ref make_device(dl::Device device) {
  if (device.id >= kMostDevices) {
    reject("torch cannot name %s: the index is too large", device_name(device).c_str());
  }
  return call(pytorch.device_type, string(device_name(device).c_str()));
}

Ref parse_once(PyObject* argument) {
  const bool cacheable =
      PyUnicode_CheckExact(argument) || is_instance(argument, pytorch.device_type);
  if (Ref found = cacheable ? dict_item(parsed, argument) : Ref()) return found;
  const Record place(upcalls.parse_device(argument));
  const int64_t id = place["index"].is_none() ? -1 : place.number("index");
  Ref pair = pack(integer(device_type_named(place.text("type"))).get(), integer(id).get());
  if (cacheable && id < kMostDevices) check(PyDict_SetItem(parsed, argument, pair.get()));
  return pair;
}

}  // namespace

dl::Device device_of(AtenTensorHandle handle) {
  int32_t code, index = 0;
  if (aoti_torch_get_device_type(handle, &code)) return {};
  for (const Type& type : types) {
    if (type.torch != code) continue;
    if (type.dlpack != dl::kCpu && aoti_torch_get_device_index(handle, &index)) return {};
    return {type.dlpack, index < 0 ? 0 : index};
  }
  return {};
}

int32_t torch_code(dl::Device device) {
  for (const Type& type : types) {
    if (type.dlpack == compute_device(device).type) return type.torch;
  }
  return -1;
}

Ref torch_device(dl::Device device) {
  device = compute_device(device);
  Known* entry = known(device);
  if (!entry) return make_device(device);
  if (!entry->object) entry->object = make_device(device).release();
  return Ref::share(entry->object);
}

dl::Device parse_device(PyObject* argument) {
  const Ref pair = parse_once(argument);
  const auto field = [&](int i) {
    return static_cast<int32_t>(as_int64(PyTuple_GetItem(pair.get(), i)));
  };
  return field(1) < 0 ? current_device(field(0)) : dl::Device{field(0), field(1)};
}

dl::Device current_device(int32_t type) {
  dl::Device device = {type, 0};
  if (is_host(device) || !is_usable(device)) return device;
  if (!is_served_by_shims(device) || aoti_torch_get_current_device_index(&device.id)) {
    device.id = static_cast<int32_t>(as_int64(upcalls.current_index(torch_device(device)).get()));
  }
  return device;
}

bool is_usable(dl::Device device) {
  if (is_host(device)) return true;
  Known* entry = known(compute_device(device));
  if (!entry || entry->usable) return entry;
  return entry->usable = truth(upcalls.start_device(torch_device(device)));
}

void note_tensor_on(dl::Device device) {
  if (device.type == gpu_type && !is_started_gpu(device)) gpus.devices[device.id].usable = true;
}

void require_usable(dl::Device device) {
  if (is_usable(device)) return;
  reject(
      "torch has no device %s here; use a torch build and driver for it, or copy the array to "
      "the host",
      device_name(device).c_str());
}

Stream current_stream(dl::Device device) {
  device = compute_device(device);
  if (!is_started_gpu(device) && !is_usable(device)) return normalized(device, 0);
  if (device.type != gpu_type) {
    return as_address(upcalls.native_handle(Py_None, torch_device(device)).get());
  }
  return normalized(device, current_gpu_stream(device));
}

void DeviceGuard::enter(dl::Device device) {
  if (!is_usable(device) || current_device(device.type) == device) return;
  if (!is_served_by_shims(device)) {
    previous_ = upcalls.exchange_device(torch_device(device));
  } else if (aoti_torch_create_device_guard(device.id, &guard_)) {
    reject("torch cannot make %s current; check that the device works",
           device_name(device).c_str());
  }
}

void DeviceGuard::leave() {
  if (guard_) return void(aoti_torch_delete_device_guard(guard_));
  const SavedError pending;
  if (status_of([&] { upcalls.exchange_device(previous_); }))
    PyErr_WriteUnraisable(previous_.get());
}

void init_devices() {
  if (truth(upcalls.is_rocm())) gpu_type = dl::kRocm;
  types[0].name(aoti_torch_device_type_cpu(), dl::kCpu);
  gpus.name(aoti_torch_device_type_cuda(), gpu_type);
  types[2].name(aoti_torch_device_type_xpu(), dl::kOneApi);
  types[3].name(aoti_torch_device_type_privateuse1(), dl::kExtension);
  parsed = own(PyDict_New()).release();
}

}  // namespace bridge
