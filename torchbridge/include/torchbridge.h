/* torchbridge's C API: the memory of torch tensors and other arrays, for an extension that neither
 * includes nor links torch. C99; needs only Python.h. Find it with torchbridge.get_include().
 *
 * The table only ever grows, and every struct here is frozen. */
#ifndef TORCHBRIDGE_H
#define TORCHBRIDGE_H

#include <Python.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The table that this header declares. Its version is independent of the package's. */
#define TORCHBRIDGE_API_MAJOR 1
#define TORCHBRIDGE_API_MINOR 2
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

/* What `take` requires of one array. */
typedef struct torchbridge_demand {
  uint32_t dtype;      /* TORCHBRIDGE_OTHER for any. */
  int32_t ndim;        /* -1 for any. */
  int32_t device_type; /* 0 for any. The CPU admits pinned memory, and CUDA managed memory. */
  uint32_t align;      /* In bytes; a power of two, or 0. */
  uint32_t flags;      /* Those of borrow and acquire. */
} torchbridge_demand;

/* Flags of a torchbridge_spec, as in Python's Spec. */
enum {
  TORCHBRIDGE_SPEC_WRITES = 1,
  TORCHBRIDGE_SPEC_OPTIONAL = 2,
  TORCHBRIDGE_SPEC_RESTRICT = 4,
  TORCHBRIDGE_SPEC_ALLOCATE = 8,
  TORCHBRIDGE_SPEC_INDEX32 = 16,
  /* Version 1.2 from here on. */
  TORCHBRIDGE_SPEC_COPY = 32,
  TORCHBRIDGE_SPEC_SCRATCH = 64,
  TORCHBRIDGE_SPEC_FILL = 128,
  TORCHBRIDGE_SPEC_DEFAULT = 256 /* Of an operator's scalar. */
};

/* One argument of a signature: Python's Spec, with text for its fields. A null or zero field
 * requires nothing. Commas separate the items, and "_" is an axis of any size. */
typedef struct torchbridge_spec {
  const char* name;
  const char* dtype;      /* "float16, bfloat16" */
  const char* shape;      /* "..., T, 2*D"; "" for rank 0 */
  const char* strides;    /* "..., ld, 1" */
  const char* like;       /* Another argument's name, or several, as in "dtype or x". */
  const char* contiguous; /* "C", "F", "like", "channels_last" or "channels_last_3d" */
  const char* device;     /* "cpu", "cuda" or "cuda:1" */
  uint32_t align;
  uint32_t flags;
} torchbridge_spec;

/* The kinds of a torchbridge_parameter. */
enum {
  TORCHBRIDGE_PARAMETER_ARRAY = 0,
  TORCHBRIDGE_PARAMETER_LIST = 1, /* Of arrays, each held to the spec. */
  TORCHBRIDGE_PARAMETER_INT = 2,
  TORCHBRIDGE_PARAMETER_BOOL = 3,
  TORCHBRIDGE_PARAMETER_FLOAT = 4,
  TORCHBRIDGE_PARAMETER_TUPLE = 5, /* Of integers. */
  TORCHBRIDGE_PARAMETER_DTYPE = 6
};

/* Any parameter of a signature. The spec of a scalar has only a name, and perhaps the flags
 * TORCHBRIDGE_SPEC_OPTIONAL and TORCHBRIDGE_SPEC_DEFAULT. */
typedef struct torchbridge_parameter {
  torchbridge_spec spec;
  int64_t kind;
  const char* wanted; /* Makes it an output that exists only where this condition holds. */
  /* A fill or a default: `real` unless that is +0, and else `integer`, which may be a dtype. The
   * default of a tuple is so many `items`. */
  int64_t integer;
  double real;
  const int64_t* items;
} torchbridge_parameter;

/* Where to launch on bound arguments. */
typedef struct torchbridge_place {
  torchbridge_device device;
  void* stream; /* Null on the host, and after stream=-1. */
} torchbridge_place;

/* What a parameter or a dimension stands for in one call of an operator. */
typedef struct torchbridge_value {
  const char* name;
  int32_t kind; /* As of a parameter. A name with a number for each item of a list is a tuple. */
  /* Of an array or a list: whether the kernel may write it. Of a dimension: whether it is declared
   * as "name<=N", so that `integer` is -1 until the kernel stores its count of rows there. */
  int32_t writes;
  int64_t count; /* -1 where it is absent. Otherwise the length of a list or a tuple, or 1. */
  const torchbridge_array* arrays; /* They need no release. An absent one has ndim -1. */
  const int64_t* items;            /* Of a tuple. */
  int64_t integer;                 /* Also a flag, or a dtype. */
  double real;
} torchbridge_value;

/* The checked arguments of an operator. Any thread may use them until the kernel returns. */
typedef struct torchbridge_call {
  const char* name; /* The operator's. */
  torchbridge_place place;
  int64_t count;
  torchbridge_value* values; /* The parameters in their order, and then the dimensions. */
} torchbridge_call;

typedef struct torchbridge_kernel {
  int32_t device_type; /* 0 for any that has no kernel of its own. */
  /* Runs without the GIL, with the arguments' device current, perhaps on several threads at once.
   * Returns 0, or else -1 after fail_call or with a Python exception set. */
  int (*run)(torchbridge_call* call, void* context);
  void* context; /* Must last as long as the process. */
} torchbridge_kernel;

typedef struct torchbridge_operator {
  const char* name;   /* "mylib::rmsnorm" */
  const char* module; /* Where pickle finds the function, or null to let it search. */
  const char* tags;   /* "nondeterministic_seeded, cudagraph_unsafe", or null. */
  const torchbridge_parameter* parameters;
  const char* const* conditions;
  const torchbridge_kernel* kernels;
  int32_t parameter_count;
  int32_t condition_count;
  int32_t kernel_count;
} torchbridge_operator;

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

  /* Version 1.1 from here on. Each needs the GIL unless it says otherwise. */

  /* As acquire, and raises a ValueError, starting with `name` unless that is null, if the array is
   * not as demanded. But it marks nothing and orders no stream: where there is such a thing to do,
   * `*pending` is a new reference to pass to commit before the memory is used, and else null. So a
   * call can take all its arguments first. `out->owner` is a PyObject* or null, and dropping that
   * reference does all that release does. */
  int (*take)(PyObject* object, const char* name, const torchbridge_demand* demand,
              torchbridge_array* out, PyObject** pending);

  /* Does what take left to do. `flags` are the demand's. The caller still owns `pending`. */
  int (*commit)(PyObject* pending, uint32_t flags);

  /* Drops a reference; null does nothing. The same thread rules as release. */
  void (*drop)(PyObject* object);

  /* As allocate, and describes the new tensor in `out` as borrow would. */
  PyObject* (*allocate_array)(uint32_t dtype, torchbridge_device device, int32_t ndim,
                              const int64_t* shape, torchbridge_array* out);

  /* Makes `device` current until leave_device, on the same thread and in reverse order. `*guard` is
   * null where nothing changed; leave_device then does nothing, and needs no GIL. */
  int (*enter_device)(torchbridge_device device, void** guard);
  void (*leave_device)(void* guard);

  /* A name such as "bfloat16", which lasts for good; null for what names no dtype. Needs no GIL. */
  const char* (*dtype_name)(uint32_t dtype);

  /* Fills the DLTensor at `out`, which then points into `array`. Fails for TORCHBRIDGE_OTHER. */
  int (*as_dltensor)(const torchbridge_array* array, void* out);

  /* A new torchbridge.Signature. Each condition is a comparison such as "D % 8 == 0". */
  PyObject* (*declare)(const torchbridge_spec* specs, int32_t spec_count,
                       const char* const* conditions, int32_t condition_count);

  /* As Signature.bind, for a signature from declare or from Python. There is one object and one
   * array for each parameter. An object that is null or None is left out, as scratch memory must
   * be. The array of a scalar, a list or an absent argument has ndim -1. `stream` is as in Python,
   * or null. Returns a torchbridge.BoundArguments, which owns the arrays' memory, so they need no
   * release. */
  PyObject* (*bind)(PyObject* signature, PyObject* const* objects, int32_t count, PyObject* stream,
                    torchbridge_array* arrays, torchbridge_place* place);

  /* Writes the value of a dimension, and returns how many numbers that is: 1, or the length of a
   * name declared as "*B", or 0 where only an absent argument has it. A scalar counts as one,
   * unless it is a float, and a dtype gives its code. A name that has a value for each item of some
   * lists gives those in turn. `capacity` is the room in `out`. Returns -1 with an exception set
   * for an unknown name or too little room. It needs no GIL from version 1.2 on, and sets no
   * exception on a thread that Python does not know. */
  int (*bound_dimension)(PyObject* bound, const char* name, int64_t* out, int32_t capacity);

  /* The outputs, passed or new: None if the signature has none, one alone, or a tuple. */
  PyObject* (*bound_outputs)(PyObject* bound);

  /* As BoundArguments.release(): call it once the work is queued. The caller still owns `bound`. */
  int (*unbind)(PyObject* bound);

  /* Version 1.2 from here on. Each needs the GIL unless it says otherwise. */

  /* As declare, for parameters of every kind. */
  PyObject* (*declare_parameters)(const torchbridge_parameter* parameters, int32_t parameter_count,
                                  const char* const* conditions, int32_t condition_count);

  /* Describes the items from `first` on of the list that is the parameter at `position`, as far as
   * `out` has `capacity`, which may be 0. Returns the list's length, which is 0 if it is absent, or
   * -1 with an exception set. The arrays need no release. */
  int (*bound_items)(PyObject* bound, int32_t position, int32_t first, torchbridge_array* out,
                     int32_t capacity);

  /* Says how many rows the kernel wrote of the outputs whose first axis is "name<=N". From then on
   * bound_outputs gives only those rows. The same thread rules as bound_dimension. */
  int (*set_dimension)(PyObject* bound, const char* name, int64_t count);

  /* Registers a torch operator, and returns the same kind of function as Signature.op does. It
   * copies all that `declaration` points to, but the kernels' contexts. */
  PyObject* (*define_operator)(const torchbridge_operator* declaration);

  /* Makes the call raise once its kernel has returned, and returns -1. `type` is a class that
   * lasts, such as PyExc_ValueError, or null for RuntimeError. The first failure counts. Any
   * thread, and needs no GIL. */
  int (*fail_call)(torchbridge_call* call, PyObject* type, const char* message);

  /* Calls `body` for parts of [begin, end) on torch's threads, and waits for them. A range of at
   * most `grain` is not parted. Returns -1, with no exception set, if torch could not. Any thread,
   * and needs no GIL. */
  int (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                      void (*body)(int64_t begin, int64_t end, void* context), void* context);
} torchbridge_api;

/* Null if the operator has no such parameter or dimension. */
static inline torchbridge_value* torchbridge_find(const torchbridge_call* call, const char* name) {
  int64_t i;
  for (i = 0; name && i < call->count; ++i) {
    const char* own = call->values[i].name;
    if (own[0] == name[0] && strcmp(own, name) == 0) return &call->values[i];
  }
  return NULL;
}

/* As torchbridge_import, for a table of at least this minor version. */
static inline const torchbridge_api* torchbridge_import_minor(unsigned minor) {
  const torchbridge_api* api;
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

/* Imports torchbridge and returns its table, which lasts as long as the process; or null with an
 * exception set. Needs the GIL. Call it once, as your module starts, and keep the pointer. */
static inline const torchbridge_api* torchbridge_import(void) {
  return torchbridge_import_minor(TORCHBRIDGE_TARGET_MINOR);
}

#ifdef __cplusplus
}
#endif

#endif /* TORCHBRIDGE_H */
