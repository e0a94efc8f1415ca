// torchbridge.hpp as a program written for table 1.0 uses it, on a table that has nothing later.
#include <torchbridge.hpp>

#include <cstddef>
#include <cstring>

namespace tb = torchbridge;

struct __half {
  uint16_t bits;
};
struct Float8 {
  uint8_t bits;
};
template <>
inline constexpr uint32_t tb::dtype_of<__half> = TORCHBRIDGE_FLOAT16;
template <>
inline constexpr uint32_t tb::dtype_of<Float8> = TORCHBRIDGE_FLOAT8_E5M2;

#if defined(__FLT16_MAX__) && defined(__SSE2__)
__extension__ typedef _Float16 Half;
static_assert(tb::dtype_of<Half> == TORCHBRIDGE_FLOAT16);
#endif
static_assert(tb::dtype_of<bool> == TORCHBRIDGE_BOOL &&
              tb::dtype_of<uint16_t> == TORCHBRIDGE_UINT16);
static_assert(std::is_same_v<decltype(tb::Span<float, 2>::shape), std::array<int64_t, 2>>);
static_assert(std::is_aggregate_v<tb::Span<float, 2>>);

namespace {

torchbridge_api old_table;

template <class T, int32_t Device = TORCHBRIDGE_CPU>
PyObject* span(PyObject*, PyObject* args) {
  PyObject* object;
  unsigned flags = 0;
  if (!PyArg_ParseTuple(args, "O|I", &object, &flags)) return nullptr;
  return tb::guarded([&] {
    auto first = tb::Array::borrow(&old_table, object, flags);
    const auto moved = std::move(first);
    const auto span = moved.span<T, 1>("x", Device);
    if constexpr (std::is_same_v<T, float>) span(0) = 1;
    return PyLong_FromLongLong(span.shape[0]);
  });
}

// The C++ message, and whether the exception was still set.
PyObject* what(PyObject*, PyObject* object) {
  try {
    tb::Array::borrow(&old_table, object);
    Py_RETURN_NONE;
  } catch (const tb::PythonError& error) {
    const bool was_set = PyErr_Occurred() != nullptr;
    PyErr_Clear();
    return Py_BuildValue("si", error.what(), was_set);
  }
}

PyMethodDef methods[] = {{"write", span<float>, METH_VARARGS, nullptr},
                         {"read", span<const float>, METH_VARARGS, nullptr},
                         {"read_half", span<const __half>, METH_VARARGS, nullptr},
                         {"read_float8", span<const Float8>, METH_VARARGS, nullptr},
                         {"read_cuda", span<const float, TORCHBRIDGE_CUDA>, METH_VARARGS, nullptr},
                         {"what", what, METH_O, nullptr},
                         {}};
PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "arrays", nullptr, 0, methods, slots, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit_arrays() {
  const torchbridge_api* api = torchbridge_import();
  if (!api) return nullptr;
  std::memcpy(&old_table, api, offsetof(torchbridge_api, take));
  old_table.minor = 0;
  old_table.size = offsetof(torchbridge_api, take);
  return PyModuleDef_Init(&definition);
}
