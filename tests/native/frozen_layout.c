/* Each version of the C API, as every binary built against it has it. Never edit; only add. */
#include <torchbridge.h>

#include <stddef.h>

#define FROZEN(condition) extern char frozen[(condition) ? 1 : -1]
#define AT(type, field, offset, size) \
  FROZEN(offsetof(type, field) == (offset) && sizeof(((type*)0)->field) == (size))

AT(torchbridge_device, type, 0, 4);
AT(torchbridge_device, id, 4, 4);

FROZEN(sizeof(torchbridge_array) == 1072);
AT(torchbridge_array, data, 0, 8);
AT(torchbridge_array, stream, 8, 8);
AT(torchbridge_array, owner, 16, 8);
AT(torchbridge_array, device, 24, 8);
AT(torchbridge_array, dtype, 32, 4);
AT(torchbridge_array, itemsize, 36, 4);
AT(torchbridge_array, ndim, 40, 4);
AT(torchbridge_array, readonly, 44, 4);
AT(torchbridge_array, shape, 48, 512);
AT(torchbridge_array, strides, 560, 512);

AT(torchbridge_api, major, 0, 4);
AT(torchbridge_api, minor, 4, 4);
AT(torchbridge_api, size, 8, 8);
AT(torchbridge_api, borrow, 16, 8);
AT(torchbridge_api, acquire, 24, 8);
AT(torchbridge_api, release, 32, 8);
AT(torchbridge_api, current_stream, 40, 8);
AT(torchbridge_api, allocate, 48, 8);
AT(torchbridge_api, wrap, 56, 8);
AT(torchbridge_api, tensor_handle, 64, 8);
AT(torchbridge_api, release_handle, 72, 8);

FROZEN(TORCHBRIDGE_API_MAJOR == 1 && TORCHBRIDGE_FLOAT32 == 0x12002);
FROZEN(TORCHBRIDGE_READONLY == 1 && TORCHBRIDGE_WRITES == 2 && TORCHBRIDGE_UNCHECKED == 4);

/* Version 1.1. */
FROZEN(sizeof(torchbridge_demand) == 20);
AT(torchbridge_demand, dtype, 0, 4);
AT(torchbridge_demand, ndim, 4, 4);
AT(torchbridge_demand, device_type, 8, 4);
AT(torchbridge_demand, align, 12, 4);
AT(torchbridge_demand, flags, 16, 4);

FROZEN(sizeof(torchbridge_spec) == 64);
AT(torchbridge_spec, name, 0, 8);
AT(torchbridge_spec, dtype, 8, 8);
AT(torchbridge_spec, shape, 16, 8);
AT(torchbridge_spec, strides, 24, 8);
AT(torchbridge_spec, like, 32, 8);
AT(torchbridge_spec, contiguous, 40, 8);
AT(torchbridge_spec, device, 48, 8);
AT(torchbridge_spec, align, 56, 4);
AT(torchbridge_spec, flags, 60, 4);

FROZEN(sizeof(torchbridge_place) == 16);
AT(torchbridge_place, device, 0, 8);
AT(torchbridge_place, stream, 8, 8);

AT(torchbridge_api, take, 80, 8);
AT(torchbridge_api, commit, 88, 8);
AT(torchbridge_api, drop, 96, 8);
AT(torchbridge_api, allocate_array, 104, 8);
AT(torchbridge_api, enter_device, 112, 8);
AT(torchbridge_api, leave_device, 120, 8);
AT(torchbridge_api, dtype_name, 128, 8);
AT(torchbridge_api, as_dltensor, 136, 8);
AT(torchbridge_api, declare, 144, 8);
AT(torchbridge_api, bind, 152, 8);
AT(torchbridge_api, bound_dimension, 160, 8);
AT(torchbridge_api, bound_outputs, 168, 8);
AT(torchbridge_api, unbind, 176, 8);

FROZEN(TORCHBRIDGE_SPEC_WRITES == 1 && TORCHBRIDGE_SPEC_OPTIONAL == 2);
FROZEN(TORCHBRIDGE_SPEC_RESTRICT == 4 && TORCHBRIDGE_SPEC_ALLOCATE == 8);
FROZEN(TORCHBRIDGE_SPEC_INDEX32 == 16);

/* Version 1.2. */
FROZEN(sizeof(torchbridge_parameter) == 104);
AT(torchbridge_parameter, spec, 0, 64);
AT(torchbridge_parameter, kind, 64, 8);
AT(torchbridge_parameter, wanted, 72, 8);
AT(torchbridge_parameter, integer, 80, 8);
AT(torchbridge_parameter, real, 88, 8);
AT(torchbridge_parameter, items, 96, 8);

FROZEN(sizeof(torchbridge_value) == 56);
AT(torchbridge_value, name, 0, 8);
AT(torchbridge_value, kind, 8, 4);
AT(torchbridge_value, writes, 12, 4);
AT(torchbridge_value, count, 16, 8);
AT(torchbridge_value, arrays, 24, 8);
AT(torchbridge_value, items, 32, 8);
AT(torchbridge_value, integer, 40, 8);
AT(torchbridge_value, real, 48, 8);

FROZEN(sizeof(torchbridge_call) == 40);
AT(torchbridge_call, name, 0, 8);
AT(torchbridge_call, place, 8, 16);
AT(torchbridge_call, count, 24, 8);
AT(torchbridge_call, values, 32, 8);

FROZEN(sizeof(torchbridge_kernel) == 24);
AT(torchbridge_kernel, device_type, 0, 4);
AT(torchbridge_kernel, run, 8, 8);
AT(torchbridge_kernel, context, 16, 8);

FROZEN(sizeof(torchbridge_operator) == 64);
AT(torchbridge_operator, name, 0, 8);
AT(torchbridge_operator, module, 8, 8);
AT(torchbridge_operator, tags, 16, 8);
AT(torchbridge_operator, parameters, 24, 8);
AT(torchbridge_operator, conditions, 32, 8);
AT(torchbridge_operator, kernels, 40, 8);
AT(torchbridge_operator, parameter_count, 48, 4);
AT(torchbridge_operator, condition_count, 52, 4);
AT(torchbridge_operator, kernel_count, 56, 4);

AT(torchbridge_api, declare_parameters, 184, 8);
AT(torchbridge_api, bound_items, 192, 8);
AT(torchbridge_api, set_dimension, 200, 8);
AT(torchbridge_api, define_operator, 208, 8);
AT(torchbridge_api, fail_call, 216, 8);
AT(torchbridge_api, parallel_for, 224, 8);

FROZEN(TORCHBRIDGE_SPEC_COPY == 32 && TORCHBRIDGE_SPEC_SCRATCH == 64);
FROZEN(TORCHBRIDGE_SPEC_FILL == 128 && TORCHBRIDGE_SPEC_DEFAULT == 256);
FROZEN(TORCHBRIDGE_PARAMETER_ARRAY == 0 && TORCHBRIDGE_PARAMETER_LIST == 1);
FROZEN(TORCHBRIDGE_PARAMETER_INT == 2 && TORCHBRIDGE_PARAMETER_BOOL == 3);
FROZEN(TORCHBRIDGE_PARAMETER_FLOAT == 4 && TORCHBRIDGE_PARAMETER_TUPLE == 5);
FROZEN(TORCHBRIDGE_PARAMETER_DTYPE == 6);
