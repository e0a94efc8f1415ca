// Devices, contexts, and each thread's stack of contexts.
#include <cstdio>
#include <cstring>
#include <iterator>

#include "model.hpp"

namespace stand_in {
namespace {

constexpr int kContexts = 64;
Context* const contexts = new Context[kContexts];  // The primary ones come first.

int checked_device(int device) {
  require(0 <= device && device < kDevices, kInvalidDevice);
  return device;
}

Context& activate(Context& context, int device) {
  context = {new_id(), device, nullptr, {}};
  context.legacy = &new_stream(context, true);
  return context;
}

Context& context_at(Context* handle) {
  require(uintptr_t(handle) - uintptr_t(contexts) < kContexts * sizeof(Context), kInvalidContext);
  if (!handle->id) misuse(kContextIsDestroyed);
  return *handle;
}

Context& given_or_current(Context* handle) {
  return handle ? context_at(handle) : current_context();
}

void push(Context& context) {
  require(thread.depth < int(std::size(thread.stack)), kOutOfMemory);
  thread.stack[thread.depth++] = &context;
}

}  // namespace

Context* current_or_null() { return thread.depth ? thread.stack[thread.depth - 1] : nullptr; }

Context& current_context() {
  require(thread.depth, kInvalidContext);
  require(current_or_null()->id, kContextIsDestroyed);
  return *current_or_null();
}

Context& primary_context(int device) {
  Context& context = contexts[checked_device(device)];
  return context.id ? context : activate(context, device);
}

void set_current(Context* context) {
  if (thread.depth) --thread.depth;
  if (context) push(*context);
}

API cuInit(unsigned flags) {
  return call([&] { require(flags == 0, kInvalidValue), initialized = true; });
}

API cuDriverGetVersion(int* version) {
  return call([&] { *version = kDriverVersion; });
}

API cuDeviceGetCount(int* count) {
  return driver([&] { *count = kDevices; });
}

API cuDeviceGet(int* device, int ordinal) {
  return driver([&] { *device = checked_device(ordinal); });
}

API cuDeviceGetName(char* name, int size, int device) {
  return driver([&] { checked_device(device), std::snprintf(name, size, "CUDA stand-in"); });
}

API cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { kWarpSize = 10, kCanMapHost = 19, kUnifiedAddresses = 41, kMajor = 75, kManaged = 83 };
  enum {
    kBlockX = 2,
    kGridX = 5,
    kMultiprocessorCount = 16,
    kCooperative = 95,
    kShared = 97,
    kClusters = 120
  };
  return driver([&] {
    checked_device(device);
    *value = attribute == kCanMapHost || attribute == kUnifiedAddresses || attribute == kManaged;
    if (attribute == kWarpSize) *value = 32;
    if (attribute == kCooperative) *value = 1;
    if (attribute == kClusters) *value = kMajors[device] >= 9;
    if (attribute == kMultiprocessorCount) *value = kMultiprocessors[device];
    if (attribute == kMajor) *value = kMajors[device];
    if (attribute == kShared) *value = kMostShared[device];
    if (kBlockX <= attribute && attribute < kBlockX + 3) *value = kMostBlock[attribute - kBlockX];
    if (kGridX <= attribute && attribute < kGridX + 3) *value = kMostGrid[attribute - kGridX];
  });
}

API cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return driver([&] { *flags = 0, *active = contexts[checked_device(device)].id != 0; });
}

API cuDevicePrimaryCtxRetain(Context** context, int device) {
  return driver([&] { *context = &primary_context(device); });
}

// A primary context lives on, as it does in a process whose runtime holds it too.
API cuDevicePrimaryCtxRelease_v2(int device) {
  return driver([&] { require(contexts[checked_device(device)].id, kInvalidContext); });
}

// Takes the first free slot, so a new context gets the address of the last one destroyed.
API cuCtxCreate_v2(Context** out, unsigned, int device) {
  return driver([&] {
    Context* slot = contexts + kDevices;
    while (slot->id) require(++slot < contexts + kContexts, kOutOfMemory);
    push(activate(*slot, checked_device(device)));
    *out = slot;
  });
}

API cuCtxCreate_v3(Context** out, void*, int, unsigned flags, int device) {
  return cuCtxCreate_v2(out, flags, device);
}

API cuCtxCreate_v4(Context** out, void*, unsigned flags, int device) {
  return cuCtxCreate_v2(out, flags, device);
}

API cuCtxDestroy_v2(Context* handle) {
  return driver([&] {
    Context& context = context_at(handle);
    require(handle >= contexts + kDevices, kInvalidContext);
    finish_context(context);
    free_memory_of(context);
    for (Stream& stream : streams.all()) stream.alive &= stream.context != handle;
    for (Event& event : events.all()) event.alive &= event.context != handle;
    if (current_or_null() == handle) --thread.depth;
    context.id = 0;
  });
}

API cuCtxGetCurrent(Context** context) {
  return driver([&] { *context = current_or_null(); });
}

API cuCtxSetCurrent(Context* context) {
  return driver([&] { set_current(context ? &context_at(context) : nullptr); });
}

API cuCtxPushCurrent_v2(Context* context) {
  return driver([&] { push(context_at(context)); });
}

API cuCtxPopCurrent_v2(Context** context) {
  return driver([&] {
    require(thread.depth, kInvalidContext);
    put(context, thread.stack[--thread.depth]);
  });
}

API cuCtxGetDevice_v2(int* device, Context* context) {
  return driver([&] { *device = given_or_current(context).device; });
}

API cuCtxGetDevice(int* device) { return cuCtxGetDevice_v2(device, nullptr); }

API cuCtxGetId(Context* context, uint64_t* id) {
  return driver([&] { *id = given_or_current(context).id; });
}

API cuCtxSynchronize_v2(Context* context) {
  return driver([&] { finish_context(given_or_current(context)); });
}

API cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

}  // namespace stand_in
