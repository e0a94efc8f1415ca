#include "describe.hpp"

#include "view.hpp"

namespace bridge {
namespace {

constexpr const char* kInterfaces = "torchbridge._interfaces";

bool describe_view(PyObject* object, Array& out) {
  if (!is_view(object)) return false;
  const Array& inner = live_array(object);
  inner.anchor.check_in_place();
  out = inner;
  out.streams.producer = inner.streams.ready;
  return true;
}

// `found` is what torchbridge/_interfaces.py calls a Found, or None.
bool describe_interface(const Ref& found, PyObject* object, Array& out) {
  if (found.get() == Py_None) return false;
  PyObject *description, *producer, *holder, *bounds;
  int readonly;
  if (!PyArg_ParseTuple(found.get(), "OpOOO", &description, &readonly, &producer, &holder,
                        &bounds)) {
    throw PythonError{};
  }
  read_description(description, StrideUnit::kBytes, out);
  const Extent extent = out.layout.check_foreign();
  if (bounds != Py_None) {
    long long low, high;
    if (!PyArg_ParseTuple(bounds, "LL", &low, &high)) throw PythonError{};
    if (extent.low < low || extent.high > high) {
      reject("the array interface's shape, strides and offset reach outside its data buffer");
    }
  }
  out.readonly = readonly;
  out.anchor.hold(Ref::share(holder));
  if (!is_host(out.layout.device)) {
    out.streams.producer = as_stream(producer);
    out.streams.owners = Ref::share(object);
  }
  return true;
}

[[gnu::noinline]] bool describe_foreign(PyObject* object, StreamRequest& stream, Array& out) {
  static Hook read_cuda(kInterfaces, "read_cuda"), read_host(kInterfaces, "read_host");
  if (describe_ndarray(object, out) || describe_view(object, out)) return true;
  if (PyBytes_CheckExact(object) || PyByteArray_CheckExact(object) || PyMemoryView_Check(object)) {
    return describe_buffer(object, out);
  }
  // The CUDA interface comes before a buffer, which managed memory may offer too.
  return describe_dlpack(object, stream, out) ||
         describe_interface(read_cuda("(OO)", object, stream.argument()), object, out) ||
         describe_buffer(object, out) || describe_interface(read_host("(O)", object), object, out);
}

}  // namespace

void describe(PyObject* object, Access access, StreamRequest& stream, Array& out) {
  if (is_tensor(object)) {
    describe_tensor(object, access, out);
    out.tensor = Ref::share(object);
    if (!is_host(out.layout.device)) stream.choose_for_tensor(out);
  } else {
    if (!describe_foreign(object, stream, out)) {
      fail(PyExc_TypeError,
           "an object of type %U is not an array: pass a torch.Tensor, or an object that offers "
           "DLPack, the buffer protocol or an array interface",
           type_name(object).get());
    }
    if (!is_host(out.layout.device)) stream.choose(out);
  }
  out.readonly |= access.readonly;
  out.source = Ref::share(object);
}

}  // namespace bridge
