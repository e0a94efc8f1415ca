// The function table behind torchbridge.h. c_signature.cpp and c_operator.cpp have its entries for
// signatures and operators.
#pragma once

#include "api/c_array.hpp"
#include "contract/checker.hpp"

namespace bridge {

Ref c_api_capsule();

inline void require_argument(const void* pointer, const char* name) {
  if (!pointer) fail_for(nullptr, name + std::string(" is a null pointer"));
}

inline void require_items(const void* items, int32_t count, const char* name) {
  if (count < 0) fail(PyExc_ValueError, "the count of %s is negative", name);
  if (count) require_argument(items, name);
}

const DType& require_dtype(uint32_t code);

// Tuples, for torchbridge/_signature/from_c.py.
Ref parameters_for_python(const torchbridge_parameter* parameters, int32_t count);
Ref conditions_for_python(const char* const* conditions, int32_t count);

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
int set_dimension(PyObject* bound, const char* name, int64_t count);

Ref define_operator(const torchbridge_operator* declaration);
int parallel_for(int64_t begin, int64_t end, int64_t grain, void (*body)(int64_t, int64_t, void*),
                 void* context);

}  // namespace bridge
