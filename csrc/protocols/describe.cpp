// Picks the protocol that an object is read by.
#include "core/view_object.hpp"
#include "protocols/sources.hpp"
#include "torch/methods.hpp"
#include "torch/tracers.hpp"

namespace bridge {
namespace {

bool describe_view(PyObject* object, StreamRequest& stream, Array& out) {
  if (!is_view(object)) return false;
  {
    const Locked lock(object);
    out = exportable_array(object);
  }
  out.is_new = false;
  if (!is_host(out.layout.device)) stream.choose_for_view(out);
  return true;
}

bool describe_by_protocol(PyObject* object, StreamRequest& stream, Array& out) {
  if (describe_ndarray(object, out)) return true;
  if (PyBytes_CheckExact(object) || PyByteArray_CheckExact(object) || PyMemoryView_Check(object)) {
    return describe_buffer(object, out);
  }
  if (PyType_Check(object)) return false;
  // The CUDA interface comes before a buffer, which managed memory may offer too.
  return describe_dlpack(object, stream, out) || describe_cuda_interface(object, stream, out) ||
         describe_buffer(object, out) || describe_host_interface(object, out);
}

BRIDGE_NOINLINE void describe_foreign(PyObject* object, StreamRequest& stream, Array& out) {
  if (describe_view(object, stream, out)) return;
  if (!describe_by_protocol(object, stream, out)) {
    fail(PyExc_TypeError,
         "an object of type %U is not an array: pass a torch.Tensor, or an object that offers "
         "DLPack, the buffer protocol or an array interface",
         type_name(object).get());
  }
  if (!is_host(out.layout.device)) stream.choose(out);
}

}  // namespace

void describe(PyObject* object, Access access, StreamRequest& stream, Array& out) {
  if (is_tensor(object)) {
    describe_tensor(object, access, out);
    if (!is_host(out.layout.device)) stream.choose_for_tensor(out);
    if (access.route == Route::kNone) notice_tracer(access.changes_tensors);
  } else {
    describe_foreign(object, stream, out);
    out.readonly |= access.readonly;
    if (out.tensor()) notice_tracer(access.changes_tensors);
  }
  out.source = Ref::share(object);
}

}  // namespace bridge
