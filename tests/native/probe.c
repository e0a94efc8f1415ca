/* Exposes each entry of the C API to the tests, and runs deleters on native threads. */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030B0000
#endif
#include <torchbridge.h>

#include <stdlib.h>

static const torchbridge_api* api;
static long deletions;
static PyThread_type_lock deletions_lock;

static PyObject* int_tuple(const int64_t* values, int count) {
  PyObject* tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; ++i)
    PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values[i]));
  return tuple;
}

static int read_ints(PyObject* tuple, int64_t* values) {
  const int count = (int)PyTuple_Size(tuple);
  for (int i = 0; i < count; ++i) values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
  return count;
}

static PyObject* as_dict(const torchbridge_array* a) {
  return Py_BuildValue("{sNsNs(ii)sIsisisNsN}", "data", PyLong_FromVoidPtr(a->data), "stream",
                       PyLong_FromVoidPtr(a->stream), "device", a->device.type, a->device.id,
                       "dtype", a->dtype, "itemsize", a->itemsize, "readonly", a->readonly, "shape",
                       int_tuple(a->shape, a->ndim), "strides", int_tuple(a->strides, a->ndim));
}

static PyObject* describe(PyObject* self, PyObject* args) {
  PyObject *object, *result;
  unsigned flags;
  torchbridge_array array;
  (void)self;
  if (!PyArg_ParseTuple(args, "OI", &object, &flags)) return NULL;
  if (api->borrow(object, flags, &array) < 0) return NULL;
  result = as_dict(&array);
  api->release(&array);
  api->release(&array);
  return result;
}

static void release_and_free(void* array) {
  api->release(array);
  free(array);
}

/* Returns the description, then a function's address and the argument with which it releases. */
static PyObject* acquire(PyObject* self, PyObject* args) {
  PyObject* object;
  unsigned flags;
  torchbridge_array* array;
  (void)self;
  if (!PyArg_ParseTuple(args, "OI", &object, &flags)) return NULL;
  array = malloc(sizeof *array);
  if (api->acquire(object, flags, array) < 0) {
    free(array);
    return NULL;
  }
  return Py_BuildValue("N(nn)", as_dict(array), (Py_ssize_t)release_and_free, (Py_ssize_t)array);
}

static PyObject* current_stream(PyObject* self, PyObject* args) {
  torchbridge_device device;
  void* stream;
  (void)self;
  if (!PyArg_ParseTuple(args, "(ii)", &device.type, &device.id)) return NULL;
  return api->current_stream(device, &stream) < 0 ? NULL : PyLong_FromVoidPtr(stream);
}

static PyObject* allocate(PyObject* self, PyObject* args) {
  unsigned dtype;
  torchbridge_device device;
  PyObject* shape;
  int64_t sizes[128];
  (void)self;
  if (!PyArg_ParseTuple(args, "I(ii)O", &dtype, &device.type, &device.id, &shape)) return NULL;
  return api->allocate(dtype, device, read_ints(shape, sizes), sizes);
}

static void count_deletion(void* context) {
  PyThread_acquire_lock(deletions_lock, WAIT_LOCK);
  ++*(long*)context;
  PyThread_release_lock(deletions_lock);
}

static PyObject* wrap(PyObject* self, PyObject* args) {
  Py_ssize_t data;
  unsigned dtype;
  int counted;
  torchbridge_device device;
  PyObject *shape, *strides;
  int64_t sizes[128], steps[128];
  (void)self;
  if (!PyArg_ParseTuple(args, "nI(ii)OOp", &data, &dtype, &device.type, &device.id, &shape,
                        &strides, &counted)) {
    return NULL;
  }
  if (strides != Py_None) read_ints(strides, steps);
  return api->wrap((void*)data, dtype, device, read_ints(shape, sizes), sizes,
                   strides == Py_None ? NULL : steps, counted ? count_deletion : NULL, &deletions);
}

static PyObject* deleted(PyObject* self, PyObject* unused) {
  long count;
  (void)self, (void)unused;
  PyThread_acquire_lock(deletions_lock, WAIT_LOCK);
  count = deletions;
  PyThread_release_lock(deletions_lock);
  return PyLong_FromLong(count);
}

/* Returns a function's address and the handle, which that function frees. */
static PyObject* tensor_handle(PyObject* self, PyObject* tensor) {
  struct AtenTensorOpaque* handle;
  (void)self;
  if (api->tensor_handle(tensor, &handle) < 0) return NULL;
  return Py_BuildValue("nn", (Py_ssize_t)api->release_handle, (Py_ssize_t)handle);
}

/* CPython's PyThread functions are the system's own threads and locks, with no thread state. */
typedef struct {
  Py_ssize_t function, argument;
  int delay_us;
  PyThread_type_lock unfinished; /* Held from the start. Whoever takes it next frees it. */
} job;

static void free_held_lock(PyThread_type_lock lock) {
  PyThread_release_lock(lock);
  PyThread_free_lock(lock);
}

static void run_job(void* owned) {
  const job work = *(job*)owned;
  free(owned);
  if (work.delay_us) { /* Nobody waits for this job, so a wait for its lock is a sleep. */
    PyThread_acquire_lock_timed(work.unfinished, work.delay_us, 0);
    free_held_lock(work.unfinished);
  }
  ((void (*)(void*))work.function)((void*)work.argument);
  if (!work.delay_us) PyThread_release_lock(work.unfinished);
}

/* Calls function(argument) on a thread that Python has never seen. With a delay, does not wait. */
static PyObject* on_thread(PyObject* self, PyObject* args) {
  job work = {0, 0, 0, NULL}, *owned;
  (void)self;
  if (!PyArg_ParseTuple(args, "nn|i", &work.function, &work.argument, &work.delay_us)) return NULL;
  work.unfinished = PyThread_allocate_lock();
  PyThread_acquire_lock(work.unfinished, WAIT_LOCK);
  owned = malloc(sizeof work);
  *owned = work;
  if (PyThread_start_new_thread(run_job, owned) == (unsigned long)-1) {
    return PyErr_Format(PyExc_OSError, "no thread could be started");
  }
  if (!work.delay_us) {
    PyThreadState* state = PyEval_SaveThread();
    PyThread_acquire_lock(work.unfinished, WAIT_LOCK);
    free_held_lock(work.unfinished);
    PyEval_RestoreThread(state);
  }
  Py_RETURN_NONE;
}

static job last_job;
static void run_last_job(void) { ((void (*)(void*))last_job.function)((void*)last_job.argument); }

/* Calls function(argument) once the interpreter is gone. */
static PyObject* after_exit(PyObject* self, PyObject* args) {
  (void)self;
  if (!PyArg_ParseTuple(args, "nn", &last_job.function, &last_job.argument)) return NULL;
  atexit(run_last_job);
  Py_RETURN_NONE;
}

#define METHOD(name, flags) {#name, name, flags, NULL}
static PyMethodDef methods[] = {
    METHOD(describe, METH_VARARGS),   METHOD(acquire, METH_VARARGS),
    METHOD(allocate, METH_VARARGS),   METHOD(current_stream, METH_VARARGS),
    METHOD(wrap, METH_VARARGS),       METHOD(deleted, METH_NOARGS),
    METHOD(tensor_handle, METH_O),    METHOD(on_thread, METH_VARARGS),
    METHOD(after_exit, METH_VARARGS), {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "probe", .m_methods = methods};

PyMODINIT_FUNC PyInit_probe(void) {
  PyObject* module;
  api = torchbridge_import();
  deletions_lock = PyThread_allocate_lock();
  module = api ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
#define CONSTANT(name) (PyModule_AddIntConstant(module, #name, TORCHBRIDGE_##name) < 0)
  if (module &&
      (CONSTANT(FLOAT32) || CONSTANT(READONLY) || CONSTANT(WRITES) || CONSTANT(UNCHECKED))) {
    Py_CLEAR(module);
  }
  return module;
}
