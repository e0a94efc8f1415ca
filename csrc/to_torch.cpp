#include "to_torch.hpp"

#include <algorithm>

#include "arguments.hpp"
#include "describe.hpp"
#include "gil.hpp"
#include "tuples.hpp"
#include "view.hpp"

namespace bridge {
namespace {

Ref usable_device(dl::Device device) {
  static Hook usable("torchbridge._devices", "usable_torch_device");
  return usable("(ii)", device.type, device.id);
}

void check_torch_has(const DType& dtype) {
  if (dtype.torch == Py_None) {
    reject("torch has no %s dtype; convert the array, or pass view(array).view(dtype='uint8')",
           dtype.name.c_str());
  }
}

// Torch takes no negative stride, not even on an axis that is never stepped along.
void remove_idle_negative_strides(Layout& layout, const char* remedy) {
  const Axes axes = layout.axes;
  int64_t strides[kMaxRank];
  for (int axis = 0; axis < axes.ndim(); ++axis) {
    strides[axis] = axes.strides()[axis];
    if (strides[axis] >= 0) continue;
    if (axes.shape()[axis] > 1 && layout.size() > 0) {
      reject("axis %d has a negative stride, which a torch tensor cannot have; %s", axis, remedy);
    }
    strides[axis] = 1;
  }
  layout.axes.assign(axes.ndim(), axes.shape(), strides);
}

// Takes a layout that has passed check_foreign().
Ref share_with_torch(const Layout& layout, const DType& dtype, Loan loan, const char* remedy) {
  check_torch_has(dtype);
  const int64_t* strides = layout.axes.strides();
  if (std::any_of(strides, strides + layout.axes.ndim(), [](int64_t step) { return step < 0; })) {
    Layout forwards = layout;
    remove_idle_negative_strides(forwards, remedy);
    return share_with_torch(forwards, dtype, loan, remedy);
  }
  const bool empty = layout.size() == 0;
  if (!empty && layout.data & (dtype.itemsize - 1)) {
    reject("the pointer is misaligned: torch needs %s at a multiple of %d bytes; %s",
           dtype.name.c_str(), dtype.itemsize, remedy);
  }
  // Given a null pointer, torch would allocate, and never run the deleter.
  if (is_host(layout.device)) {
    return tensor_over(host_address(empty ? 0 : layout.data), layout, dtype, loan);
  }
  usable_device(layout.device);
  if (!empty) return tensor_over(reinterpret_cast<void*>(layout.data), layout, dtype, loan);
  Ref tensor = allocate_tensor(dtype, layout.device, layout.axes.ndim(), layout.axes.shape());
  loan.release(loan.context);
  return tensor;
}

// A tensor's own alias shares its version counter and follows its storage through a resize, which
// no pointer can. Null where `object` is no plain tensor, or a mode answers with other memory.
Ref detached(PyObject* object, const Array& array) {
  if (!is_stock_tensor(object)) return Ref();
  Ref alias = own(PyObject_CallMethod(object, "detach", nullptr));
  if (!is_stock_tensor(alias.get())) return Ref();
  Array found;
  describe_tensor(alias.get(), Access(), found);
  return found.layout.data == array.layout.data && found.dtype == array.dtype ? alias : Ref();
}

// `context` is an owned (owner, deleter, ptr).
void end_blob_loan(void* context) {
  const GilScope gil;
  if (!gil) return;
  const SavedError pending;
  const Ref loan = Ref::steal(static_cast<PyObject*>(context));
  PyObject* deleter = PyTuple_GetItem(loan.get(), 1);
  if (deleter == Py_None) return;
  PyObject* ptr = PyTuple_GetItem(loan.get(), 2);
  if (!Ref::steal(PyObject_CallFunctionObjArgs(deleter, ptr, nullptr))) {
    PyErr_WriteUnraisable(deleter);
  }
}

}  // namespace

Ref wrap_memory(const Layout& layout, const DType& dtype, Loan loan) {
  return blaming_arguments([&] {
    layout.check_foreign();
    return share_with_torch(layout, dtype, loan, "copy the data first");
  });
}

Ref allocate_tensor(const DType& dtype, dl::Device device, int64_t ndim, const int64_t* shape) {
  Layout layout;
  blaming_arguments([&] {
    check_torch_has(dtype);
    check_device(device);
    layout.itemsize = dtype.itemsize;
    layout.axes.assign(ndim, shape, nullptr);
    layout.measure();
  });
  static Hook empty("torchbridge._devices", "empty");
  return empty("(OOii)", int_tuple(shape, layout.axes.ndim()).get(), dtype.torch, device.type,
               device.id);
}

PyObject* to_torch_function(PyObject*, PyObject* const* args, Py_ssize_t nargs, PyObject* kwnames) {
  return object_of([&] {
    static const Parameters<2> parameters("to_torch", 1, {"stream", "copy"});
    const auto [stream, copy] = parameters.parse(args, nargs, kwnames);
    Access access;
    access.readonly = parse_copy(copy) == Copy::kAlways;
    StreamRequest request(stream);
    Array array;
    describe(args[0], access, request, array);
    check_torch_has(*array.dtype);
    const char* remedy = PyCapsule_CheckExact(args[0]) ? "export a new capsule, and pass copy=True"
                                                       : "pass copy=True";
    if (array.readonly && !access.readonly) {
      reject("the array is read-only, and a torch tensor is always writable; %s", remedy);
    }
    request.wait(array, access.readonly ? Rejoin::kYes : Rejoin::kNo);
    if (access.readonly) {
      static Hook copy_tensor("torchbridge._copies", "copy_tensor");
      const Ref view = new_view();
      array_of(view.get()) = array;
      return copy_tensor("(O)", view.get());
    }
    if (Ref alias = detached(args[0], array)) return alias;
    Ref holder = array.anchor.holder();
    Ref tensor =
        share_with_torch(array.layout, *array.dtype, {drop_anywhere, holder.get()}, remedy);
    holder.release();
    return tensor;
  });
}

PyObject* from_blob_function(PyObject*, PyObject* const* args, Py_ssize_t nargs,
                             PyObject* kwnames) {
  return object_of([&] {
    static const Parameters<2> parameters("from_blob", 1, {"owner", "deleter"});
    const auto [owner, deleter] = parameters.parse(args, nargs, kwnames);
    Array array;
    blaming_arguments([&] { read_description(args[0], StrideUnit::kElements, array); });
    Ref loan = own(PyTuple_Pack(3, owner, deleter, address(array.layout.data).get()));
    Ref tensor = wrap_memory(array.layout, *array.dtype, {end_blob_loan, loan.get()});
    loan.release();
    return tensor;
  });
}

}  // namespace bridge
