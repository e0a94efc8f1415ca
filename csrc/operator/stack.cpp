#include "operator/stack.hpp"

#include <algorithm>
#include <cstring>

#include "torch/dtypes.hpp"
#include "torch/lent.hpp"

namespace bridge {
namespace {

template <class T>
T from_slot(StableIValue slot) {
  T value;
  std::memcpy(&value, &slot, sizeof value);
  return value;
}

template <class T>
StableIValue to_slot(T value) {
  StableIValue slot = 0;
  std::memcpy(&slot, &value, sizeof value);
  return slot;
}

// These shims fail only for lack of memory.
void require(AOTITorchError status) {
  if (status) throw std::bad_alloc();
}

// Calls visit(slot) for each item, which it may change.
template <class Visit>
void for_each_item(StableListHandle list, Visit visit) {
  size_t count = 0;
  torch_list_size(list, &count);
  for (size_t i = 0; i < count; ++i) {
    struct Item {
      StableListHandle list;
      size_t index;
      StableIValue slot;
      ~Item() { torch_list_set_item(list, index, slot); }
    } item{list, i, 0};
    torch_list_get_item(list, i, &item.slot);
    visit(item.slot);
  }
}

BRIDGE_NOINLINE Ref list_as_kernel_gets(SlotType type, PyObject* object) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return Ref();
  const Ref items = own(PySequence_Tuple(object));
  Ref list = own(PyList_New(0));
  for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) {
    const Ref item = as_kernel_gets(type.item(), PyTuple_GetItem(items.get(), i));
    if (!item) return Ref();
    check(PyList_Append(list.get(), item.get()));
  }
  return list;
}

bool is_int64(PyObject* object) {
  int overflows = 1;
  if (PyLong_CheckExact(object)) PyLong_AsLongLongAndOverflow(object, &overflows);
  return !overflows;
}

bool is_utf8(PyObject* object) {
  if (!PyUnicode_CheckExact(object)) return false;
  if (PyUnicode_AsUTF8AndSize(object, nullptr)) return true;
  clear_ordinary_error();
  return false;
}

AtenTensorHandle new_handle(PyObject* object) {
  AtenTensorHandle handle;
  if (object == Py_None) {
    require(aoti_torch_new_uninitialized_tensor(&handle));
  } else if (is_lent(object) && kHasGil && Py_REFCNT(object) == 1) {  // No view has kept it.
    handle = std::exchange(lent_handle(object), nullptr);
  } else if (is_lent(object)) {
    require(aoti_torch_new_tensor_handle(lent_handle(object), &handle));
  } else {
    handle = handle_of(object).release();
  }
  return handle;
}

BRIDGE_NOINLINE void box_compound(SlotType type, PyObject* object, StableIValue& slot) {
  if (type.optional) {
    if (object == Py_None) return;
    slot = to_slot(new_cell());
    return box(type.present(), object, *from_slot<StableIValue*>(slot));
  }
  const Ref items = own(PySequence_Tuple(object));
  StableListHandle list;
  require(torch_new_list_reserve_size(Py_SIZE(items.get()), &list));
  slot = to_slot(list);
  for (Py_ssize_t i = 0; i < Py_SIZE(items.get()); ++i) require(torch_list_push_back(list, 0));
  Py_ssize_t next = 0;
  for_each_item(list, [&](StableIValue& item) {
    box(type.item(), PyTuple_GetItem(items.get(), next++), item);
  });
}

BRIDGE_NOINLINE Ref unbox_compound(SlotType type, StableIValue slot, bool lends) {
  if (type.optional) {
    return slot ? unbox(type.present(), *from_slot<StableIValue*>(slot), lends) : none();
  }
  Ref list = own(PyList_New(0));
  for_each_item(from_slot<StableListHandle>(slot), [&](StableIValue& item) {
    check(PyList_Append(list.get(), unbox(type.item(), item, lends).get()));
  });
  return list;
}

BRIDGE_NOINLINE void discard_compound(SlotType type, StableIValue slot) {
  if (type.optional) {
    discard(type.present(), *from_slot<StableIValue*>(slot));
    return delete_cell(from_slot<StableIValue*>(slot));
  }
  const auto list = from_slot<StableListHandle>(slot);
  for_each_item(list, [&](StableIValue& item) { discard(type.item(), item); });
  torch_delete_list(list);
}

}  // namespace

SlotType::SlotType(const Record& record)
    : optional(record.flag("optional")),
      is_list(record.flag("is_list")),
      optional_items(record.flag("optional_items")) {
  constexpr const char* kNames[] = {"Tensor", "SymInt", "float", "bool", "str", "ScalarType"};
  kind = Kind(std::find(kNames, std::end(kNames), record.text("kind")) - kNames);
}

SlotType SlotType::present() const {
  SlotType type = *this;
  type.optional = false;
  return type;
}

SlotType SlotType::item() const {
  SlotType type = *this;
  type.optional = optional_items;
  type.is_list = type.optional_items = false;
  return type;
}

Ref as_kernel_gets(SlotType type, PyObject* object) {
  if (object == Py_None) return type.optional ? none() : Ref();
  if (type.is_list) return list_as_kernel_gets(type, object);
  if (type.kind == SlotType::kFloat && is_int64(object)) return own(PyNumber_Float(object));
  const bool fits = type.kind == SlotType::kTensor  ? is_tensor(object)
                    : type.kind == SlotType::kInt   ? is_int64(object)
                    : type.kind == SlotType::kFloat ? PyFloat_CheckExact(object)
                    : type.kind == SlotType::kBool  ? PyBool_Check(object)
                    : type.kind == SlotType::kString
                        ? is_utf8(object)
                        : type.kind == SlotType::kDType && dtype_of_torch(object);
  return fits ? Ref::share(object) : Ref();
}

void box(SlotType type, PyObject* object, StableIValue& slot) {
  if (type.optional || type.is_list) return box_compound(type, object, slot);
  if (type.kind == SlotType::kTensor) {
    slot = to_slot(new_handle(object));
  } else if (type.kind == SlotType::kInt) {
    slot = to_slot(as_int64(object));
  } else if (type.kind == SlotType::kFloat) {
    slot = to_slot(PyFloat_AsDouble(object));
  } else if (type.kind == SlotType::kBool) {
    slot = to_slot(object == Py_True);
  } else if (type.kind == SlotType::kDType) {
    slot = to_slot(torch_code(*dtype_of_torch(object)));
  } else {
    Py_ssize_t length;
    const char* text = PyUnicode_AsUTF8AndSize(object, &length);
    StringHandle handle;
    require(torch_new_string_handle(text, length, &handle));
    slot = to_slot(handle);
  }
}

Ref unbox(SlotType type, StableIValue& slot, bool lends) {
  if (type.optional || type.is_list) return unbox_compound(type, slot, lends);
  if (type.kind == SlotType::kTensor) {
    Handle handle(from_slot<AtenTensorHandle>(std::exchange(slot, 0)));
    bool is_defined = false;
    aoti_torch_is_defined(handle.get(), &is_defined);
    return !is_defined ? none() : lends ? lend(std::move(handle)) : object_of_handle(handle.get());
  }
  if (type.kind == SlotType::kInt) return integer(from_slot<int64_t>(slot));
  if (type.kind == SlotType::kFloat) return own(PyFloat_FromDouble(from_slot<double>(slot)));
  if (type.kind == SlotType::kBool) return boolean(from_slot<uint8_t>(slot));
  if (type.kind == SlotType::kDType) {
    const DType* dtype = dtype_of_torch_code(from_slot<int32_t>(slot));
    if (!dtype) fail(PyExc_ValueError, "a quantized dtype is not supported; pass a plain one");
    return Ref::share(torch_dtype(*dtype));
  }
  const char* text;
  size_t length;
  require(torch_string_c_str(from_slot<StringHandle>(slot), &text));
  require(torch_string_length(from_slot<StringHandle>(slot), &length));
  return own(PyUnicode_FromStringAndSize(text, length));
}

void discard(SlotType type, StableIValue& slot) {
  const StableIValue value = std::exchange(slot, 0);
  if (!value) return;
  if (type.optional || type.is_list) return discard_compound(type, value);
  if (type.kind == SlotType::kTensor) DeleteHandle()(from_slot<AtenTensorHandle>(value));
  if (type.kind == SlotType::kString) torch_delete_string(from_slot<StringHandle>(value));
}

}  // namespace bridge
