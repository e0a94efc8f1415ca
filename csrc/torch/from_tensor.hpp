// A torch tensor to an Array, with the checks that make its pointer exact.
#pragma once

#include "core/array.hpp"
#include "torch/routes.hpp"

namespace bridge {

// How an operator was reached, if this is for one. It holds the tensor itself where that is
// cheaper, as torch's own operators do, so an array that outlives the call needs
// Anchor::make_lasting().
enum class Route : uint8_t {
  kNone,
  kFastPath,  // No mode is on, and no subclass overrides.
  kDispatcher
};

struct Access {
  bool readonly = false;
  // These two matter for torch tensors only.
  bool hold = true;  // The tensor alone keeps no memory: `t.data = other` frees what it had.
  bool checked = true;
  AtenTensorHandle handle = nullptr;  // Borrowed, for a tensor that was just allocated.
  Route route = Route::kNone;
  bool has_no_mode = false;      // The caller has just asked.
  bool changes_tensors = false;  // The call writes or allocates one, which need not be this one.
};

// Refuses a tensor whose values are not in plain memory, such as a sparse or a negated one. The
// dispatcher may still be able to serve it.
struct NotPlain : Refusal {
  using Refusal::Refusal;
};

// Fills all of a new `out` but its source and streams.
void describe_tensor(PyObject* tensor, Access access, Array& out);

// The same for a new tensor that an operator has allocated as `out` has planned it. This also gives
// `out` its source, and may let other threads run.
void describe_new_tensor(Handle handle, Array& out);

// The holder is an UntypedStorage, and the address is its base.
extern const Watcher kStorage;

void check_conjugate_bit(Tensor& tensor, AtenTensorHandle handle, const DType& dtype);

// The storage object or a tensor on it, whichever the array's anchor holds.
Ref storage_or_alias(const Array& array);

}  // namespace bridge
