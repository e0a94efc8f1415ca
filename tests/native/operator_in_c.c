/* An operator through the table alone, with each fault that a declaration can have. */
#define TORCHBRIDGE_TARGET_MINOR 2
#include <torchbridge.h>

static const torchbridge_api* api;

static void scale_part(int64_t begin, int64_t end, void* context) {
  const torchbridge_value* values = ((const torchbridge_call*)context)->values;
  const float* x = values[0].arrays->data;
  float* out = values[2].arrays->data;
  for (; begin < end; ++begin) out[begin] = x[begin] * (float)values[1].real;
}

static int scale(torchbridge_call* call, void* context) {
  const double factor = torchbridge_find(call, "factor")->real;
  if (factor == 0) {
    api->fail_call(call, PyExc_ZeroDivisionError, context);
    api->fail_call(call, NULL, "the second");
    return 0;
  }
  return factor < 0
             ? 7
             : api->parallel_for(0, torchbridge_find(call, "N")->integer, 1, scale_part, call);
}

static PyObject* define(PyObject* module, PyObject* args) {
  torchbridge_parameter parameters[] = {
      {.spec = {.name = "x", .dtype = "float32", .shape = "N", .contiguous = "C"}},
      {.spec = {.name = "factor", .flags = TORCHBRIDGE_SPEC_DEFAULT},
       .kind = TORCHBRIDGE_PARAMETER_FLOAT,
       .real = 2},
      {.spec = {
           .name = "out", .like = "x", .contiguous = "C", .flags = TORCHBRIDGE_SPEC_ALLOCATE}}};
  torchbridge_kernel kernels[] = {{TORCHBRIDGE_CPU, scale, "the first"},
                                  {TORCHBRIDGE_CUDA_HOST, scale, NULL}};
  torchbridge_operator declared = {
      .parameters = parameters, .parameter_count = 3, .kernels = kernels, .kernel_count = 1};
  const char *fault = "", *condition = "M > 0";
  (void)module;
  if (!PyArg_ParseTuple(args, "z|s", &declared.name, &fault)) return NULL;
#define IF(text) if (strcmp(fault, text) == 0)
  IF("null") return api->define_operator(NULL);
  IF("no kernel") declared.kernel_count = 0;
  IF("no kernel for it") parameters[0].spec.device = "cuda";
  IF("two kernels") declared.kernel_count = 2;
  IF("null kernel") kernels[0].run = NULL;
  IF("device") kernels[0].device_type = 77;
  IF("condition") declared.conditions = &condition, declared.condition_count = 1;
  IF("tag") declared.tags = "randm";
  IF("dtype") parameters[0].spec.dtype = "flaot32";
  IF("keyword") parameters[1].spec.name = "lambda";
  IF("no effect") declared.parameter_count = 2;
  IF("default too early") parameters[2].spec.flags = TORCHBRIDGE_SPEC_WRITES;
  IF("default of an array") parameters[0].spec.flags = TORCHBRIDGE_SPEC_DEFAULT;
  IF("default of a dtype") parameters[1].kind = TORCHBRIDGE_PARAMETER_DTYPE;
  IF("default of an int") parameters[1].kind = TORCHBRIDGE_PARAMETER_INT, parameters[1].real = 0.5;
  IF("default of a tuple")
  parameters[1].kind = TORCHBRIDGE_PARAMETER_TUPLE, parameters[1].integer = 2;
  IF("default in a signature") return api->declare_parameters(parameters, 3, NULL, 0);
  return api->define_operator(&declared);
}

static PyMethodDef methods[] = {{"define", define, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "operator_in_c",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit_operator_in_c(void) {
  PyObject* module = (api = torchbridge_import()) ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
