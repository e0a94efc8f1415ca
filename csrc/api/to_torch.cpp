// to_torch() and from_blob().
#include "api/delivery.hpp"
#include "api/module.hpp"
#include "base/gil.hpp"
#include "protocols/exports.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"
#include "torch/dtypes.hpp"
#include "torch/to_tensor.hpp"

namespace bridge {
namespace {

const Name kPtr("ptr"), kOwner("owner"), kDeleter("deleter");

// A tensor's own alias shares its version counter and follows its storage through a resize, which
// no pointer can; and a tracer sees it made. Null where a mode answers with other memory.
Ref detached(PyObject* tensor, const Array& array) {
  Ref alias = own(pytorch.detach(tensor));
  if (!is_stock_tensor(alias.get())) return Ref();
  Array found;
  describe_tensor(alias.get(), {false, false, true}, found);
  return found.layout.data == array.layout.data && found.dtype == array.dtype ? alias : Ref();
}

// `context` is an owned (owner, deleter, ptr).
void end_blob_loan(void* context) {
  const GilScope gil;
  if (!gil) return;
  const SavedError pending;
  const bool never_delivered = was_lost_on_return(context, pending.traceback());
  Ref borrowed = Ref::steal(static_cast<PyObject*>(context));
  PyObject* deleter = PyTuple_GetItem(borrowed.get(), 1);
  if (!never_delivered && !Ref::steal(try_call(deleter, PyTuple_GetItem(borrowed.get(), 2)))) {
    PyErr_WriteUnraisable(deleter);
  }
  drop(std::move(borrowed));
}

void require_writable_for_torch(const Array& array, const char* remedy) {
  if (!array.readonly) return;
  reject("the array is read-only, and a torch tensor is always writable; %s", remedy);
}

}  // namespace

Ref tensor_on(const Array& array, const char* remedy) {
  require_writable_for_torch(array, remedy);
  Ref holder = array.anchor.holder();
  Ref tensor = share_with_torch(array.layout, *array.dtype, {drop_anywhere, holder.get()}, remedy);
  holder.release();
  return tensor;
}

Ref to_torch(PyObject* object, PyObject* stream, Copy copy) {
  Access access;
  access.readonly = copy == Copy::kAlways;
  StreamRequest request(stream, copy == Copy::kAlways ? Rejoin::kYes : Rejoin::kNo);
  Array array;
  describe(object, access, request, array);
  request.check_kind();
  require_torch_dtype(*array.dtype);
  if (copy == Copy::kAlways) return copy_as_tensor(array);
  const char* remedy =
      PyCapsule_CheckExact(object) ? "export a new capsule, and pass copy=True" : "pass copy=True";
  require_writable_for_torch(array, remedy);
  request.wait(array);
  if (is_stock_tensor(object)) {
    if (Ref alias = detached(object, array)) return alias;
  }
  return tensor_on(array, remedy);
}

Ref to_torch_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  static constexpr Parameters<3> parameters{"to_torch", {nullptr, &kStream, &kCopy}, 1, 1};
  const auto [object, stream, copy] = parameters.parse(args, nargs, kwnames);
  return to_torch(object, stream, parse_copy(copy));
}

Ref from_blob_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  // A caller in C, such as map(), has its last result by now.
  note_returning(nullptr);
  static constexpr Parameters<7> parameters{
      "from_blob", {&kPtr, &kShape, &kDtype, &kStrides, &kDevice, &kOwner, &kDeleter}, 2, 3};
  const auto [ptr, shape, dtype_argument, strides, device, owner, deleter] =
      parameters.parse(args, nargs, kwnames);
  if (deleter != Py_None && !PyCallable_Check(deleter)) {
    fail(PyExc_ValueError, "deleter must be callable or None, got %.200R", deleter);
  }
  Layout layout;
  if (device != Py_None) layout.device = parse_device(device);
  if (!is_usable(layout.device)) {
    fail(PyExc_ValueError, "torch has no device %R here; name the one that holds the memory",
         device);
  }
  layout.data = parse_pointer(ptr, "ptr");
  blaming_arguments(
      [&, shape = shape, strides = strides] { parse_layout(shape, strides, layout.axes); });
  const DType& dtype = parse_dtype(dtype_argument);
  layout.itemsize = dtype.itemsize;

  const bool deletes = deleter != Py_None;
  Ref borrowed = deletes ? pack(owner, deleter, address(layout.data).get()) : Ref::share(owner);
  Ref tensor =
      wrap_memory(layout, dtype, {deletes ? end_blob_loan : drop_anywhere, borrowed.get()});
  if (void* taken = borrowed.release(); deletes) note_returning(taken);
  return tensor;
}

}  // namespace bridge
