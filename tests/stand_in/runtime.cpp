// The CUDA runtime, as far as torch calls it, on top of the driver.
#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "model.hpp"

namespace stand_in {
namespace {

thread_local int last_error = 0;

template <class Body>
int without_context(Body body, const char* name = __builtin_FUNCTION()) {
  const int result = call([&] { initialized = true, body(); }, name);
  if (result && result != kNotReady) last_error = result;
  return result;
}

// The runtime works in the thread's current context, and gives a thread with none the first one.
template <class Body>
int runtime(Body body, const char* name = __builtin_FUNCTION()) {
  const auto in_context = [&] {
    if (!current_or_null()) set_current(&primary_context(0));
    body();
  };
  return without_context(in_context, name);
}

// The start of cudaDeviceProp, which CUDA 12 and 13 lay out alike.
struct Properties {
  char name[256], identifiers[28];
  size_t total_memory, shared_memory;
  int registers, warp_size;
  size_t pitch;
  int threads, block[3], grid[3];
  size_t constant_memory;
  int major, minor;
  size_t texture_alignments[2];
  int processors[2];  // The first from CUDA 13 on, the second before.
  char textures_and_caches[212];
  int resident_threads, skipped[4], resident_threads_before_13;
  char rest[380];
};

struct PointerAttributes {
  int type, device;
  char *device_pointer, *host_pointer;
};

struct Dim3 {
  unsigned x, y, z;
};

thread_local void* launch_stream = nullptr;
auto& float_fills = *new std::set<const void*>;

}  // namespace

// Functions that do just what the driver's do.
// clang-format off
#define FORWARD(name, to, parameters, arguments) \
  API name parameters {                          \
    return runtime([&] { to arguments; });       \
  }

FORWARD(cudaDeviceSynchronize, cuCtxSynchronize, (), ())
FORWARD(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange, (int* a, int* b), (a, b))
FORWARD(cudaStreamCreate, cuStreamCreate, (Stream** s), (s, 0))
FORWARD(cudaStreamCreateWithFlags, cuStreamCreate, (Stream** s, unsigned f), (s, f))
FORWARD(cudaStreamCreateWithPriority, cuStreamCreateWithPriority, (Stream** s, unsigned f, int p),
        (s, f, p))
FORWARD(cudaStreamDestroy, cuStreamDestroy_v2, (void* s), (s))
FORWARD(cudaStreamGetPriority, cuStreamGetPriority, (void* s, int* p), (s, p))
FORWARD(cudaStreamQuery, cuStreamQuery, (void* s), (s))
FORWARD(cudaStreamSynchronize, cuStreamSynchronize, (void* s), (s))
FORWARD(cudaStreamWaitEvent, cuStreamWaitEvent, (void* s, void* e, unsigned f), (s, e, f))
FORWARD(cudaEventCreate, cuEventCreate, (Event** e), (e, 0))
FORWARD(cudaEventCreateWithFlags, cuEventCreate, (Event** e, unsigned f), (e, f))
FORWARD(cudaEventDestroy, cuEventDestroy_v2, (void* e), (e))
FORWARD(cudaEventRecord, cuEventRecord, (void* e, void* s), (e, s))
FORWARD(cudaEventRecordWithFlags, cuEventRecordWithFlags, (void* e, void* s, unsigned f), (e, s, f))
FORWARD(cudaEventQuery, cuEventQuery, (void* e), (e))
FORWARD(cudaEventSynchronize, cuEventSynchronize, (void* e), (e))
FORWARD(cudaThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int* m), (m))
FORWARD(cudaStreamBeginCapture, cuStreamBeginCapture_v2, (void* s, int m), (s, m))
FORWARD(cudaStreamEndCapture, cuStreamEndCapture, (void* s, Graph** g), (s, g))
FORWARD(cudaStreamIsCapturing, cuStreamIsCapturing, (void* s, int* status), (s, status))
FORWARD(cudaStreamGetCaptureInfo, cuStreamGetCaptureInfo_v3,
        (void* s, int* status, uint64_t* id, Graph** g, void** n, void** e, size_t* c),
        (s, status, id, g, n, e, c))
FORWARD(cudaStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2,
        (void* s, int* status, uint64_t* id, Graph** g, void** n, size_t* c),
        (s, status, id, g, n, c))
FORWARD(cudaGraphGetNodes, cuGraphGetNodes, (Graph* g, void** n, size_t* c), (g, n, c))
FORWARD(cudaGraphInstantiate, cuGraphInstantiateWithFlags, (Graph** x, Graph* g, uint64_t f),
        (x, g, f))
FORWARD(cudaGraphInstantiateWithFlags, cuGraphInstantiateWithFlags,
        (Graph** x, Graph* g, uint64_t f), (x, g, f))
FORWARD(cudaGraphLaunch, cuGraphLaunch, (Graph* x, void* s), (x, s))
FORWARD(cudaGraphDestroy, cuGraphDestroy, (Graph* g), (g))
FORWARD(cudaGraphExecDestroy, cuGraphExecDestroy, (Graph* x), (x))
FORWARD(cudaMalloc, cuMemAlloc_v2, (char** p, size_t n), (p, n))
FORWARD(cudaMallocManaged, cuMemAllocManaged, (char** p, size_t n, unsigned f), (p, n, f))
FORWARD(cudaMallocHost, cuMemAllocHost_v2, (char** p, size_t n), (p, n))
FORWARD(cudaHostAlloc, cuMemHostAlloc, (char** p, size_t n, unsigned f), (p, n, f))
FORWARD(cudaFreeHost, cuMemFreeHost, (char* p), (p))
FORWARD(cudaHostRegister, cuMemHostRegister_v2, (char* p, size_t n, unsigned f), (p, n, f))
FORWARD(cudaHostUnregister, cuMemHostUnregister, (char* p), (p))
FORWARD(cudaMemcpyAsync, cuMemcpyAsync, (char* to, char* from, size_t n, int, void* s),
        (to, from, n, s))
FORWARD(cudaMemcpyPeerAsync, cuMemcpyAsync, (char* to, int, char* from, int, size_t n, void* s),
        (to, from, n, s))
FORWARD(cudaMemsetAsync, cuMemsetD8Async, (char* to, int v, size_t n, void* s), (to, v, n, s))
// clang-format on

API cudaGetLastError() { return std::exchange(last_error, 0); }
API cudaPeekAtLastError() { return last_error; }

API cudaDriverGetVersion(int* version) {
  return without_context([&] { cuDriverGetVersion(version); });
}

API cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                     uint64_t flags, int* status) {
  return cuGetProcAddress_v2(name, function, version, flags, status);
}

API cudaGetDeviceCount(int* count) {
  return without_context([&] { cuDeviceGetCount(count); });
}

// Torch asks at nearly every step, so this takes no lock and is not counted.
API cudaGetDevice(int* device) {
  *device = current_or_null() ? current_or_null()->device : 0;
  return 0;
}

API cudaSetDevice(int device) {
  return without_context([&] { set_current(&primary_context(device)); });
}

API cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return without_context([&] { cuDeviceGetAttribute(value, attribute, device); });
}

API cudaGetDeviceProperties(Properties* out, int device) {
  return without_context([&] {
    *out = {};
    out->total_memory = kDeviceBytes;
    out->warp_size = 32;
    out->resident_threads = out->resident_threads_before_13 = 2048;
    cuDeviceGetName(out->name, sizeof out->name, device);
    out->major = kMajors[device];
    out->processors[0] = out->processors[1] = kMultiprocessors[device];
  });
}

API cudaGetDeviceProperties_v2(Properties* out, int device) {
  return cudaGetDeviceProperties(out, device);
}

API cudaDeviceCanAccessPeer(int* can, int, int) {
  return without_context([&] { *can = 0; });
}

API cudaMemGetInfo(size_t* unused, size_t* total) {
  return runtime([&] { *unused = free_bytes(current_context().device), *total = kDeviceBytes; });
}

API cudaFree(char* address) {
  return runtime([&] { address&& cuMemFree_v2(address); });
}

API cudaMemcpy(char* to, char* from, size_t size, int) {
  return runtime([&] { cuMemcpyAsync(to, from, size, nullptr), cuStreamSynchronize(nullptr); });
}

API cudaPointerGetAttributes(PointerAttributes* out, char* address) {
  enum { kManagedType = 3 };
  return runtime([&] {
    bool managed = false;
    int wanted[] = {kMemoryType, kOrdinal, kDevicePointer, kHostPointer, kIsManaged};
    void* places[] = {&out->type, &out->device, &out->device_pointer, &out->host_pointer, &managed};
    cuPointerGetAttributes(5, wanted, places, address);
    if (managed) out->type = kManagedType;
  });
}

// A library calls this for each of its kernels, as it is loaded.
API __cudaRegisterFunction(void**, const void* function, char*, const char* name) {
  if (std::strstr(name, "vectorized_elementwise_kernel") && std::strstr(name, "FillFunctorIfE")) {
    const std::lock_guard<std::mutex> held(lock);
    float_fills.insert(function);
  }
  return 0;
}

// A kernel takes its place in the stream, which torch.cuda.graph needs. Only torch's fill of packed
// float32 memory has its effect.
API cudaLaunchKernel(const void* function, Dim3, Dim3, void** arguments, size_t, void* stream) {
  return runtime([&] {
    if (!float_fills.count(function)) return submit(stream_at(stream), {});
    const int count = *static_cast<int*>(arguments[0]);
    const float value = *static_cast<float*>(arguments[1]);
    float* const first = *static_cast<float**>(arguments[2]);
    submit(stream_at(stream), {[=] { std::fill_n(first, count, value); }});
  });
}

// What nvcc turns <<<...>>> into.
API __cudaPushCallConfiguration(Dim3, Dim3, size_t, void* stream) {
  return launch_stream = stream, 0;
}

API __cudaPopCallConfiguration(Dim3*, Dim3*, size_t*, void** stream) {
  return *stream = launch_stream, 0;
}

API __cudaGetKernel(const void** kernel, const void* function) { return *kernel = function, 0; }

API __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared,
                       void* stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

}  // namespace stand_in
