#include "operator/stack.hpp"

#include <cstring>

namespace bridge {
namespace {

template <class T>
T from_slot(StableIValue slot) {
  T value;
  std::memcpy(&value, &slot, sizeof value);
  return value;
}

template <class T>
StableIValue to_slot(T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// These shims fail only for lack of memory.
void require(AOTITorchError status) {
  if (status) throw std::bad_alloc();
}

// Null for None.
StableIValue* unless_none(ArgumentType type, StableIValue& slot) {
  return type.optional ? from_slot<StableIValue*>(slot) : &slot;
}

size_t length_of_list(StableIValue list) {
  size_t length = 0;
  torch_list_size(from_slot<StableListHandle>(list), &length);
  return length;
}

// Calls visit(slot, index) for each item, which it may change.
template <class Visit>
void for_each_item(StableIValue list, Visit visit) {
  for (size_t i = 0, length = length_of_list(list); i < length; ++i) {
    struct Item {
      StableListHandle list;
      size_t index;
      StableIValue slot;
      ~Item() { torch_list_set_item(list, index, slot); }
    } item{from_slot<StableListHandle>(list), i, 0};
    torch_list_get_item(item.list, i, &item.slot);
    visit(item.slot, i);
  }
}

// Null for None, which a C++ caller may also pass as an undefined tensor.
AtenTensorHandle tensor_in(const StableIValue* slot) {
  bool is_defined = false;
  if (slot) aoti_torch_is_defined(from_slot<AtenTensorHandle>(*slot), &is_defined);
  return is_defined ? from_slot<AtenTensorHandle>(*slot) : nullptr;
}

bool describe_slot(const Spec& spec, Label label, StableIValue* slot, StreamRequest& request,
                   Array& array) {
  const AtenTensorHandle handle = tensor_in(slot);
  if (!handle && !spec.optional && !spec.allocate) fail_for(label, "expected a tensor, got None");
  if (!handle) return false;
  *slot = 0;
  blaming_argument(label, [&] {
    describe_handle(Handle(handle), array);
    // The dispatcher resolves no negation in a list that is optional, since it does not look there.
    if (label.item < 0 || has_bit_shims() || !(spec.optional || spec.allocate)) return;
    to_python_tensor(array);
    Array checked;
    describe_tensor(array.source.get(), {false, false}, checked);
  });
  if (spec.writes) to_python_tensor(array);  // No shim tells autograd of a write.
  if (!is_host(array.layout.device)) request.choose_for_tensor(array);
  return true;
}

dl::Device device_in(ArgumentType type, StableIValue& outer) {
  StableIValue* slot = type.kind == ArgumentType::kTensor ? unless_none(type, outer) : nullptr;
  if (!type.is_list) return tensor_in(slot) ? device_of(tensor_in(slot)) : kHost;
  dl::Device device = kHost;
  if (!slot) return device;
  for_each_item(*slot, [&](StableIValue& item, size_t) {
    if (device == kHost) device = device_in(type.item(), item);
  });
  return device;
}

// The slot inside, where the type is optional.
StableIValue& make_present(ArgumentType type, StableIValue& slot) {
  if (type.optional) slot = to_slot(new_cell());
  return *unless_none(type, slot);
}

AtenTensorHandle release_output(const CallState& call, int i, Array& array) {
  if (array.source) return handle_of(first_rows(call, i, array.source).get()).release();
  return static_cast<AtenTensorHandle>(array.anchor.release_token());
}

BRIDGE_NOINLINE void discard_compound(ArgumentType type, StableIValue slot) {
  if (type.optional) {
    discard(type.present(), *from_slot<StableIValue*>(slot));
    return delete_cell(from_slot<StableIValue*>(slot));
  }
  for_each_item(slot, [&](StableIValue& item, size_t) { discard(type.item(), item); });
  torch_delete_list(from_slot<StableListHandle>(slot));
}

}  // namespace

void discard(ArgumentType type, StableIValue& slot) {
  const StableIValue value = std::exchange(slot, 0);
  if (!value) return;
  if (type.optional || type.is_list) return discard_compound(type, value);
  if (type.kind == ArgumentType::kTensor) DeleteHandle()(from_slot<AtenTensorHandle>(value));
}

dl::Device device_on_stack(const std::vector<ArgumentType>& types, StableIValue* stack) {
  dl::Device device = kHost;
  for (size_t i = 0; i < types.size() && device == kHost; ++i)
    device = device_in(types[i], stack[i]);
  return device;
}

StableIValue* StackArguments::slot_of(int position) const {
  const int at = sources[position] < 0 ? kAny : slots[sources[position]];
  return at < 0 ? nullptr : unless_none(types[at], stack[at]);
}

void StackArguments::read_scalars(const CallState& call, int64_t* tuples) const {
  for (const int position : call.rules.scalars) {
    const StableIValue* slot = slot_of(position);
    if (!slot) continue;
    const int name = call.rules.parameters[position].index;
    const Dimension& dimension = call.rules.dimensions[name];
    Value& value = call.values[name];
    value.source = Value::kCaller;
    if (dimension.type == Dimension::kFloat) {
      value.real = from_slot<double>(*slot);
    } else if (dimension.is_tuple()) {
      if ((value.number = length_of_list(*slot)) > kMaxRank) {
        fail_for(nullptr, dimension.text + " has more than " + std::to_string(kMaxRank) + " items");
      }
      for_each_item(*slot,
                    [&](StableIValue item, size_t k) { tuples[k] = from_slot<int64_t>(item); });
      value.items = std::exchange(tuples, tuples + kMaxRank);
    } else {
      value.number = dimension.type == Dimension::kBool ? from_slot<uint8_t>(*slot)
                                                        : from_slot<int64_t>(*slot);
    }
  }
}

bool StackArguments::describe(const CallState& call, int i, StreamRequest& request) const {
  const Spec& spec = call.rules.specs[i];
  return describe_slot(spec, spec.name.c_str(), slot_of(spec.position), request, array_at(call, i));
}

BRIDGE_NOINLINE void StackArguments::describe_list(const CallState& call, int i,
                                                   StreamRequest& request) const {
  const Spec& spec = call.rules.specs[i];
  const StableIValue* slot = slot_of(spec.position);
  if (!slot) return;
  check_list_length(spec.name.c_str(), length_of_list(*slot));
  static_cast<OwnedLists*>(call.lists)->make_items(i, length_of_list(*slot));
  List& list = call.lists->of_spec[i];
  list.present = true;
  const ArgumentType type = types[slots[sources[spec.position]]].item();
  for_each_item(*slot, [&](StableIValue& item, size_t k) {
    describe_slot(spec, {spec.name.c_str(), static_cast<int64_t>(k)}, unless_none(type, item),
                  request, static_cast<Array&>(*list.items[k]));
  });
}

void box_output(const CallState& call, int i, ArgumentType type, StableIValue& slot) {
  if (!call.has_array(i) || (!type.is_list && !call.arrays[i]->is_new)) {
    AtenTensorHandle undefined;
    if (type.optional) return;
    require(aoti_torch_new_uninitialized_tensor(&undefined));
    slot = to_slot(undefined);
  } else if (!type.is_list) {
    StableIValue& inner = make_present(type, slot);
    inner = to_slot(release_output(call, i, array_at(call, i)));
  } else {
    const std::vector<Description*>& items = call.lists->of_spec[i].items;
    StableIValue& inner = make_present(type, slot);
    StableListHandle list;
    require(torch_new_list_reserve_size(items.size(), &list));
    inner = to_slot(list);
    for (size_t k = 0; k < items.size(); ++k) require(torch_list_push_back(list, 0));
    for_each_item(inner, [&](StableIValue& item, size_t k) {
      item = to_slot(release_output(call, i, static_cast<Array&>(*items[k])));
    });
  }
}

}  // namespace bridge
