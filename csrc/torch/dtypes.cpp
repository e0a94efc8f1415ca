#include "torch/dtypes.hpp"

#include <array>

#include "torch/routes.hpp"

namespace bridge {
namespace {

std::array<PyObject*, kMostDTypes> objects;
std::array<int32_t, kMostDTypes> codes;
std::array<const DType*, 128> by_code;

}  // namespace

PyObject* torch_dtype(const DType& dtype) { return objects[dtype.index]; }
int32_t torch_code(const DType& dtype) { return codes[dtype.index]; }

void require_torch_dtype(const DType& dtype) {
  if (torch_dtype(dtype) != Py_None) return;
  reject("torch has no %s dtype; convert the array, or pass view(array).view(dtype='uint8')",
         dtype.name.c_str());
}

const DType* dtype_of_torch(PyObject* dtype) {
  for (const DType& known : all_dtypes()) {
    if (torch_dtype(known) == dtype) return &known;
  }
  return nullptr;
}

const DType* dtype_of_torch_code(int32_t code) {
  return static_cast<uint32_t>(code) < by_code.size() ? by_code[code] : nullptr;
}

void init_torch_dtypes() {
  for (const DType& dtype : all_dtypes()) {
    PyObject* object = objects[dtype.index] = attribute(row_of(dtype), "torch").release();
    if (object == Py_None) continue;
    by_code.at(codes[dtype.index] = code_of_dtype(object)) = &dtype;
  }
}

}  // namespace bridge
