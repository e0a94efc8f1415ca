// The extension module, torchbridge._native.
#include "api/module.hpp"
#include "api/binding.hpp"
#include "api/c_api.hpp"
#include "api/declaration.hpp"
#include "api/kernels.hpp"
#include "base/calls.hpp"
#include "base/gil.hpp"
#include "base/uncompiled.hpp"
#include "before_2_14/init.hpp"
#include "operator/entry.hpp"
#include "operator/kernel.hpp"
#include "protocols/sources.hpp"
#include "torch/checking.hpp"
#include "torch/devices.hpp"
#include "torch/dtypes.hpp"
#include "torch/modes.hpp"
#include "torch/notices.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

// Code under torch.compile may call these.
PyMethodDef public_functions[] = {
    {"view", as_method(edge<view_function>), METH_FASTCALL | METH_KEYWORDS,
     "view(obj, /, *, stream=None, readonly=False)\n--\n\n"
     "The exact memory of a tensor or any other array, as a StridedView.\n\n"
     "`stream` is the stream that you will use the data on: None for torch's current one,\n"
     "-1 for no ordering. Raises TypeError for an object that is not an array, and BufferError\n"
     "for one whose memory does not hold its values."},
    {"to_torch", as_method(edge<to_torch_function>), METH_FASTCALL | METH_KEYWORDS,
     "to_torch(obj, /, *, stream=None, copy=None)\n--\n\n"
     "A torch.Tensor on the memory of any array. Copies only where `copy` is true."},
    {"from_blob", as_method(edge<from_blob_function>), METH_FASTCALL | METH_KEYWORDS,
     "from_blob(ptr, shape, *, dtype, strides=None, device='cpu', owner=None, deleter=None)\n--\n\n"
     "A tensor on the memory at `ptr`, with `strides` in elements.\n\n"
     "When the last tensor on that memory goes, `deleter(ptr)` runs once and `owner` is let go.\n"
     "If this raises, the memory is still the caller's."},
};

// The rest of the import, once the package's Python half can reach this module.
Ref start() {
  Upcall::load();
  init_dtypes();
  init_methods();
  init_routes();
  if (!has_cheap_handles()) {
    before_2_14::init_handles();
    before_2_14::init_table();
  }
  init_modes();
  init_torch_dtypes();
  init_devices();
  lasting_streams = own(PyDict_New()).release();
  init_tracers();
  init_dlpack();
  init_ndarray();
  return none();
}

template <Ref (*body)()>
Ref no_arguments(PyObject*, PyObject*) {
  return body();
}
template <bool (*question)()>
Ref ask(PyObject*, PyObject*) {
  return boolean(question());
}
Ref any_key_is_registered(PyObject*, PyObject* keys) {
  return boolean(any_is_registered(own(PySequence_Tuple(keys)).get()).value_or(true));
}
Ref swap_guarded_address(PyObject*, PyObject* value) {
  return address(std::exchange(guarded_address, as_int64(value)));
}
Ref all_torch_dtypes(PyObject*, PyObject* named) { return torch_dtypes(named); }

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
    {"start", edge<no_arguments<start>>, METH_NOARGS, nullptr},
    {"routes", edge<no_arguments<route_names>>, METH_NOARGS, nullptr},
    {"dlpack_dtypes", edge<no_arguments<dlpack_dtypes>>, METH_NOARGS, nullptr},
    {"torch_dtypes", edge<all_torch_dtypes>, METH_O, nullptr},
    {"seal_view_class", edge<seal_view_class>, METH_O, nullptr},
    {"mode_or_tracer_active", edge<ask<mode_or_tracer_active>>, METH_NOARGS, nullptr},
    {"may_be_transformed", edge<ask<may_be_transformed>>, METH_NOARGS, nullptr},
    {"swap_guarded_address", edge<swap_guarded_address>, METH_O, nullptr},
    {"any_is_registered", edge<any_key_is_registered>, METH_O, nullptr},
    {"forward_mode_active", edge<ask<forward_mode_active>>, METH_NOARGS, nullptr},
    {"any_requires_grad", edge<any_requires_grad>, METH_O, nullptr},
    {"call_uncompiled", as_method(edge<call_uncompiled_function>), METH_FASTCALL | METH_KEYWORDS,
     nullptr},
    {"resume_call", edge<no_arguments<resume_call>>, METH_NOARGS, nullptr},
    {"cuda_kernels", edge<cuda_kernels>, METH_O, nullptr},
    {"parse_flag", parser<flag>, METH_VARARGS, nullptr},
    {"parse_int64", parser<int64>, METH_VARARGS, nullptr},
    {"parse_axes", parser<axes>, METH_VARARGS, nullptr},
    {},
};

Ref make_module() {
  init_calls();
  init_gil();
  init_shims();
  // State is per process, as torch's own is.
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, "torchbridge._native", {}, -1, private_functions, {}, {}, {}, {}};
  Ref module = own(PyModule_Create(&definition));
  leave_gil_off(module.get());
  const auto add = [&](const char* name, const Ref& value) {
    check(PyModule_AddObjectRef(module.get(), name, value.get()));
  };
  for (PyMethodDef& function : public_functions) add(function.ml_name, make_function(&function));
  for (auto* make : {make_view_base, make_signature_base, make_bound_class, make_decorated_base,
                     make_operator_base, make_kernel_class}) {
    check(PyModule_AddType(module.get(), make()));
  }
  add("C_API", c_api_capsule());
  add("NOWHERE", address(reinterpret_cast<uintptr_t>(host_address(0))));
  return module;
}

}  // namespace
}  // namespace bridge

PyMODINIT_FUNC PyInit__native() { return bridge::object_of(bridge::make_module); }
