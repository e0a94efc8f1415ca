/* A plain C extension: sums each row of a strided float32 matrix into a new torch tensor.
 * It is built with no torch header or library, so one binary serves every torch release. */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* A free-threaded Python has no limited API. */
#define Py_LIMITED_API 0x030B0000
#endif
#define TORCHBRIDGE_TARGET_MINOR 1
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
  const torchbridge_demand demand = {.dtype = TORCHBRIDGE_FLOAT32,
                                     .ndim = 2,
                                     .device_type = TORCHBRIDGE_CPU,
                                     .align = sizeof(float)};
  const torchbridge_device cpu = {TORCHBRIDGE_CPU, 0};
  torchbridge_array matrix, sums;
  PyObject *pending, *result;
  (void)module;
  if (api->take(argument, "matrix", &demand, &matrix, &pending) < 0) return NULL;
  result = api->allocate_array(TORCHBRIDGE_FLOAT32, cpu, 1, matrix.shape, &sums);
  if (result) {
    /* Commit last, when nothing else can fail: a call that fails then has no effect. */
    if (api->commit(pending, demand.flags) < 0) {
      Py_CLEAR(result);
    } else {
      sum_rows(&matrix, sums.data);
    }
    api->release(&sums);
  }
  Py_XDECREF(pending);
  api->release(&matrix);
  return result;
}

static PyMethodDef methods[] = {{"row_sums", row_sums, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "row_sums", .m_methods = methods,
                                 .m_slots = slots};

PyMODINIT_FUNC PyInit_row_sums(void) {
  api = torchbridge_import();
  return api ? PyModuleDef_Init(&definition) : NULL;
}
