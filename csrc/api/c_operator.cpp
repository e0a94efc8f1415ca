// The C table's entries for operators.
#include <algorithm>

#include "api/c_api.hpp"
#include "api/kernels.hpp"
#include "torch/shims.hpp"

namespace bridge {

Ref define_operator(const torchbridge_operator* declaration) {
  require_argument(declaration, "declaration");
  const char* name = declaration->name;
  const torchbridge_kernel* all = declaration->kernels;
  const int32_t count = declaration->kernel_count;
  require_argument(name, "an operator's name");
  require_items(all, count, "kernels");
  if (!count) fail_for(name, "the extension gives it no kernel; add one, as with on()");
  auto kernels = std::make_unique<ExtensionKernels>(name);
  kernels->all.assign(all, all + count);
  for (torchbridge_kernel& kernel : kernels->all) {
    if (!kernel.run) fail_for(name, "the extension gives it a kernel that is a null pointer");
    const dl::Device device = {kernel.device_type, 0};
    if (!device.type) continue;
    kernel.device_type = compute_device(device).type;
    if (device_type_name(kernel.device_type)) continue;
    fail_for(name, "the extension gives it a kernel for device type " +
                       std::to_string(device.type) + "; use a constant such as TORCHBRIDGE_CUDA");
  }
  // As with device="cuda", that means ROCm where torch was built for it, unless ROCm has its own.
  const auto is_for_gpu = [](const torchbridge_kernel& one) { return one.device_type == gpu_type; };
  if (std::none_of(kernels->all.begin(), kernels->all.end(), is_for_gpu)) {
    for (torchbridge_kernel& kernel : kernels->all) {
      if (kernel.device_type == dl::kCuda) kernel.device_type = gpu_type;
    }
  }
  const Ref devices = tuple_of(count, [&](Py_ssize_t i) {
    const int32_t type = kernels->all[i].device_type;
    if (kernels->for_device(type) != &kernels->all[i]) {
      fail_for(name, "the extension gives it two kernels for one type of device; drop one");
    }
    // A backend may yet rename torch's spare type, so its kernel is picked at the call.
    return type && type != dl::kExtension ? string(device_type_name(type)) : none();
  });
  const Ref texts = own(Py_BuildValue("(zzz)", name, declaration->module, declaration->tags));
  const Ref code = address(reinterpret_cast<uintptr_t>(all->run));
  return upcalls.define_from_c(
      texts, parameters_for_python(declaration->parameters, declaration->parameter_count),
      conditions_for_python(declaration->conditions, declaration->condition_count), devices, code,
      capsule_of(std::move(kernels)));
}

int parallel_for(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                 void* context) {
  return !body || torch_parallel_for(begin, end, std::max<int64_t>(grain, 1), body, context) ? -1
                                                                                             : 0;
}

}  // namespace bridge
