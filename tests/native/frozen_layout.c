/* Version 1.0 of the C API, as every binary built against it has it. Never edit; only add. */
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
