// Finding a function by name and version, and naming an error.
#include <dlfcn.h>

#include <cstring>
#include <string>

#include "model.hpp"

namespace stand_in {
namespace {

struct Version {
  const char* name;
  int since;
  const char* suffix;
};

// From cudaTypedefs.h, oldest first. Any other function has one form, under its plain name.
constexpr Version kVersions[] = {
    {"cuCtxCreate", 3020, "_v2"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxDestroy", 4000, "_v2"},
    {"cuCtxGetDevice", 2000, ""},
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxGetId", 12000, ""},
    {"cuCtxPopCurrent", 4000, "_v2"},
    {"cuCtxPushCurrent", 4000, "_v2"},
    {"cuCtxSynchronize", 2000, ""},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuEventDestroy", 4000, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuMemAlloc", 3020, "_v2"},
    {"cuMemAllocHost", 3020, "_v2"},
    {"cuMemFree", 3020, "_v2"},
    {"cuMemHostGetDevicePointer", 3020, "_v2"},
    {"cuMemHostRegister", 6050, "_v2"},
    {"cuStreamBeginCapture", 10010, "_v2"},
    {"cuStreamDestroy", 4000, "_v2"},
    {"cuStreamGetCaptureInfo", 10010, ""},
    {"cuStreamGetCaptureInfo", 11030, "_v2"},
    {"cuStreamGetCaptureInfo", 12030, "_v3"},
    {"cuStreamGetCtx", 9020, ""},
    {"cuStreamGetCtx", 12050, "_v2"},
    {"cuStreamGetDevice", 12080, ""},
};

constexpr std::pair<int, const char*> kErrorNames[] = {
    {0, "CUDA_SUCCESS"},
    {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
    {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
    {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
    {100, "CUDA_ERROR_NO_DEVICE"},
    {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
    {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
    {kNoBinary, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
    {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
    {kIllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
    {kNotReady, "CUDA_ERROR_NOT_READY"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},
    {kContextIsDestroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED"},
    {kAlreadyRegistered, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"},
    {kNotRegistered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED"},
    {kNotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
    {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
    {kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"},
    {kCaptureMerge, "CUDA_ERROR_STREAM_CAPTURE_MERGE"},
    {kCaptureUnmatched, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED"},
    {kCaptureUnjoined, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED"},
    {kCaptureIsolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION"},
    {kCaptureImplicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"},
    {kCapturedEvent, "CUDA_ERROR_CAPTURED_EVENT"},
    {kCaptureWrongThread, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD"},
    {kCooperativeTooLarge, "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE"},
    {kInvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE"},
    {999, "CUDA_ERROR_UNKNOWN"},
};

int not_modelled() { return kNotSupported; }

}  // namespace

API cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                        int* status) {
  enum { kFound = 0, kVersionTooOld = 2, kPerThreadFlag = 2 };
  // Outside the lock: a library that is being loaded may call in while it holds the loader's.
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const char* suffix = "";
  bool listed = false;
  for (const Version& form : kVersions) {
    if (std::strcmp(form.name, name) != 0) continue;
    if (!listed) suffix = nullptr, listed = true;
    if (form.since <= version) suffix = form.suffix;
  }
  void* const found = suffix ? dlsym(self, (std::string(name) + suffix).c_str()) : nullptr;
  return call([&] {
    *function = nullptr;
    require(flags != kPerThreadFlag, kNotSupported);
    require(!found || version <= kDriverVersion, kInvalidValue);
    put<int>(status, suffix ? kFound : kVersionTooOld);
    // cuda.core wants every function to exist, so one that is not modelled fails only when called.
    if (suffix) *function = found ? found : reinterpret_cast<void*>(not_modelled);
  });
}

API cuGetErrorName(int error, const char** text) {
  return call([&] {
    *text = nullptr;
    for (const auto& [code, name] : kErrorNames) {
      if (code == error) *text = name;
    }
    require(*text, kInvalidValue);
  });
}

API cuGetErrorString(int error, const char** text) {
  return call([&] { cuGetErrorName(error, text); });
}

}  // namespace stand_in
