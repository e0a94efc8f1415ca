# torchbridge.h for Cython, under the same names. The header says what each entry does.
#
# A failure raises. An `object` is a reference that Cython manages; a `PyObject*` may be null. Only
# the `nogil` entries may be called without the GIL.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from "torchbridge.h":
    enum:
        TORCHBRIDGE_API_MAJOR
        TORCHBRIDGE_API_MINOR
        TORCHBRIDGE_TARGET_MINOR
        TORCHBRIDGE_MAX_RANK

    const char* TORCHBRIDGE_CAPSULE

    uint32_t TORCHBRIDGE_DTYPE(uint32_t code, uint32_t bits, uint32_t lanes) noexcept nogil

    enum:
        TORCHBRIDGE_OTHER
        TORCHBRIDGE_BOOL
        TORCHBRIDGE_INT8
        TORCHBRIDGE_INT16
        TORCHBRIDGE_INT32
        TORCHBRIDGE_INT64
        TORCHBRIDGE_UINT8
        TORCHBRIDGE_UINT16
        TORCHBRIDGE_UINT32
        TORCHBRIDGE_UINT64
        TORCHBRIDGE_FLOAT16
        TORCHBRIDGE_FLOAT32
        TORCHBRIDGE_FLOAT64
        TORCHBRIDGE_BFLOAT16
        TORCHBRIDGE_COMPLEX32
        TORCHBRIDGE_COMPLEX64
        TORCHBRIDGE_COMPLEX128
        TORCHBRIDGE_FLOAT8_E4M3FN
        TORCHBRIDGE_FLOAT8_E4M3FNUZ
        TORCHBRIDGE_FLOAT8_E5M2
        TORCHBRIDGE_FLOAT8_E5M2FNUZ
        TORCHBRIDGE_FLOAT8_E8M0FNU
        TORCHBRIDGE_FLOAT4_E2M1FN_X2

    enum:
        TORCHBRIDGE_CPU
        TORCHBRIDGE_CUDA
        TORCHBRIDGE_CUDA_HOST
        TORCHBRIDGE_ROCM
        TORCHBRIDGE_ROCM_HOST
        TORCHBRIDGE_EXTENSION
        TORCHBRIDGE_CUDA_MANAGED
        TORCHBRIDGE_XPU

    enum:
        TORCHBRIDGE_READONLY
        TORCHBRIDGE_WRITES
        TORCHBRIDGE_UNCHECKED

    enum:
        TORCHBRIDGE_SPEC_WRITES
        TORCHBRIDGE_SPEC_OPTIONAL
        TORCHBRIDGE_SPEC_RESTRICT
        TORCHBRIDGE_SPEC_ALLOCATE
        TORCHBRIDGE_SPEC_INDEX32
        TORCHBRIDGE_SPEC_COPY
        TORCHBRIDGE_SPEC_SCRATCH
        TORCHBRIDGE_SPEC_FILL
        TORCHBRIDGE_SPEC_DEFAULT

    enum:
        TORCHBRIDGE_PARAMETER_ARRAY
        TORCHBRIDGE_PARAMETER_LIST
        TORCHBRIDGE_PARAMETER_INT
        TORCHBRIDGE_PARAMETER_BOOL
        TORCHBRIDGE_PARAMETER_FLOAT
        TORCHBRIDGE_PARAMETER_TUPLE
        TORCHBRIDGE_PARAMETER_DTYPE

    ctypedef struct torchbridge_device:
        int32_t type
        int32_t id

    ctypedef struct torchbridge_array:
        void* data
        void* stream
        void* owner
        torchbridge_device device
        uint32_t dtype
        int32_t itemsize
        int32_t ndim
        int32_t readonly
        int64_t shape[TORCHBRIDGE_MAX_RANK]
        int64_t strides[TORCHBRIDGE_MAX_RANK]

    ctypedef struct torchbridge_demand:
        uint32_t dtype
        int32_t ndim
        int32_t device_type
        uint32_t align
        uint32_t flags

    ctypedef struct torchbridge_spec:
        const char* name
        const char* dtype
        const char* shape
        const char* strides
        const char* like
        const char* contiguous
        const char* device
        uint32_t align
        uint32_t flags

    ctypedef struct torchbridge_parameter:
        torchbridge_spec spec
        int64_t kind
        const char* wanted
        int64_t integer
        double real
        const int64_t* items

    ctypedef struct torchbridge_place:
        torchbridge_device device
        void* stream

    ctypedef struct torchbridge_value:
        const char* name
        int32_t kind
        int32_t writes
        int64_t count
        const torchbridge_array* arrays
        const int64_t* items
        int64_t integer
        double real

    ctypedef struct torchbridge_call:
        const char* name
        torchbridge_place place
        int64_t count
        torchbridge_value* values

    ctypedef struct torchbridge_kernel:
        int32_t device_type
        int (*run)(torchbridge_call* call, void* context) except -1 nogil
        void* context

    ctypedef struct torchbridge_operator:
        const char* name
        const char* module
        const char* tags
        const torchbridge_parameter* parameters
        const char* const* conditions
        const torchbridge_kernel* kernels
        int32_t parameter_count
        int32_t condition_count
        int32_t kernel_count

    struct AtenTensorOpaque

    ctypedef struct torchbridge_api:
        uint32_t major
        uint32_t minor
        uint64_t size

        int (*borrow)(object source, uint32_t flags, torchbridge_array* out) except -1
        int (*acquire)(object source, uint32_t flags, torchbridge_array* out) except -1
        void (*release)(torchbridge_array* array) noexcept nogil
        int (*current_stream)(torchbridge_device device, void** out) except -1
        object (*allocate)(
            uint32_t dtype, torchbridge_device device, int32_t ndim, const int64_t* shape)
        object (*wrap)(
            void* data, uint32_t dtype, torchbridge_device device, int32_t ndim,
            const int64_t* shape, const int64_t* strides,
            void (*deleter)(void* context) noexcept nogil, void* context)
        int (*tensor_handle)(object tensor, AtenTensorOpaque** out) except -1
        void (*release_handle)(AtenTensorOpaque* handle) noexcept nogil

        # These need torchbridge_import_minor(1).
        int (*take)(
            object source, const char* name, const torchbridge_demand* demand,
            torchbridge_array* out, PyObject** pending) except -1
        int (*commit)(PyObject* pending, uint32_t flags) except -1
        void (*drop)(PyObject* reference) noexcept nogil
        object (*allocate_array)(
            uint32_t dtype, torchbridge_device device, int32_t ndim, const int64_t* shape,
            torchbridge_array* out)
        int (*enter_device)(torchbridge_device device, void** guard) except -1
        void (*leave_device)(void* guard) noexcept
        const char* (*dtype_name)(uint32_t dtype) noexcept nogil
        int (*as_dltensor)(const torchbridge_array* array, void* out) except -1
        object (*declare)(
            const torchbridge_spec* specs, int32_t spec_count, const char* const* conditions,
            int32_t condition_count)
        object (*bind)(
            object signature, PyObject* const* objects, int32_t count, object stream,
            torchbridge_array* arrays, torchbridge_place* place)
        int (*bound_dimension)(
            object bound, const char* name, int64_t* out, int32_t capacity) except -1
        object (*bound_outputs)(object bound)
        int (*unbind)(object bound) except -1

        # These need torchbridge_import_minor(2).
        object (*declare_parameters)(
            const torchbridge_parameter* parameters, int32_t parameter_count,
            const char* const* conditions, int32_t condition_count)
        int (*bound_items)(
            object bound, int32_t position, int32_t first, torchbridge_array* out,
            int32_t capacity) except -1
        int (*set_dimension)(object bound, const char* name, int64_t count) except -1
        object (*define_operator)(const torchbridge_operator* declaration)
        int (*fail_call)(torchbridge_call* call, PyObject* type, const char* message) noexcept nogil
        int (*parallel_for)(
            int64_t begin, int64_t end, int64_t grain,
            void (*body)(int64_t begin, int64_t end, void* context) noexcept nogil,
            void* context) noexcept nogil

    torchbridge_value* torchbridge_find(
        const torchbridge_call* call, const char* name) noexcept nogil
    const torchbridge_api* torchbridge_import() except NULL
    const torchbridge_api* torchbridge_import_minor(unsigned minor) except NULL
