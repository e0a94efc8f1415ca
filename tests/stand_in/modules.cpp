// Modules, libraries and launches. A launch takes its place in a stream. It computes nothing,
// unless a test has added that kernel as compiled for the host.
#include <algorithm>
#include <array>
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
  std::array<unsigned, 3> cluster = {};  // From __cluster_dims__.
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

struct LaunchAttribute {
  enum { kCooperative = 2, kCluster = 4, kProgrammatic = 6 };
  int id;
  alignas(8) unsigned value[16];
};

struct Configuration {
  unsigned sizes[7];
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Enough for any parameter.
struct alignas(128) Line {
  char bytes[128];
};

// What the last launch of a kernel that a test added was given, as numbers and as bytes.
auto& last_numbers = *new std::vector<unsigned>;
auto& last_bytes = *new std::string;

Task task_for(const HostCode& code, const Configuration& wanted, void** parameters) {
  if (!code.run && code.sizes.empty()) return {};
  last_numbers.assign(wanted.sizes, wanted.sizes + 7);
  for (const LaunchAttribute* one = wanted.attributes;
       one < wanted.attributes + wanted.attribute_count; ++one) {
    last_numbers.push_back(one->id);
    last_numbers.insert(last_numbers.end(), one->value,
                        one->value + (one->id == LaunchAttribute::kCluster ? 3 : 1));
  }
  last_bytes.clear();
  std::vector<std::vector<Line>> copies;
  for (const size_t size : code.sizes) {
    last_bytes.append(static_cast<const char*>(*parameters), size);
    std::memcpy(copies.emplace_back(size / sizeof(Line) + 1).data(), *parameters++, size);
  }
  if (!code.run) return {};
  return {[run = code.run, copies, sizes = last_numbers]() mutable {
    std::vector<void*> pointers;
    for (std::vector<Line>& one : copies) pointers.push_back(one.data());
    run(sizes.data(), pointers.data());
  }};
}

// By threads and shared memory. A real device also counts registers.
int resident_blocks(int device, unsigned threads, size_t shared) {
  return std::min<size_t>(
      {32, 2048 / ((threads + 31) / 32 * 32), (kMostShared[device] + 1024) / (shared + 1024)});
}

void check_attributes(const Configuration& wanted, const HostCode& code, int device) {
  const unsigned* sizes = wanted.sizes;
  std::array<unsigned, 3> cluster = code.cluster;
  for (const LaunchAttribute* one = wanted.attributes;
       one < wanted.attributes + wanted.attribute_count; ++one) {
    if (one->id == LaunchAttribute::kCluster) {
      require(kMajors[device] >= 9, kNotSupported);
      std::copy_n(one->value, 3, cluster.begin());
      require(cluster[0] && (!code.cluster[0] || cluster == code.cluster), kInvalidClusterSize);
    } else if (one->id == LaunchAttribute::kCooperative) {
      const int each = resident_blocks(device, sizes[3] * sizes[4] * sizes[5], sizes[6]);
      const uint64_t blocks = uint64_t{sizes[0]} * sizes[1] * sizes[2];
      require(!one->value[0] || blocks <= uint64_t(each) * kMultiprocessors[device],
              kCooperativeTooLarge);
    } else {
      require(one->id == LaunchAttribute::kProgrammatic, kNotSupported);
    }
  }
  if (!cluster[0]) return;
  require(uint64_t{cluster[0]} * cluster[1] * cluster[2] <= 8, kInvalidClusterSize);
  for (int axis = 0; axis < 3; ++axis) {
    require(cluster[axis] && sizes[axis] % cluster[axis] == 0, kInvalidClusterSize);
  }
}

void launch(const Configuration& wanted, void* function, void** parameters) {
  static const Kernel of_a_module{};
  const bool is_kernel = kernels.count(function);
  if (!is_kernel) require(function == &current_context(), kInvalidHandle);
  Stream& stream = stream_at(wanted.stream);
  require(is_kernel || stream.context == function, kInvalidHandle);
  const int device = stream.context->device;
  const Kernel& kernel = is_kernel ? kernel_on(function, device) : of_a_module;
  const unsigned* sizes = wanted.sizes;
  for (int axis = 0; axis < 3; ++axis) {
    require(sizes[axis] && sizes[axis] <= unsigned(kMostGrid[axis]), kInvalidValue);
    require(sizes[3 + axis] && sizes[3 + axis] <= unsigned(kMostBlock[axis]), kInvalidValue);
  }
  require(sizes[3] * sizes[4] * sizes[5] <= kernel.code.most_threads, kInvalidValue);
  require(sizes[6] <= kernel.most_shared[device], kInvalidValue);
  check_attributes(wanted, kernel.code, device);
  submit(stream, task_for(kernel.code, wanted, parameters));
}

}  // namespace

// It serves the kernels of that name that are looked up from now on. `run` may be null.
API stand_in_add_kernel(const char* name, Runner run, const size_t* sizes, int count,
                        unsigned most_threads, const unsigned* cluster) {
  return call([&] {
    host_code[name] = {
        run, {sizes, sizes + count}, most_threads, {cluster[0], cluster[1], cluster[2]}};
  });
}

// What these point to lasts until the next launch.
API stand_in_last_launch(const unsigned** numbers, size_t* count, const char** bytes,
                         size_t* size) {
  return call([&] {
    *numbers = last_numbers.data(), *count = last_numbers.size();
    *bytes = last_bytes.data(), *size = last_bytes.size();
  });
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

API cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, void*, int threads, size_t shared) {
  return driver([&] {
    require(threads > 0, kInvalidValue);
    *count = resident_blocks(current_context().device, threads, shared);
  });
}

API cuLaunchKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void* stream,
                   void** parameters, void**) {
  return driver([&] {
    launch({{x, y, z, block_x, block_y, block_z, shared}, stream, nullptr, 0}, function,
           parameters);
  });
}

API cuLaunchKernelEx(const Configuration* wanted, void* function, void** parameters, void**) {
  return driver([&] { launch(*wanted, function, parameters); });
}

}  // namespace stand_in
