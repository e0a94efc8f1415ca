/* A plain C extension: sums each row of a strided float32 matrix into a new torch tensor.
 * It is built with no torch header or library, so one binary serves every torch release. */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* A free-threaded Python has no limited API. */
#define Py_LIMITED_API 0x030B0000
#endif
#include <torchbridge.h>

static const torchbridge_api* api;

static void sum_rows(const torchbridge_array* matrix, float* sums) {
  const float* data = matrix->data;
  for (int64_t i = 0; i < matrix->shape[0]; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < matrix->shape[1]; ++j) {
      sum += data[i * matrix->strides[0] + j * matrix->strides[1]];
    }
    sums[i] = (float)sum;
  }
}

static PyObject* row_sums(PyObject* module, PyObject* argument) {
  torchbridge_array matrix, sums;
  PyObject* result = NULL;
  (void)module;
  if (api->borrow(argument, 0, &matrix) < 0) return NULL;
  if (matrix.dtype != TORCHBRIDGE_FLOAT32 || matrix.ndim != 2 ||
      matrix.device.type != TORCHBRIDGE_CPU) {
    PyErr_SetString(PyExc_ValueError, "expected a float32 matrix on the CPU");
  } else if ((result = api->allocate(TORCHBRIDGE_FLOAT32, matrix.device, 1, matrix.shape))) {
    if (api->borrow(result, 0, &sums) < 0) {
      Py_CLEAR(result);
    } else {
      sum_rows(&matrix, sums.data);
      api->release(&sums);
    }
  }
  api->release(&matrix);
  return result;
}

static PyMethodDef methods[] = {{"row_sums", row_sums, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "row_sums", .m_methods = methods};

PyMODINIT_FUNC PyInit_row_sums(void) {
  api = torchbridge_import();
  return api ? PyModule_Create(&definition) : NULL;
}
