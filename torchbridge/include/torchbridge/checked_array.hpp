// Typed access to an array that a declaration has checked, for Call and Bound.
#ifndef TORCHBRIDGE_CHECKED_ARRAY_HPP
#define TORCHBRIDGE_CHECKED_ARRAY_HPP

#include "python.hpp"

namespace torchbridge::detail {

// Where the code asks for what the Spec does not promise, blame(name, fault) throws.
template <class Blame>
struct CheckedArray {
  const char* name;
  const torchbridge_array& array;
  bool is_written;
  Blame blame;

  // Null for an absent array.
  template <class T>
  T* data() const {
    if (!std::is_const_v<T> && !is_written) {
      blame(name, "is not declared as written; add writes(), or ask for a const type");
    }
    if (array.ndim < 0) return nullptr;
    if constexpr (!std::is_void_v<T>) {
      if (constexpr uint32_t wanted = element_dtype<T>(); array.dtype != wanted)
        blame_dtype(wanted);
      if (reinterpret_cast<uintptr_t>(array.data) % alignof(T)) {
        blame(name, "is not aligned for that type; add align(" + std::to_string(alignof(T)) + ")");
      }
    }
    return static_cast<T*>(array.data);
  }

  // All zeros for an absent array.
  template <class T, int Rank>
  Span<T, Rank> span() const {
    if (!data<T>() && array.ndim < 0) return {};
    if (array.ndim != Rank) {
      blame(name, "is misread: expected rank " + std::to_string(Rank) + ", got " +
                      std::to_string(array.ndim) + "; fix the rank by shape(), or use data()");
    }
    return span_of<T, Rank>(name, array);
  }

  void blame_dtype(uint32_t wanted) const {
    blame(name, "is misread: expected dtype " + std::string(dtype_name(wanted)) + ", got " +
                    dtype_name(array.dtype) + "; use dispatch(), or change dtype()");
  }
};

}  // namespace torchbridge::detail

#endif  // TORCHBRIDGE_CHECKED_ARRAY_HPP
