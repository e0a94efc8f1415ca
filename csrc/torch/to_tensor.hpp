// Foreign memory, and new memory, as a torch tensor.
#pragma once

#include "core/array.hpp"

namespace bridge {

// Memory that torch borrows. `release(context)` runs once, on any thread, when the last tensor
// goes.
struct BorrowedMemory {
  void (*release)(void* context);
  void* context;
};

// A tensor on the memory of a layout that has passed check_foreign(). Rejects, with `remedy`, all
// that torch would abort on. If this throws, the borrowed is not taken.
Ref share_with_torch(const Layout& layout, const DType& dtype, BorrowedMemory borrowed,
                     const char* remedy);

// The same for a caller's own description, where a fault is a ValueError.
Ref wrap_memory(const Layout& layout, const DType& dtype, BorrowedMemory borrowed);

// Describes a tensor in C order that is yet to be allocated, from a caller's own description.
void plan_tensor(const DType& dtype, dl::Device device, int64_t ndim, const int64_t* shape,
                 Array& out);

// An uninitialised tensor from torch's allocator, for a layout that has passed measure() and has no
// negative stride. The second form also fills all of the array but its streams, and asks on
// `stream` where that is given. A traceable one has no storage offset, whatever its alignment.
Ref allocate_tensor(const Array& planned);
void allocate_tensor(Array& planned, uintptr_t align, bool hold, Stream stream = kNoStream,
                     bool is_traceable = false);

// The same inside an operator, where no mode is on but that of check().
void allocate_in_operator(Array& array, uintptr_t align);

}  // namespace bridge
