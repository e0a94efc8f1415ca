// The function table behind torchbridge.h. c_signature.cpp has the entries for signatures.
#pragma once

#include "core/array.hpp"
#include "torchbridge.h"

namespace bridge {

Ref c_api_capsule();

inline void require_argument(const void* pointer, const char* name) {
  if (!pointer) fail(PyExc_ValueError, "%s is a null pointer", name);
}

inline void* stream_pointer(Stream stream) {
  return stream == kNoStream ? nullptr : reinterpret_cast<void*>(stream);
}

// Fills all but the owner.
void write_snapshot(const Array& array, torchbridge_array& out);

Ref declare_in_c(const torchbridge_spec* specs, int32_t spec_count, const char* const* conditions,
                 int32_t condition_count);
Ref bind_in_c(PyObject* signature, PyObject* const* objects, int32_t count, PyObject* stream,
              torchbridge_array* arrays, torchbridge_place* place);
int bound_dimension(PyObject* bound, const char* name, int64_t* out, int32_t capacity);
Ref bound_outputs(PyObject* bound);
void unbind(PyObject* bound);
Ref declare_parameters(const torchbridge_parameter* parameters, int32_t parameter_count,
                       const char* const* conditions, int32_t condition_count);
int bound_items(PyObject* bound, int32_t position, int32_t first, torchbridge_array* out,
                int32_t capacity);
void set_dimension(PyObject* bound, const char* name, int64_t count);

}  // namespace bridge
