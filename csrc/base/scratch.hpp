// A buffer whose size is known only at run time, and is nearly always small.
#pragma once

#include <cstddef>
#include <memory>

#include "base/platform.hpp"

namespace bridge {

// Only the items in use are destroyed, so a new T must own nothing.
template <class T, ptrdiff_t Inline = 12>
class Scratch : Immovable {
 public:
  explicit Scratch(ptrdiff_t count)
      : count_(count), data_(count > Inline ? new T[count] : inline_) {
    // A few stores cost less than a loop that the compiler turns into memset.
    const ptrdiff_t made = sizeof(T) <= sizeof(void*) ? Inline : count > Inline ? 0 : count;
    std::uninitialized_default_construct_n(inline_, made);
  }
  ~Scratch() {
    if (count_ > Inline) {
      delete[] data_;
    } else {
      std::destroy_n(inline_, count_);
    }
  }

  T* data() { return data_; }
  T& operator[](size_t i) { return data_[i]; }

 private:
  ptrdiff_t count_;
  T* data_;
  union {
    T inline_[Inline];
  };
};

}  // namespace bridge
