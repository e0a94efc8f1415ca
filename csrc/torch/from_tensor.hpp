// A torch tensor to an Array, with the checks that make its pointer exact.
#pragma once

#include "core/array.hpp"
#include "torch/routes.hpp"

namespace bridge {

struct Access {
  bool readonly = false;
  // These two matter for torch tensors only.
  bool hold = true;  // The tensor alone keeps no memory: `t.data = other` frees what it had.
  bool checked = true;
  AtenTensorHandle handle = nullptr;  // Borrowed, for a tensor that was just allocated.
  bool for_call =
      false;  // Of an operator: it may be held more cheaply, until the anchor is settled.
};

// Fills all of a new `out` but its source and streams.
void describe_tensor(PyObject* tensor, Access access, Array& out);

// The same for a lent tensor. A new one is already described as it was planned.
void describe_lent(PyObject* lent, bool is_new, Array& out);

// The holder is an UntypedStorage, and the address is its base.
extern const Watcher kStorage;

void check_conjugate_bit(Tensor& tensor, AtenTensorHandle handle, const DType& dtype);

// The storage object or a tensor on it, whichever the array's anchor holds.
Ref storage_or_alias(const Array& array);

}  // namespace bridge
