#include "cuda/driver.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/gil.hpp"
#include "base/upcalls.hpp"

namespace bridge::cuda {
namespace {

using Context = struct ContextOpaque*;
using Event = struct EventOpaque*;

struct LaunchAttribute {
  enum Id { kCooperative = 2, kCluster = 4, kProgrammatic = 6 } id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned count;
};

// As CUDA 12.0 declares them, which is the version that is asked for.
#define DRIVER_FUNCTIONS(X)                                                                    \
  X(cuInit, unsigned)                                                                          \
  X(cuGetErrorName, int, const char**)                                                         \
  X(cuGetErrorString, int, const char**)                                                       \
  X(cuLaunchKernel, uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, Stream, void**, void**)                                                          \
  X(cuLaunchKernelEx, const LaunchConfig*, uintptr_t, void**, void**)                          \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, uintptr_t, int, size_t)                 \
  X(cuTensorMapEncodeTiled, void*, int, uint32_t, uintptr_t, const uint64_t*, const uint64_t*, \
    const uint32_t*, const uint32_t*, int, int, int, int)                                      \
  X(cuDeviceGetAttribute, int*, int, int)                                                      \
  X(cuDeviceGet, int*, int)                                                                    \
  X(cuDevicePrimaryCtxRetain, Context*, int)                                                   \
  X(cuCtxGetDevice, int*)                                                                      \
  X(cuCtxGetId, Context, ContextId*)                                                           \
  X(cuCtxSetCurrent, Context)                                                                  \
  X(cuCtxPushCurrent, Context)                                                                 \
  X(cuCtxPopCurrent, Context*)                                                                 \
  X(cuStreamCreate, Stream*, unsigned)                                                         \
  X(cuStreamGetCtx, Stream, Context*)                                                          \
  X(cuStreamIsCapturing, Stream, int*)                                                         \
  X(cuStreamGetCaptureInfo, Stream, int*, uint64_t*, void**, const void**, size_t*)            \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                   \
  X(cuEventCreate, Event*, unsigned)                                                           \
  X(cuEventRecord, Event, Stream)                                                              \
  X(cuStreamWaitEvent, Stream, Event, unsigned)                                                \
  X(cuStreamSynchronize, Stream)                                                               \
  X(cuPointerGetAttributes, unsigned, int*, void**, uintptr_t)

struct Functions {
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_FUNCTIONS(DECLARE)
};

constexpr int kNotSupported = 801, kCaptureImplicit = 906;
constexpr int kRelaxedCapture = 2, kDisableTiming = 2, kNonBlocking = 1;

std::atomic<const Functions*> loaded;  // Never freed.

[[noreturn]] BRIDGE_COLD void fail_in(const Functions& functions, const char* name, int status) {
  const char* error = nullptr;
  functions.cuGetErrorName(status, &error);
  reject(
      "the CUDA driver failed in %s with %s; check that the device and both streams are valid, "
      "or pass stream=-1 and order the work yourself",
      name, error ? error : "an unknown error");
}

// Only once load() has succeeded. It needs no GIL.
const Functions& driver() { return *loaded.load(std::memory_order_acquire); }

#define CALL(name, ...) \
  if (const int status = driver().name(__VA_ARGS__)) fail_in(driver(), #name, status)

// Events or streams that are free again, each with the id of its context, whose address may be used
// again. Neither a pool nor what it holds is ever freed: the driver may be gone by then.
template <class Item>
class Pool {
 public:
  template <class Fits>
  bool take(ContextId context, Item& out, Fits fits) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(spare_.begin(), spare_.end(), [&](const auto& one) {
      return one.first == context && fits(one.second);
    });
    if (found == spare_.end()) return false;
    out = found->second;
    spare_.erase(found);
    return true;
  }
  void give(ContextId context, Item item) {
    const std::lock_guard lock(mutex_);
    spare_.emplace_back(context, item);
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<ContextId, Item>> spare_;
};
// A wait takes the event's state at the time of the call, so an event is free again at once.
auto& events = *new Pool<Event>;
auto& probes = *new Pool<Stream>;

bool is_current(int device) {
  int current;
  return driver().cuCtxGetDevice(&current) == 0 && current == device;
}

Context primary_context(int device) {
  static auto& mutex = *new std::mutex;
  static auto& retained = *new std::map<int, Context>;  // For good.
  const std::lock_guard lock(mutex);
  if (const auto known = retained.find(device); known != retained.end()) return known->second;
  int handle;
  Context context;
  CALL(cuDeviceGet, &handle, device);
  CALL(cuDevicePrimaryCtxRetain, &context, handle);
  return retained[device] = context;
}

// An event that can be recorded on `stream`, which may be of another context than the current one.
class BorrowedEvent : Immovable {
 public:
  BorrowedEvent(int device, Stream stream) {
    Context context;
    const int status = driver().cuStreamGetCtx(stream, &context);
    // CUDA 12 may refuse a green context's stream, whose events are those of the primary context.
    if (status == kNotSupported) context = primary_context(device);
    if (status && status != kNotSupported) fail_in(driver(), "cuStreamGetCtx", status);
    CALL(cuCtxGetId, context, &context_id_);
    if (events.take(context_id_, event_, [](Event) { return true; })) return;
    OnDevice its_own;
    its_own.push(context);
    CALL(cuEventCreate, &event_, kDisableTiming);
  }
  ~BorrowedEvent() { events.give(context_id_, event_); }

  Event get() const { return event_; }

 private:
  ContextId context_id_;
  Event event_;
};

[[noreturn]] BRIDGE_COLD void refuse_wait(const char* cause) {
  reject(
      "this wait would spoil a CUDA graph capture: %s; make, use and release the view inside "
      "the capture, on the capturing stream, or pass stream=-1",
      cause);
}

bool captures(Stream stream) {
  int capturing = 0;
  const int status = driver().cuStreamIsCapturing(stream, &capturing);
  if (status == kCaptureImplicit) {
    refuse_wait("the default stream cannot be used while a blocking stream captures");
  }
  if (status) fail_in(driver(), "cuStreamIsCapturing", status);
  return capturing;
}

uint64_t capture_id(Stream stream) {
  int capturing;
  uint64_t id = 0;
  CALL(cuStreamGetCaptureInfo, stream, &capturing, &id, nullptr, nullptr, nullptr);
  return id;
}

void guard_capture(Stream first, Stream second, Rejoin rejoin) {
  const bool first_captures = captures(first);
  if (captures(second)) {
    if (!first_captures) refuse_wait("a capturing stream cannot wait for work outside its capture");
    if (capture_id(first) != capture_id(second))
      refuse_wait("the two streams are in different captures");
  } else if (first_captures) {
    if (second == kLegacyDefault) refuse_wait("the default stream cannot join a capture");
    if (rejoin == Rejoin::kNo) {
      refuse_wait("the waiting stream would join the capture, and nothing would join it back");
    }
  }
}

}  // namespace

void load() {
  if (loaded) return;
  auto functions = std::make_unique<Functions>();
#define FETCH(name, ...)                                         \
  functions->name = reinterpret_cast<decltype(Functions::name)>( \
      as_address(upcalls.driver_function(string(#name)).get()));
  DRIVER_FUNCTIONS(FETCH)
  if (const int status = functions->cuInit(0)) fail_in(*functions, "cuInit", status);
  loaded = functions.release();
}

OnDevice::~OnDevice() {
  Context popped;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

void OnDevice::push(Context context) {
  CALL(cuCtxPushCurrent, context);
  pushed_ = true;
}

void OnDevice::enter(int device) {
  if (!is_current(device)) push(primary_context(device));
}

void make_current(int device) {
  if (is_current(device)) return;
  CALL(cuCtxSetCurrent, primary_context(device));
}

bool is_available() {
  static std::atomic<bool> missing{false};
  if (loaded || missing) return !missing || loaded;
  if (status_of(load) == 0) return true;
  if (!PyErr_ExceptionMatches(PyExc_ImportError) && !PyErr_ExceptionMatches(PyExc_BufferError)) {
    throw PythonError{};
  }
  PyErr_Clear();
  missing = true;
  return false;
}

void check_wait(int device, Stream first, Stream second, Rejoin rejoin) {
  load();
  const OnDevice context(device);
  guard_capture(first, second, rejoin);
}

void wait(int device, Stream first, Stream second, Rejoin rejoin) {
  load();
  // A full queue blocks the caller, and the callback at its head may need the GIL.
  const WithoutGil others_may_run;
  const OnDevice context(device);
  guard_capture(first, second, rejoin);
  const BorrowedEvent event(device, first);
  CALL(cuEventRecord, event.get(), first);
  CALL(cuStreamWaitEvent, second, event.get(), 0);
}

bool is_capturing(int device, Stream stream) {
  load();
  const OnDevice context(device);
  return captures(stream);
}

Probe::Probe(int device) {
  load();
  const OnDevice context(device);
  CALL(cuCtxGetId, nullptr, &context_id_);
  // One that joined a capture stays in it until that ends.
  if (probes.take(context_id_, stream_, [](Stream spare) { return !captures(spare); })) return;
  CALL(cuStreamCreate, &stream_, kNonBlocking);
}

Probe::~Probe() { probes.give(context_id_, stream_); }

HostWait::HostWait(int device, Stream stream)
    : device_(device), stream_(stream), capture_mode_(kRelaxedCapture) {
  if (is_capturing(device, stream)) {
    reject("waiting on the host would spoil a CUDA graph capture; read the array before it begins");
  }
  CALL(cuThreadExchangeStreamCaptureMode, &capture_mode_);
}

HostWait::~HostWait() { driver().cuThreadExchangeStreamCaptureMode(&capture_mode_); }

void HostWait::synchronize() const {
  const WithoutGil others_may_run;
  const OnDevice context(device_);
  CALL(cuStreamSynchronize, stream_);
}

int launch(uintptr_t kernel, const Configuration& wanted, Stream stream, void** parameters) {
  const auto& [grid, block, shared, cluster, cooperative, programmatic] = wanted;
  if (!cluster[0] && !cooperative && !programmatic) {
    return driver().cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                   shared, stream, parameters, nullptr);
  }
  LaunchAttribute all[3];
  LaunchConfig config{
      {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared, stream, all, 0};
  if (cluster[0]) {
    all[config.count++] = {LaunchAttribute::kCluster, {cluster[0], cluster[1], cluster[2]}};
  }
  if (cooperative) all[config.count++] = {LaunchAttribute::kCooperative, {1}};
  if (programmatic) all[config.count++] = {LaunchAttribute::kProgrammatic, {1}};
  return driver().cuLaunchKernelEx(&config, kernel, parameters, nullptr);
}

int encode(const TensorMap& map, void* out) {
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  // Newer headers ask for more than the 64 bytes that the function documents.
  alignas(128) char descriptor[TensorMap::kBytes];
  const int status = driver().cuTensorMapEncodeTiled(descriptor, map.data_type, map.rank,
                                                     map.address, map.sizes, map.strides + 1,
                                                     map.box, kEveryElement, 0, map.swizzle, 0, 0);
  if (!status) std::memcpy(out, descriptor, sizeof descriptor);
  return status;
}

int resident_blocks(uintptr_t kernel, int threads, unsigned shared_bytes, int& count) {
  return driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel, threads,
                                                              shared_bytes);
}

int multiprocessors(int device) {
  constexpr int kCount = 16;
  load();
  int handle, count;
  CALL(cuDeviceGet, &handle, device);
  CALL(cuDeviceGetAttribute, &count, kCount, handle);
  return count;
}

std::string error_text(int status) {
  const char *name = nullptr, *reason = nullptr;
  driver().cuGetErrorName(status, &name);
  driver().cuGetErrorString(status, &reason);
  return name && reason ? name + std::string(", ") + reason : "error " + std::to_string(status);
}

Place locate(uintptr_t pointer) {
  enum { kMemoryType = 2, kHostPointer = 4, kIsManaged = 8, kOrdinal = 9, kHostMemory = 1 };
  load();
  unsigned type = 0, managed = 0;
  int ordinal = 0;
  uintptr_t on_host = 0;
  int wanted[] = {kMemoryType, kIsManaged, kOrdinal, kHostPointer};
  void* answers[] = {&type, &managed, &ordinal, &on_host};
  CALL(cuPointerGetAttributes, 4, wanted, answers, pointer);
  if (!type) {
    reject("the CUDA driver knows no memory at 0x%" PRIxPTR
           "; it may have been freed, or be host "
           "memory that belongs in __array_interface__",
           pointer);
  }
  ordinal = std::max(ordinal, 0);
  if (managed) return {{dl::kCudaManaged, ordinal}, pointer};
  if (type != kHostMemory) return {{dl::kCuda, ordinal}, pointer};
  return {{dl::kCudaHost, ordinal}, on_host ? on_host : pointer};
}

}  // namespace bridge::cuda
