/* A stand-in for the CUDA driver library, so that the real cuda.bindings can run with no GPU.
 * It prints what reaches it, which shows that our arguments survive the bindings' conversions. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { CAPTURING_STREAMS = 0xF0000, MEMORY_TYPE = 2, IS_MANAGED = 8, DEVICE_ORDINAL = 9 };

static size_t contexts[8];
static int depth;

static int cuInit(unsigned flags) { return (int)flags; }
static int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
static int cuDevicePrimaryCtxRetain(size_t* context, int device) {
  return *context = 0xC0 + device, 0;
}
static int cuCtxGetCurrent(size_t* context) { return *context = contexts[depth], 0; }
static int cuCtxPushCurrent(size_t context) { return contexts[++depth] = context, 0; }
static int cuCtxPopCurrent(size_t* context) { return *context = contexts[depth--], 0; }
static int cuStreamGetCtx(size_t stream, size_t* context) { return *context = 0xC1, !stream; }
static int cuStreamIsCapturing(size_t stream, int* status) {
  return *status = stream >= CAPTURING_STREAMS, 0;
}

static int cuStreamGetCaptureInfo(size_t stream, int* status, uint64_t* id) {
  *id = stream / CAPTURING_STREAMS;
  return cuStreamIsCapturing(stream, status);
}

static int cuEventCreate(size_t* event, unsigned flags) {
  *event = 0xE0;
  return printf("create %u in %zx\n", flags, contexts[depth]) < 0;
}

static int cuEventRecord(size_t event, size_t stream) {
  return printf("record %zx on %zx\n", event, stream) < 0;
}

static int cuStreamWaitEvent(size_t stream, size_t event, unsigned flags) {
  return printf("%zx waits for %zx %u\n", stream, event, flags) < 0;
}

static int cuStreamSynchronize(size_t stream) { return printf("host waits for %zx\n", stream) < 0; }

/* The pointer's low bits say what it is: the memory type, then whether it is managed. */
static int cuPointerGetAttributes(unsigned count, const int* attributes, void** out, size_t ptr) {
  for (unsigned i = 0; i < count; ++i) {
    if (attributes[i] == MEMORY_TYPE) *(unsigned*)out[i] = ptr & 3;
    if (attributes[i] == IS_MANAGED) *(unsigned char*)out[i] = ptr >> 2 & 1;
    if (attributes[i] == DEVICE_ORDINAL) *(int*)out[i] = 1;
  }
  return 0;
}

int cuGetProcAddress_v2(const char* name, void (**function)(void), int version, uint64_t flags,
                        int* status) {
  (void)version, (void)flags, (void)status;
  *function = NULL;
#define OFFER(symbol) \
  if (!strcmp(name, #symbol)) *function = (void (*)(void))symbol
  OFFER(cuInit);
  OFFER(cuDeviceGet);
  OFFER(cuDevicePrimaryCtxRetain);
  OFFER(cuCtxGetCurrent);
  OFFER(cuCtxPushCurrent);
  OFFER(cuCtxPopCurrent);
  OFFER(cuStreamGetCtx);
  OFFER(cuStreamIsCapturing);
  OFFER(cuStreamGetCaptureInfo);
  OFFER(cuEventCreate);
  OFFER(cuEventRecord);
  OFFER(cuStreamWaitEvent);
  OFFER(cuStreamSynchronize);
  OFFER(cuPointerGetAttributes);
  return 0;
}
