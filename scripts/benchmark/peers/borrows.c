/* C functions for the benchmark: one that allocates, and two that borrow each argument. */
#define TORCHBRIDGE_TARGET_MINOR 1
#include <torchbridge.h>

static const torchbridge_api* api;
static void* volatile sink;

static PyObject* borrow_each(PyObject* const* args, Py_ssize_t count, uint32_t flags) {
  for (Py_ssize_t i = 0; i < count; ++i) {
    torchbridge_array array;
    if (api->borrow(args[i], flags, &array) < 0) return NULL;
    sink = array.data;
    api->release(&array);
  }
  Py_RETURN_NONE;
}

static PyObject* allocate(PyObject* module, PyObject* const* args, Py_ssize_t count) {
  const int64_t shape[] = {4, 5, 6};
  const torchbridge_device cpu = {TORCHBRIDGE_CPU, 0};
  torchbridge_array array;
  PyObject* tensor = api->allocate_array(TORCHBRIDGE_FLOAT32, cpu, 3, shape, &array);
  if (tensor) sink = array.data;
  return tensor;
}

static PyObject* checked(PyObject* module, PyObject* const* args, Py_ssize_t count) {
  return borrow_each(args, count, 0);
}

static PyObject* unchecked(PyObject* module, PyObject* const* args, Py_ssize_t count) {
  return borrow_each(args, count, TORCHBRIDGE_UNCHECKED);
}

#define METHOD(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}
static PyMethodDef methods[] = {METHOD(allocate), METHOD(checked), METHOD(unchecked), {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "borrows", .m_methods = methods};

PyMODINIT_FUNC PyInit_borrows(void) {
  api = torchbridge_import();
  return api ? PyModule_Create(&definition) : NULL;
}
