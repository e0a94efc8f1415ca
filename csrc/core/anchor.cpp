#include "core/anchor.hpp"

namespace bridge {

Ref make_holder(void (*release)(void*), void* context) {
  static constexpr const char* kName = "torchbridge.memory";
  Ref holder = own(PyCapsule_New(context, kName, [](PyObject* self) {
    const SavedError pending;  // The memory's deleter may be Python code.
    reinterpret_cast<void (*)(void*)>(PyCapsule_GetContext(self))(
        PyCapsule_GetPointer(self, kName));
  }));
  PyCapsule_SetContext(holder.get(), as_slot(release));
  return holder;
}

Anchor& Anchor::operator=(const Anchor& other) {
  Ref shared = other.holder();
  clear();
  watcher_ = other.watcher_;
  holder_ = std::move(shared);
  token_ = other.token_;
  address_ = other.address_;
  needed_ = other.needed_;
  return *this;
}

void Anchor::wrap_token() const {
  make_lasting();
  holder_ = make_holder(watcher_->free_token, token_);
}

void Anchor::replace_token() const {
  void* former = std::exchange(token_, watcher_->lasting_token(token_));
  std::exchange(watcher_, watcher_->lasting)->free_token(former);
}

void Anchor::free_token() {
  park_if_killed();
  const SavedError pending;
  std::exchange(watcher_, nullptr)->free_token(std::exchange(token_, nullptr));
}

}  // namespace bridge
