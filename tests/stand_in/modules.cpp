// Modules, libraries and launches. A launch takes its place in a stream. It computes nothing,
// unless a test has added that kernel as compiled for the host.
#include <cstring>
#include <set>
#include <string>

#include "model.hpp"

namespace stand_in {
namespace {

constexpr unsigned kDefaultShared = 48 * 1024;

// It gets the grid's three sizes, the block's three and the shared bytes, and then the parameters.
using Runner = void (*)(const unsigned* sizes, void** parameters);

struct HostCode {
  Runner run = nullptr;
  std::vector<size_t> sizes;  // Of the parameters, as the PTX has them.
  unsigned most_threads = kMostThreads;
};

struct Library {
  int architecture;  // Zero for PTX, which serves any device.
};

// It belongs to no context.
struct Kernel {
  const Library* library;
  HostCode code;
  unsigned most_shared[kDevices] = {kDefaultShared, kDefaultShared};
};

auto& host_code = *new std::map<std::string, HostCode>;
auto& kernels = *new std::set<const void*>;

Kernel& kernel_on(void* handle, int device) {
  if (!kernels.count(handle)) misuse(kInvalidHandle);
  Kernel& kernel = *static_cast<Kernel*>(handle);
  require(0 <= device && device < kDevices, kInvalidDevice);
  const int built_for = kernel.library->architecture;
  require(!built_for || built_for == 10 * kMajors[device], kNoBinary);
  return kernel;
}

// A cubin is an ELF file, whose flags have the architecture at a place that depends on its version.
int architecture_of(const unsigned char* image) {
  if (std::memcmp(image, "\177ELF", 4) != 0) return 0;
  return image[8] >= 8 ? image[49] : image[48];
}

Task task_for(const HostCode& code, const unsigned (&sizes)[7], void** parameters) {
  if (!code.run) return {};
  std::vector<uint64_t> copies(code.sizes.size(), 0xdeadbeefdeadbeef);
  for (size_t i = 0; i < copies.size(); ++i) std::memcpy(&copies[i], parameters[i], code.sizes[i]);
  return {[run = code.run, copies, all = std::vector(sizes, sizes + 7)]() mutable {
    std::vector<void*> pointers;
    for (uint64_t& one : copies) pointers.push_back(&one);
    run(all.data(), pointers.data());
  }};
}

}  // namespace

// It serves the kernels of that name that are looked up from now on.
API stand_in_add_kernel(const char* name, Runner run, const size_t* sizes, int count,
                        unsigned most_threads) {
  return call([&] { host_code[name] = {run, {sizes, sizes + count}, most_threads}; });
}

// A module, and each function in it, is known only by the context that loaded it.
API cuModuleLoadData(Context** module, const void* image) {
  return driver([&] { require(image, kInvalidValue), *module = &current_context(); });
}

API cuModuleGetFunction(Context** function, Context* module, const char*) {
  return driver([&] { current_context(), *function = module; });
}

API cuLibraryLoadData(Library** library, const unsigned char* image) {
  return driver([&] {
    require(image, kInvalidValue);
    check_unsafe_call();
    *library = new Library{architecture_of(image)};
  });
}

API cuLibraryUnload(Library*) {
  return driver([] {});
}

API cuLibraryGetKernel(Kernel** kernel, const Library* library, const char* name) {
  return driver([&] { kernels.insert(*kernel = new Kernel{library, host_code[name]}); });
}

API cuKernelGetFunction(Context** function, void* kernel) {
  return driver([&] {
    check_unsafe_call();
    kernel_on(kernel, (*function = &current_context())->device);
  });
}

API cuKernelGetAttribute(int* value, int attribute, void* handle, int device) {
  enum { kThreads = 0, kStaticShared = 1 };
  return driver([&] {
    require(attribute == kThreads || attribute == kStaticShared, kNotSupported);
    const Kernel& kernel = kernel_on(handle, device);
    *value = attribute == kThreads ? kernel.code.most_threads : 0;
  });
}

API cuKernelSetAttribute(int attribute, int value, void* handle, int device) {
  enum { kDynamicShared = 8 };
  return driver([&] {
    Kernel& kernel = kernel_on(handle, device);
    require(attribute == kDynamicShared && 0 <= value && value <= kMostShared[device],
            kInvalidValue);
    kernel.most_shared[device] = value;
  });
}

API cuLaunchKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void* handle,
                   void** parameters, void**) {
  return driver([&] {
    static const Kernel of_a_module{};
    const bool is_kernel = kernels.count(function);
    if (!is_kernel) require(function == &current_context(), kInvalidHandle);
    Stream& stream = stream_at(handle);
    require(is_kernel || stream.context == function, kInvalidHandle);
    const int device = stream.context->device;
    const Kernel& kernel = is_kernel ? kernel_on(function, device) : of_a_module;
    const unsigned sizes[] = {x, y, z, block_x, block_y, block_z, shared};
    for (int axis = 0; axis < 3; ++axis) {
      require(sizes[axis] && sizes[axis] <= unsigned(kMostGrid[axis]), kInvalidValue);
      require(sizes[3 + axis] && sizes[3 + axis] <= unsigned(kMostBlock[axis]), kInvalidValue);
    }
    require(block_x * block_y * block_z <= kernel.code.most_threads, kInvalidValue);
    require(shared <= kernel.most_shared[device], kInvalidValue);
    submit(stream, task_for(kernel.code, sizes, parameters));
  });
}

struct LaunchConfiguration {
  unsigned sizes[7];
  void *stream, *attributes;
  unsigned attribute_count;
};

API cuLaunchKernelEx(const LaunchConfiguration* all, void* function, void** parameters,
                     void** extra) {
  return driver([&] {
    require(!all->attribute_count, kNotSupported);
    const unsigned* n = all->sizes;
    cuLaunchKernel(function, n[0], n[1], n[2], n[3], n[4], n[5], n[6], all->stream, parameters,
                   extra);
  });
}

}  // namespace stand_in
