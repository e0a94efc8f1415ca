// All that serves only torch before 2.14, where has_cheap_handles() is false.
#pragma once

#include "torch/from_tensor.hpp"
#include "torch/routes.hpp"

namespace bridge::before_2_14 {

Handle handle_of(PyObject* tensor);
Ref object_of_handle(AtenTensorHandle handle);

// The short way for an ordinary tensor. Returns false at anything unusual, so that the route by
// handle alone words the refusals.
bool describe_by_table(Tensor& tensor, Access access, Array& out);

// Where the tensor keeps its sizes, or null.
const void* sizes_by_table(PyObject* tensor);

// False where a shim that reads this tensor would fail, which before 2.13 prints a stack to stderr.
BRIDGE_NOINLINE bool is_safe_for_shims(Tensor& tensor, Access access);

void init_handles();
void init_table();

}  // namespace bridge::before_2_14
