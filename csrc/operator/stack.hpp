// The dispatcher's stack, as a boxed kernel gets it. No argument becomes a Python object, unless
// autograd must be told of a write to it, or it must be copied.
#pragma once

#include "operator/operator.hpp"
#include "torch/shims.hpp"

namespace bridge {

// Frees what a slot still holds, and leaves zero. Needs no GIL.
void discard(ArgumentType type, StableIValue& slot);

// Owns a stack's slots, one for each type. It needs the GIL.
class OwnedSlots : Immovable {
 public:
  OwnedSlots(const std::vector<ArgumentType>& types, StableIValue* stack)
      : types_(types), stack_(stack) {}
  ~OwnedSlots() {
    if (!stack_) return;
    const SavedError pending;  // The memory's deleter may be Python code.
    for (size_t i = 0; i < types_.size(); ++i) discard(types_[i], stack_[i]);
  }
  void release() { stack_ = nullptr; }

 private:
  const std::vector<ArgumentType>& types_;
  StableIValue* stack_;
};

// The device of the first tensor that is not on the CPU.
dl::Device device_on_stack(const std::vector<ArgumentType>& types, StableIValue* stack);

// A Binding's arguments. It takes the tensors out of their slots.
struct StackArguments {
  void read_scalars(const CallState& call, int64_t* tuples) const;
  bool describe(const CallState& call, int i, StreamRequest& request) const;
  void describe_list(const CallState& call, int i, StreamRequest& request) const;
  void check_dimensions(const CallState&) const {}  // No schema has one.

  // The slot of the parameter at `position`; null if it is None, or is not in this schema.
  StableIValue* slot_of(int position) const;

  static constexpr bool takes_handles = true;
  static constexpr Route route = Route::kDispatcher;
  const std::vector<int>& sources;  // The body's.
  const std::vector<int>& slots;    // For each value, its place on the stack, or kAny.
  const std::vector<ArgumentType>& types;
  StableIValue* stack;
};

// Moves a new output into a slot that is zero. One that was passed or is not wanted becomes None.
// If this throws, the slot may still need discard().
void box_output(const CallState& call, int i, ArgumentType type, StableIValue& slot);

}  // namespace bridge
