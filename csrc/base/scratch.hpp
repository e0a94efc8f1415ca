// A buffer whose size is known only at run time, and is nearly always small.
#pragma once

#include <cstddef>
#include <memory>

namespace bridge {

template <class T, ptrdiff_t Inline = 12>
class Scratch {
 public:
  explicit Scratch(ptrdiff_t count) : heap_(count > Inline ? new T[count] : nullptr) {}

  T* data() { return heap_ ? heap_.get() : inline_; }
  T& operator[](size_t i) { return data()[i]; }

 private:
  std::unique_ptr<T[]> heap_;
  T inline_[Inline];
};

}  // namespace bridge
