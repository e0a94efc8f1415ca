/* Exposes the entries of table 1.1 to the tests. Where a pointer may be null, `...` stands for it.
 */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030B0000
#endif
#define TORCHBRIDGE_TARGET_MINOR 1
#include <torchbridge.h>

#include <string.h>

enum { MOST_ITEMS = 80, MOST_ARRAYS = 16, GARBAGE = 0x5a };

static const torchbridge_api* api;

static PyObject* or_null(PyObject* object) { return object == Py_Ellipsis ? NULL : object; }
static PyObject* or_none(PyObject* owned) { return owned ? owned : Py_NewRef(Py_None); }
static PyObject* none_unless(int failed) { return failed ? NULL : Py_NewRef(Py_None); }

static PyObject* int_tuple(const int64_t* values, int count) {
  PyObject* tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; ++i)
    PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values[i]));
  return tuple;
}

static PyObject* as_dict(const torchbridge_array* a) {
  if (a->ndim < 0) return Py_BuildValue("(iN)", a->ndim, PyLong_FromVoidPtr(a->data));
  return Py_BuildValue("{sNsNs(ii)sIsisisNsN}", "data", PyLong_FromVoidPtr(a->data), "stream",
                       PyLong_FromVoidPtr(a->stream), "device", a->device.type, a->device.id,
                       "dtype", a->dtype, "itemsize", a->itemsize, "readonly", a->readonly, "shape",
                       int_tuple(a->shape, a->ndim), "strides", int_tuple(a->strides, a->ndim));
}

static PyObject* failure(const void* left_behind) {
  if (left_behind) PyErr_SetString(PyExc_AssertionError, "a failure left something to release");
  return NULL;
}

/* Returns the description, the owner and what is pending. */
static PyObject* take(PyObject* self, PyObject* args) {
  PyObject *object, *pending = Py_None;
  const char* name;
  torchbridge_demand d;
  torchbridge_array array;
  (void)self;
  if (!PyArg_ParseTuple(args, "OzIiiII", &object, &name, &d.dtype, &d.ndim, &d.device_type,
                        &d.align, &d.flags)) {
    return NULL;
  }
  memset(&array, GARBAGE, sizeof array);
  if (api->take(or_null(object), name, &d, &array, &pending) < 0)
    return failure(pending ? pending : array.owner);
  return Py_BuildValue("NNN", as_dict(&array), or_none(array.owner), or_none(pending));
}

static PyObject* commit(PyObject* self, PyObject* args) {
  PyObject* pending;
  unsigned flags;
  (void)self;
  if (!PyArg_ParseTuple(args, "OI", &pending, &flags)) return NULL;
  return none_unless(api->commit(pending == Py_None ? NULL : pending, flags));
}

/* Returns the address of drop, and a new reference for it to drop. */
static PyObject* dropper(PyObject* self, PyObject* object) {
  (void)self;
  return Py_BuildValue("nn", (Py_ssize_t)api->drop, (Py_ssize_t)Py_XNewRef(or_null(object)));
}

static PyObject* allocate_array(PyObject* self, PyObject* args) {
  unsigned dtype;
  torchbridge_device device;
  torchbridge_array array;
  PyObject *shape, *tensor, *result;
  int64_t sizes[MOST_ITEMS];
  int ndim;
  (void)self;
  if (!PyArg_ParseTuple(args, "I(ii)O", &dtype, &device.type, &device.id, &shape)) return NULL;
  ndim = (int)PyTuple_Size(shape);
  for (int i = 0; i < ndim; ++i) sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
  memset(&array, GARBAGE, sizeof array);
  tensor = api->allocate_array(dtype, device, ndim, ndim ? sizes : NULL, &array);
  if (!tensor) return failure(array.owner);
  result = Py_BuildValue("NN", tensor, as_dict(&array));
  api->release(&array);
  return result;
}

/* Calls a function under the guard. Returns whether there was one to leave, and the result. */
static PyObject* on_device(PyObject* self, PyObject* args) {
  torchbridge_device device;
  PyObject *function, *result;
  void* guard = &device;
  (void)self;
  if (!PyArg_ParseTuple(args, "(ii)O", &device.type, &device.id, &function)) return NULL;
  if (api->enter_device(device, &guard) < 0) return failure(guard);
  result = PyObject_CallNoArgs(function);
  api->leave_device(guard);
  return result ? Py_BuildValue("NN", PyBool_FromLong(guard != NULL), result) : NULL;
}

static PyObject* dtype_name(PyObject* self, PyObject* code) {
  const uint32_t dtype = (uint32_t)PyLong_AsUnsignedLong(code);
  PyThreadState* state = PyEval_SaveThread();
  const char* name = api->dtype_name(dtype);
  (void)self;
  PyEval_RestoreThread(state);
  return Py_BuildValue("z", name);
}

typedef struct {
  void* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} dl_tensor;

/* `...` gives the array that bind makes for an absent argument. */
static PyObject* as_dltensor(PyObject* self, PyObject* object) {
  torchbridge_array array = {.ndim = -1};
  dl_tensor t;
  PyObject* result = NULL;
  (void)self;
  if (or_null(object) && api->borrow(object, 0, &array) < 0) return NULL;
  memset(&t, GARBAGE, sizeof t);
  if (api->as_dltensor(&array, &t) == 0) {
    result = Py_BuildValue("N(ii)(iii)NNK", PyLong_FromVoidPtr(t.data), t.device_type, t.device_id,
                           t.code, t.bits, t.lanes, int_tuple(t.shape, t.ndim),
                           int_tuple(t.strides, t.ndim), (unsigned long long)t.byte_offset);
  }
  api->release(&array);
  return result;
}

/* Takes a tuple of tuples, each with the fields of a spec, and a tuple of conditions. */
static PyObject* declare(PyObject* self, PyObject* args) {
  PyObject *fields, *texts;
  torchbridge_spec specs[MOST_ARRAYS];
  const char* conditions[MOST_ITEMS];
  int32_t count, condition_count;
  (void)self;
  if (!PyArg_ParseTuple(args, "OO", &fields, &texts)) return NULL;
  count = (int32_t)PyTuple_Size(fields);
  condition_count = (int32_t)PyTuple_Size(texts);
  for (int i = 0; i < count; ++i) {
    torchbridge_spec* s = &specs[i];
    if (!PyArg_ParseTuple(PyTuple_GetItem(fields, i), "zzzzzzzII", &s->name, &s->dtype, &s->shape,
                          &s->strides, &s->like, &s->contiguous, &s->device, &s->align,
                          &s->flags)) {
      return NULL;
    }
  }
  for (int i = 0; i < condition_count; ++i) {
    if (!PyArg_Parse(PyTuple_GetItem(texts, i), "z", &conditions[i])) return NULL;
  }
  return api->declare(count ? specs : NULL, count, condition_count ? conditions : NULL,
                      condition_count);
}

/* Returns the bound arguments, their descriptions, the device and the stream. */
static PyObject* bind_all(PyObject* self, PyObject* args) {
  PyObject *signature, *given, *stream = Py_Ellipsis, *objects[MOST_ARRAYS], *bound, *found;
  torchbridge_array arrays[MOST_ARRAYS];
  torchbridge_place place;
  int32_t count;
  (void)self;
  if (!PyArg_ParseTuple(args, "OO|O", &signature, &given, &stream)) return NULL;
  count = (int32_t)PyTuple_Size(given);
  for (int i = 0; i < count; ++i) objects[i] = or_null(PyTuple_GetItem(given, i));
  memset(arrays, GARBAGE, sizeof arrays);
  bound = api->bind(or_null(signature), count ? objects : NULL, count, or_null(stream),
                    count ? arrays : NULL, &place);
  if (!bound) return NULL;
  found = PyTuple_New(count);
  for (int i = 0; found && i < count; ++i) {
    PyTuple_SetItem(found, i, as_dict(&arrays[i]));
    api->release(&arrays[i]); /* Not needed, so it must be harmless. */
  }
  return Py_BuildValue("NN(ii)N", bound, found, place.device.type, place.device.id,
                       PyLong_FromVoidPtr(place.stream));
}

static PyObject* bound_dimension(PyObject* self, PyObject* args) {
  PyObject* bound;
  const char* name;
  int capacity = TORCHBRIDGE_MAX_RANK, count;
  int64_t values[MOST_ITEMS] = {0};
  (void)self;
  if (!PyArg_ParseTuple(args, "Oz|i", &bound, &name, &capacity)) return NULL;
  count = api->bound_dimension(or_null(bound), name, values, capacity);
  if (values[capacity]) return PyErr_Format(PyExc_AssertionError, "it wrote past the capacity");
  return count < 0 ? NULL : int_tuple(values, count);
}

static PyObject* bound_outputs(PyObject* self, PyObject* bound) {
  (void)self;
  return api->bound_outputs(or_null(bound));
}

static PyObject* unbind(PyObject* self, PyObject* bound) {
  (void)self;
  return none_unless(api->unbind(or_null(bound)));
}

/* Makes the named mistake, which the wrappers above cannot. `s` has one spec, which `t` fits. */
static PyObject* misuse(PyObject* self, PyObject* args) {
  const char* mistake;
  PyObject *s, *t, *bound, *pending = Py_None;
  const torchbridge_demand any = {0, -1, 0, 0, 0};
  const torchbridge_device cpu = {TORCHBRIDGE_CPU, 0};
  const torchbridge_spec spec = {.name = "x"}, not_utf8 = {.name = "\xff"};
  const torchbridge_parameter no_kind = {.spec = {.name = "x"}, .kind = 7};
  const torchbridge_parameter shaped_int = {.spec = {.name = "k", .shape = "N"},
                                            .kind = TORCHBRIDGE_PARAMETER_INT};
  torchbridge_array a = {.owner = &a};
  torchbridge_place place;
  dl_tensor dl;
  (void)self;
  if (!PyArg_ParseTuple(args, "sOOO", &mistake, &s, &t, &bound)) return NULL;
#define MISTAKE(name, result) \
  if (!strcmp(mistake, name)) return result
  MISTAKE("take demand", api->take(t, "x", NULL, &a, &pending) ? failure(a.owner) : NULL);
  MISTAKE("take out", api->take(t, "x", &any, NULL, &pending) ? failure(pending) : NULL);
  MISTAKE("take pending", api->take(t, "x", &any, &a, NULL) ? failure(a.owner) : NULL);
  MISTAKE("allocate_array out", api->allocate_array(TORCHBRIDGE_INT8, cpu, 0, NULL, NULL));
  MISTAKE("allocate_array shape", api->allocate_array(TORCHBRIDGE_INT8, cpu, 1, NULL, &a));
  MISTAKE("allocate_array ndim", api->allocate_array(TORCHBRIDGE_INT8, cpu, -1, a.shape, &a));
  MISTAKE("enter_device guard", none_unless(api->enter_device(cpu, NULL)));
  MISTAKE("as_dltensor array", none_unless(api->as_dltensor(NULL, &dl)));
  MISTAKE("as_dltensor out", none_unless(api->as_dltensor(&a, NULL)));
  MISTAKE("declare specs", api->declare(NULL, 1, NULL, 0));
  MISTAKE("declare conditions", api->declare(&spec, 1, NULL, 1));
  MISTAKE("declare spec_count", api->declare(&spec, -1, NULL, 0));
  MISTAKE("declare condition_count", api->declare(&spec, 1, NULL, -1));
  MISTAKE("declare encoding", api->declare(&not_utf8, 1, NULL, 0));
  MISTAKE("bind objects", api->bind(s, NULL, 1, NULL, &a, &place));
  MISTAKE("bind count", api->bind(s, &t, -1, NULL, &a, &place));
  MISTAKE("bind arrays", api->bind(s, &t, 1, NULL, NULL, &place));
  MISTAKE("bind place", api->bind(s, &t, 1, NULL, &a, NULL));
  MISTAKE("bound_dimension out", none_unless(api->bound_dimension(bound, "N", NULL, 1) < 0));
  MISTAKE("declare_parameters kind", api->declare_parameters(&no_kind, 1, NULL, 0));
  MISTAKE("declare_parameters scalar", api->declare_parameters(&shaped_int, 1, NULL, 0));
  MISTAKE("declare_parameters parameters", api->declare_parameters(NULL, 1, NULL, 0));
  MISTAKE("bound_items out", none_unless(api->bound_items(bound, 0, 0, NULL, 1) < 0));
  MISTAKE("bound_items first", none_unless(api->bound_items(bound, 0, -1, &a, 1) < 0));
  MISTAKE("set_dimension name", none_unless(api->set_dimension(bound, NULL, 0)));
  return PyErr_Format(PyExc_KeyError, "no such mistake");
}

#define METHOD(name, flags) {#name, name, flags, NULL}
static PyMethodDef methods[] = {
    METHOD(take, METH_VARARGS),
    METHOD(commit, METH_VARARGS),
    METHOD(dropper, METH_O),
    METHOD(allocate_array, METH_VARARGS),
    METHOD(on_device, METH_VARARGS),
    METHOD(dtype_name, METH_O),
    METHOD(as_dltensor, METH_O),
    METHOD(declare, METH_VARARGS),
    {"bind", bind_all, METH_VARARGS, NULL},
    METHOD(bound_dimension, METH_VARARGS),
    METHOD(bound_outputs, METH_O),
    METHOD(unbind, METH_O),
    METHOD(misuse, METH_VARARGS),
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "probe_1_1",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit_probe_1_1(void) {
  PyObject* module;
  api = torchbridge_import();
  module = api ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
