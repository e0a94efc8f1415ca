// Keeps memory alive, and notices when its owner has moved it.
#pragma once

#include "base/python.hpp"

namespace bridge {

class Anchor;

// How to look after memory that can move or shrink while it is held.
struct Watcher {
  // Raises BufferError where it has. Returns the watched address as an int if that came for free,
  // and else null. Runs no Python code.
  Ref (*check)(const Anchor&);
  void (*free_token)(void* token);
  // Of a token that serves only for the length of a call: makes one that lasts, for `lasting`.
  void* (*lasting_token)(void* token) = nullptr;
  const Watcher* lasting = nullptr;
};

class Anchor {
 public:
  Anchor() = default;
  Anchor(const Anchor& other) { *this = other; }
  Anchor& operator=(const Anchor& other);
  BRIDGE_INLINE ~Anchor() {
    if (token_ && !holder_) free_token();
  }

  // Each of these fills a new anchor. Memory that stays in place for as long as `holder` lives:
  void hold(Ref holder) { holder_ = std::move(holder); }
  // `needed` bytes that `watcher` expects to find at `address`, owned by `holder` or by `token`:
  void watch(const Watcher& watcher, Ref holder, void* token, uintptr_t address, int64_t needed) {
    watcher_ = &watcher;
    holder_ = std::move(holder);
    token_ = token;
    address_ = address;
    needed_ = needed;
  }

  void check_in_place() const {
    if (watcher_) watcher_->check(*this);
  }
  // The same, and then `data` as an int.
  Ref checked_address(uintptr_t data) const {
    Ref known = watcher_ ? watcher_->check(*this) : Ref();
    return known && data == address_ ? known : bridge::address(data);
  }

  // One reference to this object owns the memory; it is null where there is none. A token is
  // wrapped in an object only now, which most launches never need. Runs no Python code.
  const Ref& holder() const {
    if (token_ && !holder_) wrap_token();
    return holder_;
  }

  // For an array that outlives its call. holder() does it too.
  void make_lasting() const {
    if (watcher_ && watcher_->lasting) replace_token();
  }

  PyObject* holder_if_made() const { return holder_.get(); }
  void* token() const { return token_; }
  uintptr_t address() const { return address_; }
  int64_t needed() const { return needed_; }

  // Lets go, and is a new anchor again before any finalizer runs.
  BRIDGE_INLINE void clear() {
    if (token_ && !holder_) free_token();
    watcher_ = nullptr;
    token_ = nullptr;
    drop(std::move(holder_));
  }

 private:
  BRIDGE_NOINLINE void wrap_token() const;
  BRIDGE_NOINLINE void replace_token() const;
  void free_token();

  mutable const Watcher* watcher_ = nullptr;
  mutable Ref holder_;
  mutable void* token_ = nullptr;  // Owned until there is a holder, and by that from then on.
  uintptr_t address_ = 0;
  int64_t needed_ = 0;
};

// An object that runs `release(context)` when it dies. If this throws, that never runs.
Ref make_holder(void (*release)(void* context), void* context);

}  // namespace bridge
