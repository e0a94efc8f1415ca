/* torchbridge's C API: the memory of torch tensors and other arrays, for an extension that neither
 * includes nor links torch. C99; needs only Python.h. Find it with torchbridge.get_include().
 *
 * The table only ever grows, and every struct here is frozen. */
#ifndef TORCHBRIDGE_H
#define TORCHBRIDGE_H

#include <Python.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The table that this header declares. Its version is independent of the package's. */
#define TORCHBRIDGE_API_MAJOR 1
#define TORCHBRIDGE_API_MINOR 0
#define TORCHBRIDGE_CAPSULE "torchbridge._C_API"

/* The oldest minor version that the consumer must run on. Define it to use later entries. */
#ifndef TORCHBRIDGE_TARGET_MINOR
#define TORCHBRIDGE_TARGET_MINOR 0
#endif

#define TORCHBRIDGE_MAX_RANK 64

/* A dtype is DLPack's type code, bits and lanes in one integer. */
#define TORCHBRIDGE_DTYPE(code, bits, lanes) ((code) | (bits) << 8 | (lanes) << 16)

enum {
  TORCHBRIDGE_OTHER = 0, /* DLPack has no name for it, as for torch.uint4; itemsize still holds. */
  TORCHBRIDGE_BOOL = TORCHBRIDGE_DTYPE(6, 8, 1),
  TORCHBRIDGE_INT8 = TORCHBRIDGE_DTYPE(0, 8, 1),
  TORCHBRIDGE_INT16 = TORCHBRIDGE_DTYPE(0, 16, 1),
  TORCHBRIDGE_INT32 = TORCHBRIDGE_DTYPE(0, 32, 1),
  TORCHBRIDGE_INT64 = TORCHBRIDGE_DTYPE(0, 64, 1),
  TORCHBRIDGE_UINT8 = TORCHBRIDGE_DTYPE(1, 8, 1),
  TORCHBRIDGE_UINT16 = TORCHBRIDGE_DTYPE(1, 16, 1),
  TORCHBRIDGE_UINT32 = TORCHBRIDGE_DTYPE(1, 32, 1),
  TORCHBRIDGE_UINT64 = TORCHBRIDGE_DTYPE(1, 64, 1),
  TORCHBRIDGE_FLOAT16 = TORCHBRIDGE_DTYPE(2, 16, 1),
  TORCHBRIDGE_FLOAT32 = TORCHBRIDGE_DTYPE(2, 32, 1),
  TORCHBRIDGE_FLOAT64 = TORCHBRIDGE_DTYPE(2, 64, 1),
  TORCHBRIDGE_BFLOAT16 = TORCHBRIDGE_DTYPE(4, 16, 1),
  TORCHBRIDGE_COMPLEX32 = TORCHBRIDGE_DTYPE(5, 32, 1),
  TORCHBRIDGE_COMPLEX64 = TORCHBRIDGE_DTYPE(5, 64, 1),
  TORCHBRIDGE_COMPLEX128 = TORCHBRIDGE_DTYPE(5, 128, 1),
  TORCHBRIDGE_FLOAT8_E4M3FN = TORCHBRIDGE_DTYPE(10, 8, 1),
  TORCHBRIDGE_FLOAT8_E4M3FNUZ = TORCHBRIDGE_DTYPE(11, 8, 1),
  TORCHBRIDGE_FLOAT8_E5M2 = TORCHBRIDGE_DTYPE(12, 8, 1),
  TORCHBRIDGE_FLOAT8_E5M2FNUZ = TORCHBRIDGE_DTYPE(13, 8, 1),
  TORCHBRIDGE_FLOAT8_E8M0FNU = TORCHBRIDGE_DTYPE(14, 8, 1),
  TORCHBRIDGE_FLOAT4_E2M1FN_X2 = TORCHBRIDGE_DTYPE(17, 4, 2)
};

/* Device types, with DLPack's values. */
enum {
  TORCHBRIDGE_CPU = 1,
  TORCHBRIDGE_CUDA = 2,
  TORCHBRIDGE_CUDA_HOST = 3,
  TORCHBRIDGE_ROCM = 10,
  TORCHBRIDGE_ROCM_HOST = 11,
  TORCHBRIDGE_EXTENSION = 12,
  TORCHBRIDGE_CUDA_MANAGED = 13,
  TORCHBRIDGE_XPU = 14
};

/* Flags of borrow and acquire. */
enum {
  /* As view(readonly=True): leaves copy-on-write storage shared. */
  TORCHBRIDGE_READONLY = 1,
  /* Demands writable memory that does not overlap itself, and tells autograd of the write. */
  TORCHBRIDGE_WRITES = 2,
  /* Skips, for a torch tensor, the checks of its conjugate and negative bits and of its storage.
   * The caller vouches that it is an ordinary tensor; if it is not, `data` may be wrong. */
  TORCHBRIDGE_UNCHECKED = 4
};

typedef struct torchbridge_device {
  int32_t type;
  int32_t id; /* 0 on the CPU. */
} torchbridge_device;

/* A snapshot, which the caller allocates. It may be moved with memcpy; release it once. */
typedef struct torchbridge_array {
  void* data;   /* The first element, offset included. May be null where there is none. */
  void* stream; /* The data is ready on this: torch's current stream. Null on the host. */
  void* owner;  /* Private. */
  torchbridge_device device;
  uint32_t dtype;
  int32_t itemsize;
  int32_t ndim;
  int32_t readonly;
  int64_t shape[TORCHBRIDGE_MAX_RANK];
  int64_t strides[TORCHBRIDGE_MAX_RANK]; /* In elements. Negative only for arrays not from torch. */
} torchbridge_array;

/* What torch's stable ABI calls AtenTensorHandle is a pointer to this. */
struct AtenTensorOpaque;

/* An entry that returns int gives 0, or -1 with a Python exception set. One that returns an object
 * gives a new reference, or null with an exception set. */
typedef struct torchbridge_api {
  uint32_t major;
  uint32_t minor;
  uint64_t size; /* Of the running table, in bytes. */

  /* Describes any array for the length of a call. Needs the GIL, and may run Python code. The
   * memory is valid until release, for as long as the caller keeps `object` alive and nobody gives
   * it other memory. After a failure there is nothing to release. */
  int (*borrow)(PyObject* object, uint32_t flags, torchbridge_array* out);

  /* The same, but `out` owns the memory until release, whatever becomes of `object`. Only
   * resizing a tensor's storage in place invalidates it. Needs the GIL. */
  int (*acquire)(PyObject* object, uint32_t flags, torchbridge_array* out);

  /* Ends a borrow or an acquire; a second call does nothing. Any thread, with or without the GIL,
   * and at exit. It may take the GIL, so do not wait for it while you hold the GIL. */
  void (*release)(torchbridge_array* array);

  /* Torch's current stream on `device`, such as a cudaStream_t; null on the host. Torch keeps
   * ownership. Needs the GIL. */
  int (*current_stream)(torchbridge_device device, void** out);

  /* A new, uninitialised, C-contiguous torch.Tensor from torch's allocator. Needs the GIL. */
  PyObject* (*allocate)(uint32_t dtype, torchbridge_device device, int32_t ndim,
                        const int64_t* shape);

  /* A new torch.Tensor on the caller's memory. Null `strides` mean C order. `deleter(context)`,
   * unless null, runs exactly once when the last tensor on the memory goes, on any thread, with or
   * without the GIL. After a failure it never runs, and the memory is still the caller's. Needs
   * the GIL. */
  PyObject* (*wrap)(void* data, uint32_t dtype, torchbridge_device device, int32_t ndim,
                    const int64_t* shape, const int64_t* strides, void (*deleter)(void* context),
                    void* context);

  /* An owning AtenTensorHandle on a torch.Tensor of any kind, with no check of its memory. Pass it
   * to release_handle, or to a torch::stable::Tensor, which then owns it. Needs the GIL. */
  int (*tensor_handle)(PyObject* tensor, struct AtenTensorOpaque** out);

  /* Frees a handle; null does nothing. The same thread rules as release. */
  void (*release_handle)(struct AtenTensorOpaque* handle);
} torchbridge_api;

/* Imports torchbridge and returns its table, which lasts as long as the process; or null with an
 * exception set. Needs the GIL. Call it once, as your module starts, and keep the pointer. */
static inline const torchbridge_api* torchbridge_import(void) {
  const torchbridge_api* api;
  const unsigned minor = TORCHBRIDGE_TARGET_MINOR;
  /* PyCapsule_Import would replace the reason for a failed import with one of its own. */
  PyObject* package = PyImport_ImportModule("torchbridge");
  if (!package) return NULL;
  Py_DECREF(package);
  api = (const torchbridge_api*)PyCapsule_Import(TORCHBRIDGE_CAPSULE, 0);
  if (api && (api->major != TORCHBRIDGE_API_MAJOR || api->minor < minor)) {
    PyErr_Format(PyExc_ImportError,
                 "this module needs torchbridge's C API %u.%u, and the installed torchbridge has "
                 "%u.%u; upgrade torchbridge, or rebuild the module against it",
                 (unsigned)TORCHBRIDGE_API_MAJOR, minor, (unsigned)api->major,
                 (unsigned)api->minor);
    return NULL;
  }
  return api;
}

#ifdef __cplusplus
}
#endif

#endif /* TORCHBRIDGE_H */
