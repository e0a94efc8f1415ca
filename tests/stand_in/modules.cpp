// Modules and launches. A kernel takes its place in a stream, and computes nothing.
#include "model.hpp"

namespace stand_in {

// A module, and each function in it, is known only by the context that loaded it.
API cuModuleLoadData(Context** module, const void* image) {
  return driver([&] { require(image, kInvalidValue), *module = &current_context(); });
}

API cuModuleGetFunction(Context** function, Context* module, const char*) {
  return driver([&] { current_context(), *function = module; });
}

API cuLaunchKernel(Context* function, unsigned x, unsigned y, unsigned z, unsigned, unsigned,
                   unsigned, unsigned, void* handle, void**, void**) {
  return driver([&] {
    require(function == &current_context(), kInvalidHandle);
    require(x && y && z, kInvalidValue);
    Stream& stream = stream_at(handle);
    require(stream.context == function, kInvalidHandle);
    submit(stream, {});
  });
}

}  // namespace stand_in
