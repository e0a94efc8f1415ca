#include "array.hpp"

#include <vector>

namespace bridge {
namespace {

constexpr const char* kAliasName = "torchbridge.alias";

AtenTensorHandle alias_in(PyObject* capsule) {
  return static_cast<AtenTensorHandle>(PyCapsule_GetPointer(capsule, kAliasName));
}

void delete_alias(PyObject* capsule) {
  const SavedError pending;  // The storage's deleter may be Python code.
  DeleteHandle()(alias_in(capsule));
}

[[noreturn, gnu::cold]] void fail_moved() {
  fail(PyExc_BufferError,
       "the tensor's storage was resized or moved after it was viewed; make a new view");
}

std::vector<int64_t> int_vector(PyObject* tuple) {
  std::vector<int64_t> values(check(PyTuple_Size(tuple)));
  for (size_t i = 0; i < values.size(); ++i) values[i] = as_int64(PyTuple_GetItem(tuple, i));
  return values;
}

}  // namespace

void Anchor::hold_alias(AtenTensorHandle source, bool readonly, uintptr_t data, int64_t needed) {
  AtenTensorHandle scalar;
  if (aoti_torch__reinterpret_tensor(source, 0, nullptr, nullptr, 0, &scalar)) {
    fail(PyExc_BufferError, "torch cannot share this tensor's storage; pass a clone()");
  }
  Handle alias(scalar);
  Ref capsule = own(PyCapsule_New(scalar, kAliasName, delete_alias));
  alias.release();
  watch(readonly ? Kind::kReadOnlyAlias : Kind::kAlias, std::move(capsule), data, needed);
}

Ref Anchor::checked_storage_base() const {
  Ref base = base_of(holder_.get());
  if (!base || as_address(base.get()) != address_ || PyObject_Size(holder_.get()) < needed_) {
    fail_moved();
  }
  return base;
}

void Anchor::check_alias() const {
  const AtenTensorHandle alias = alias_in(holder_.get());
  int64_t size;
  if (aoti_torch_get_storage_size(alias, &size) || size < needed_) fail_moved();
  void* data;
  const bool failed = kind_ == Kind::kAlias
                          ? torch_get_mutable_data_ptr(alias, &data)
                          : torch_get_const_data_ptr(alias, const_cast<const void**>(&data));
  if (failed || reinterpret_cast<uintptr_t>(data) != address_) fail_moved();
}

void Anchor::check_in_place() const {
  if (kind_ == Kind::kStorage) {
    checked_storage_base();
  } else if (kind_ != Kind::kFixed) {
    check_alias();
  }
}

Ref Anchor::checked_address(uintptr_t data) const {
  if (kind_ == Kind::kStorage && data == address_) return checked_storage_base();
  check_in_place();
  return address(data);
}

void Array::clear() {
  // Moved out first, since their finalizers may look at this array.
  const Ref dropped[] = {std::move(source), std::move(tensor), std::move(streams.owners)};
  const Anchor dropped_anchor = std::exchange(anchor, Anchor());
}

int Array::traverse(visitproc visit, void* arg) const {
  for (const Ref* ref : {&source, &tensor, &anchor.holder(), &streams.owners}) Py_VISIT(ref->get());
  return 0;
}

void read_description(PyObject* description, StrideUnit unit, Array& out) {
  PyObject *data, *shape, *strides, *entry;
  dl::Device& device = out.layout.device;
  if (!PyArg_ParseTuple(description, "OO!OO(ii)", &data, &PyTuple_Type, &shape, &strides, &entry,
                        &device.type, &device.id)) {
    throw PythonError{};
  }
  out.layout.data = as_address(data);
  out.set_dtype(dtype_of_entry(entry));
  const auto sizes = int_vector(shape);
  if (strides == Py_None) return out.layout.axes.assign(sizes.size(), sizes.data(), nullptr);
  const auto steps = int_vector(strides);
  if (steps.size() != sizes.size()) {
    reject("the shape has %zu dimensions and the strides have %zu", sizes.size(), steps.size());
  }
  out.layout.axes.assign(sizes.size(), sizes.data(), steps.data());
  if (unit == StrideUnit::kBytes) out.layout.axes.divide_strides(out.layout.itemsize);
}

}  // namespace bridge
