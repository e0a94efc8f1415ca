# cython: language_level=3, freethreading_compatible=True
"""Calls every entry of the C API from Cython."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from torchbridge cimport *

cdef const torchbridge_api* api = torchbridge_import_minor(2)
cdef torchbridge_device cpu = torchbridge_device(TORCHBRIDGE_CPU, 0)
cdef int deletions = 0


def version(minor):
    torchbridge_import_minor(minor)
    return torchbridge_import().major, torchbridge_import().minor


def describe(source, bint owns):
    cdef torchbridge_array array
    cdef const char* name
    (api.acquire if owns else api.borrow)(source, TORCHBRIDGE_READONLY, &array)
    with nogil:
        name = api.dtype_name(array.dtype)
        api.release(&array)
    return <uintptr_t>array.data, name.decode(), [size for size in array.shape[:array.ndim]]


def fill(source, float value):
    cdef torchbridge_demand demand = torchbridge_demand(
        TORCHBRIDGE_DTYPE(2, 32, 1), 1, TORCHBRIDGE_CPU, sizeof(float), TORCHBRIDGE_WRITES)
    cdef torchbridge_array array
    cdef PyObject* pending
    cdef int64_t i
    api.take(source, "source", &demand, &array, &pending)
    try:
        api.commit(pending, demand.flags)
        for i in range(array.shape[0]):
            (<float*>array.data)[i * array.strides[0]] = value
    finally:
        with nogil:
            api.drop(pending)
            api.release(&array)


def allocate(int64_t size):
    return api.allocate(TORCHBRIDGE_INT8, cpu, 1, &size)


def allocate_array(int64_t size):
    cdef torchbridge_array array
    return api.allocate_array(TORCHBRIDGE_INT8, cpu, 1, &size, &array), <uintptr_t>array.data


cdef void delete(void* memory) noexcept nogil:
    global deletions
    deletions += 1
    free(memory)


def wrap(int64_t size):
    cdef void* memory = calloc(16, 1)
    try:
        return api.wrap(memory, TORCHBRIDGE_INT8, cpu, 1, &size, NULL, delete, memory)
    except ValueError:
        free(memory)
        raise


def deleted():
    return deletions


def current_stream(torchbridge_device device):
    cdef void* stream
    api.current_stream(device, &stream)
    return <uintptr_t>stream


def visit(torchbridge_device device):
    cdef void* guard
    api.enter_device(device, &guard)
    api.leave_device(guard)
    return guard != NULL


def has_handle(tensor):
    cdef AtenTensorOpaque* handle
    api.tensor_handle(tensor, &handle)
    with nogil:
        api.release_handle(handle)
    return handle != NULL


def dltensor_data(source):
    cdef torchbridge_array array
    cdef uintptr_t dltensor[6]
    api.borrow(source, 0, &array)
    try:
        api.as_dltensor(&array, dltensor)
    finally:
        api.release(&array)
    return dltensor[0]


def declare(const char* condition):
    cdef torchbridge_spec[2] specs = [
        torchbridge_spec("x", "float32", "N", NULL, NULL, "C", "cpu", 4, 0),
        torchbridge_spec("out", NULL, NULL, NULL, "x", "C", NULL, 4, TORCHBRIDGE_SPEC_ALLOCATE),
    ]
    return api.declare(specs, 2, &condition, 1)


def doubled(signature, x, const char* length=b"N"):
    cdef PyObject* objects[2]
    cdef torchbridge_array arrays[2]
    cdef torchbridge_place place
    cdef int64_t size, i
    objects[0], objects[1] = <PyObject*>x, NULL
    bound = api.bind(signature, objects, 2, None, arrays, &place)
    try:
        api.bound_dimension(bound, length, &size, 1)
        with nogil:
            for i in range(size):
                (<float*>arrays[1].data)[i] = 2 * (<float*>arrays[0].data)[i]
        return api.bound_outputs(bound)
    finally:
        api.unbind(bound)


def long_ones(vectors, room):
    """The lengths above 1."""
    cdef torchbridge_parameter[3] parameters
    cdef PyObject* objects[3]
    cdef torchbridge_array arrays[3]
    cdef torchbridge_array item
    cdef torchbridge_place place
    cdef int64_t kept = 0
    memset(parameters, 0, sizeof(parameters))
    parameters[0].spec.name, parameters[0].kind = "vectors", TORCHBRIDGE_PARAMETER_LIST
    parameters[1].spec.name, parameters[1].kind = "room", TORCHBRIDGE_PARAMETER_INT
    parameters[2].spec = torchbridge_spec(
        "out", "int64", "kept<=room", NULL, NULL, "C", NULL, 8, TORCHBRIDGE_SPEC_ALLOCATE)
    objects[0], objects[1], objects[2] = <PyObject*>vectors, <PyObject*>room, NULL
    signature = api.declare_parameters(parameters, 3, NULL, 0)
    bound = api.bind(signature, objects, 3, None, arrays, &place)
    try:
        for i in range(api.bound_items(bound, 0, 0, NULL, 0)):
            api.bound_items(bound, 0, i, &item, 1)
            if item.shape[0] > 1 and kept < room:
                (<int64_t*>arrays[2].data)[kept] = item.shape[0]
            kept += item.shape[0] > 1
        api.set_dimension(bound, "kept", kept)
        return api.bound_outputs(bound)
    finally:
        api.unbind(bound)


cdef void count_part(int64_t begin, int64_t end, void* out) noexcept nogil:
    cdef int64_t i
    for i in range(begin, end):
        (<int64_t*>out)[i] = i


cdef int count_up(torchbridge_call* call, void* context) except -1 nogil:
    cdef int64_t size = torchbridge_find(call, "N").integer
    if size == 0:
        return api.fail_call(call, NULL, "nothing to count")
    if size == 1:
        raise LookupError("too little to count")
    return api.parallel_for(0, size, 1, count_part, call.values[0].arrays.data)


def define_counter(const char* name):
    cdef torchbridge_parameter parameter
    cdef torchbridge_kernel kernel = torchbridge_kernel(TORCHBRIDGE_CPU, count_up, NULL)
    cdef torchbridge_operator declared = torchbridge_operator(
        name, NULL, NULL, &parameter, NULL, &kernel, 1, 0, 1)
    memset(&parameter, 0, sizeof(parameter))
    parameter.spec = torchbridge_spec(
        "out", "int64", "N", NULL, NULL, "C", NULL, 8, TORCHBRIDGE_SPEC_WRITES)
    return api.define_operator(&declared)


def misuse(entry, other):
    if entry == "commit":
        api.commit(<PyObject*>other, 0)
    elif entry == "bound_outputs":
        api.bound_outputs(other)
    else:
        api.unbind(other)
