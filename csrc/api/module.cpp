// The extension module, torchbridge._native.
#include "api/bound.hpp"
#include "api/c_api.hpp"
#include "api/decorated.hpp"
#include "api/signature.hpp"
#include "api/to_torch.hpp"
#include "api/view.hpp"
#include "base/function.hpp"
#include "base/gil.hpp"
#include "protocols/from_dlpack.hpp"
#include "protocols/ndarray.hpp"
#include "torch/devices.hpp"
#include "torch/dtypes.hpp"
#include "torch/notices.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

// Code under torch.compile may call these.
PyMethodDef public_functions[] = {
    {"view", as_method(view_function), METH_FASTCALL | METH_KEYWORDS,
     "view(obj, /, *, stream=None, readonly=False)\n--\n\n"
     "The exact memory of a tensor or any other array, as a StridedView.\n\n"
     "`stream` is the stream that you will use the data on: None for torch's current one,\n"
     "-1 for no ordering. Raises TypeError for an object that is no array, and BufferError\n"
     "for one whose memory does not hold its values."},
    {"to_torch", as_method(to_torch_function), METH_FASTCALL | METH_KEYWORDS,
     "to_torch(obj, /, *, stream=None, copy=None)\n--\n\n"
     "A torch.Tensor on the memory of any array. Copies only where `copy` is true."},
    {"from_blob", as_method(from_blob_function), METH_FASTCALL | METH_KEYWORDS,
     "from_blob(ptr, shape, *, dtype, strides=None, device='cpu', owner=None, deleter=None)\n--\n\n"
     "A tensor on the memory at `ptr`, with `strides` in elements.\n\n"
     "When the last tensor on that memory goes, `deleter(ptr)` runs once and `owner` is let go.\n"
     "If this raises, the memory is still the caller's."},
};

// The rest of the import, once the package's Python half can reach this module.
Ref start() {
  Upcall::load_first_ones();
  init_dtypes();
  init_methods();
  init_routes();
  init_torch_dtypes();
  init_devices();
  init_notices();
  init_tracers();
  init_dlpack();
  init_ndarray();
  return none();
}

template <Ref (*body)()>
PyObject* no_arguments(PyObject*, PyObject*) {
  return object_of(body);
}
PyObject* all_torch_dtypes(PyObject*, PyObject* named) {
  return object_of([&] { return torch_dtypes(named); });
}

// The rules for arguments, as function(value, name), for the declarations that Python reads.
template <Ref (*parse)(PyObject*, const char*)>
PyObject* parser(PyObject*, PyObject* args) {
  PyObject* value;
  const char* name;
  if (!PyArg_ParseTuple(args, "Os", &value, &name)) return nullptr;
  return object_of([&] { return parse(value, name); });
}
Ref flag(PyObject* value, const char* name) { return boolean(parse_flag(value, name)); }
Ref int64(PyObject* value, const char* name) { return integer(parse_int64(value, name)); }
Ref axes(PyObject* value, const char* name) { return parse_items(value, name, kMaxRank); }

PyMethodDef private_functions[] = {
    {"start", no_arguments<start>, METH_NOARGS, nullptr},
    {"routes", no_arguments<route_names>, METH_NOARGS, nullptr},
    {"dlpack_dtypes", no_arguments<dlpack_dtypes>, METH_NOARGS, nullptr},
    {"torch_dtypes", all_torch_dtypes, METH_O, nullptr},
    {"seal_view_class", seal_view_class, METH_O, nullptr},
    {"parse_flag", parser<flag>, METH_VARARGS, nullptr},
    {"parse_int64", parser<int64>, METH_VARARGS, nullptr},
    {"parse_axes", parser<axes>, METH_VARARGS, nullptr},
    {},
};

// State is per process, as torch's own is.
PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                          "torchbridge._native",
                          nullptr,
                          -1,
                          private_functions,
                          nullptr,
                          nullptr,
                          nullptr,
                          nullptr};

Ref make_module() {
  init_calls();
  init_gil();
  init_shims();
  Ref module = own(PyModule_Create(&definition));
  leave_gil_off(module.get());
  const auto add = [&](const char* name, const Ref& value) {
    check(PyModule_AddObjectRef(module.get(), name, value.get()));
  };
  for (PyMethodDef& function : public_functions) add(function.ml_name, make_function(&function));
  add("ViewBase", make_view_base());
  add("SignatureBase", make_signature_base());
  add("BoundArguments", make_bound_class());
  add("DecoratedBase", make_decorated_base());
  add("C_API", c_api_capsule());
  add("NOWHERE", address(reinterpret_cast<uintptr_t>(host_address(0))));
  return module;
}

}  // namespace
}  // namespace bridge

PyMODINIT_FUNC PyInit__native() { return bridge::object_of(bridge::make_module); }
