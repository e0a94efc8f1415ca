// The values on the dispatcher's stack, to and from Python objects.
#pragma once

#include "base/scratch.hpp"
#include "base/upcalls.hpp"
#include "torch/shims.hpp"

namespace bridge {

// One of a schema's types.
struct SlotType {
  explicit SlotType(const Record& record);
  SlotType present() const;  // Without its `?`.
  SlotType item() const;     // Of a list.

  enum Kind : uint8_t { kTensor, kInt, kFloat, kBool, kString, kDType, kOther } kind;
  bool optional, is_list, optional_items;
};

// What a kernel would get for this argument. Null unless that is plain to see, so that torch alone
// converts or refuses all the rest.
Ref as_kernel_gets(SlotType type, PyObject* object);

// Fills a slot that is zero, and may empty a lent tensor that has no other owner. If it throws, the
// slot may still need discard().
void box(SlotType type, PyObject* object, StableIValue& slot);

// Takes the tensors out of the slot. With `lends`, they become lent tensors.
Ref unbox(SlotType type, StableIValue& slot, bool lends);

// Frees what is left, and leaves zero. Needs no GIL.
void discard(SlotType type, StableIValue& slot);

// Owns a stack's slots, one for each type.
class OwnedSlots : Immovable {
 public:
  OwnedSlots(const std::vector<SlotType>& types, StableIValue* stack)
      : types_(types), stack_(stack) {}
  ~OwnedSlots() {
    for (size_t i = 0; stack_ && i < types_.size(); ++i) discard(types_[i], stack_[i]);
  }
  void release() { stack_ = nullptr; }

 private:
  const std::vector<SlotType>& types_;
  StableIValue* stack_;
};

}  // namespace bridge
