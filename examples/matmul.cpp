// A C++ extension with no binding library: typed indexing on any strides, with the GIL released
// while it computes.
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED  // A free-threaded Python has no limited API.
#define Py_LIMITED_API 0x030B0000
#endif
#include <torchbridge/signature.hpp>

namespace {

namespace tb = torchbridge;

// `out` is marked as modified only once every check has passed.
const tb::Signature product(tb::Spec("a").dtype("float64").shape("M, K").device("cpu").align(8),
                            tb::Spec("b").like("a").shape("K, N").align(8),
                            tb::Spec("out").like("a").shape("M, N").align(8).writes().restrict());

void multiply(tb::Span<const double, 2> a, tb::Span<const double, 2> b, tb::Span<double, 2> out) {
  for (int64_t i = 0; i < out.shape[0]; ++i) {
    for (int64_t j = 0; j < out.shape[1]; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < a.shape[1]; ++k) sum += a(i, k) * b(k, j);
      out(i, j) = sum;
    }
  }
}

PyObject* matmul(PyObject*, PyObject* objects) {
  PyObject *a, *b, *out;
  if (!PyArg_ParseTuple(objects, "OOO", &a, &b, &out)) return nullptr;
  return tb::guarded([&] {
    // `args` owns the memory, whatever another thread does with the tensors meanwhile.
    auto args = product.bind({a, b, out});
    {
      const tb::ReleaseGil others_may_run;
      multiply(args.span<const double, 2>(0), args.span<const double, 2>(1),
               args.span<double, 2>(2));
    }
    return args.finish().release();
  });
}

PyMethodDef methods[] = {{"matmul", matmul, METH_VARARGS, nullptr}, {}};
PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "matmul", nullptr, 0, methods, slots, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit_matmul() { return PyModuleDef_Init(&definition); }
