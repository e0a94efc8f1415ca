// The extension module, torchbridge._native.
#include "bound.hpp"
#include "c_api.hpp"
#include "function.hpp"
#include "gil.hpp"
#include "layout.hpp"
#include "ndarray.hpp"
#include "signature.hpp"
#include "to_torch.hpp"
#include "view.hpp"
#include "view_members.hpp"

namespace bridge {
namespace {

// Code under torch.compile may call these.
PyMethodDef traced_functions[] = {
    {"view", as_method(view_function), METH_FASTCALL | METH_KEYWORDS,
     "view(obj, /, *, stream=None, readonly=False)\n--\n\n"
     "The exact memory of a tensor or any other array, as a StridedView.\n\n"
     "`stream` is the stream that you will use the data on: None for torch's current one,\n"
     "-1 for no ordering. Raises TypeError for an object that is no array, and BufferError\n"
     "for one whose memory does not hold its values."},
    {"to_torch", as_method(to_torch_function), METH_FASTCALL | METH_KEYWORDS,
     "to_torch(obj, /, *, stream=None, copy=None)\n--\n\n"
     "A torch.Tensor on the memory of any array. Copies only where `copy` is true."},
    {"from_blob", as_method(from_blob_function), METH_FASTCALL | METH_KEYWORDS, nullptr},
};

PyMethodDef private_functions[] = {
    {"seal_view_class", seal_view_class, METH_O, nullptr},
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
  init_gil();
  init_ndarray();
  init_torch_routes();
  init_dtypes();
  Ref module = own(PyModule_Create(&definition));
  const auto add = [&](const char* name, const Ref& value) {
    check(PyModule_AddObjectRef(module.get(), name, value.get()));
  };
  for (PyMethodDef& function : traced_functions) add(function.ml_name, make_function(&function));
  add("ViewBase", make_view_base());
  add("SignatureBase", make_signature_base());
  add("BoundArguments", make_bound_class());
  add("C_API", c_api_capsule());
  add("NOWHERE", address(reinterpret_cast<uintptr_t>(host_address(0))));
  add("ROUTES", route_names());
  return module;
}

}  // namespace
}  // namespace bridge

PyMODINIT_FUNC PyInit__native() { return bridge::object_of(bridge::make_module); }
