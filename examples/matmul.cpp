// A C++ extension: typed indexing on any strides, with the GIL released while it computes.
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED  // A free-threaded Python has no limited API.
#define Py_LIMITED_API 0x030B0000
#endif
#include <torchbridge.hpp>

namespace {

namespace tb = torchbridge;

const torchbridge_api* api;

void multiply(tb::Span<const double, 2> a, tb::Span<const double, 2> b, tb::Span<double, 2> out) {
  for (int64_t i = 0; i < out.shape[0]; ++i) {
    for (int64_t j = 0; j < out.shape[1]; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < a.shape[1]; ++k) sum += a(i, k) * b(k, j);
      out(i, j) = sum;
    }
  }
}

PyObject* matmul(PyObject*, PyObject* args) {
  PyObject* objects[3];
  if (!PyArg_ParseTuple(args, "OOO", &objects[0], &objects[1], &objects[2])) return nullptr;
  return tb::guarded([&]() -> PyObject* {
    // Acquired, not borrowed: once the GIL is released, another thread may assign to `.data`.
    const auto left = tb::Array::acquire(api, objects[0]);
    const auto right = tb::Array::acquire(api, objects[1]);
    const auto result = tb::Array::acquire(api, objects[2], TORCHBRIDGE_WRITES);
    const auto a = left.span<const double, 2>("a");
    const auto b = right.span<const double, 2>("b");
    const auto out = result.span<double, 2>("out");
    if (a.shape[1] != b.shape[0] || out.shape[0] != a.shape[0] || out.shape[1] != b.shape[1]) {
      return PyErr_Format(PyExc_ValueError, "expected shapes (M, K), (K, N) and (M, N)");
    }
    {
      const tb::ReleaseGil others_may_run;
      multiply(a, b, out);
    }
    Py_RETURN_NONE;
  });
}

PyMethodDef methods[] = {{"matmul", matmul, METH_VARARGS, nullptr}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "matmul", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit_matmul() {
  api = torchbridge_import();
  return api ? PyModule_Create(&definition) : nullptr;
}
