// The one description of an array that every source fills and every consumer reads.
#pragma once

#include "dtype.hpp"
#include "layout.hpp"
#include "python.hpp"
#include "torch_routes.hpp"

namespace bridge {

// Keeps memory alive, and notices when torch has moved it. A tensor alone does neither:
// `t.data = other` frees what it had, and a resize moves what it has.
class Anchor {
 public:
  // Memory that stays in place for as long as `holder` lives.
  void hold(Ref holder) { holder_ = std::move(holder); }
  // The first `needed` bytes of an UntypedStorage that starts at `base`.
  void hold_storage(Ref storage, uintptr_t base, int64_t needed) {
    watch(Kind::kStorage, std::move(storage), base, needed);
  }
  // The same through a new tensor on the storage of `source`, whose first element is at `data`.
  // Slower to make, but no mode sees it and it can leave copy-on-write storage shared.
  void hold_alias(AtenTensorHandle source, bool readonly, uintptr_t data, int64_t needed);

  // Raises BufferError where the memory has moved or shrunk. Runs no Python code.
  void check_in_place() const;
  // The same, and then `data` as an int.
  Ref checked_address(uintptr_t data) const;

  // One reference to this object owns the memory.
  const Ref& holder() const { return holder_; }

 private:
  enum class Kind : uint8_t { kFixed, kStorage, kAlias, kReadOnlyAlias };

  void watch(Kind kind, Ref holder, uintptr_t address, int64_t needed) {
    kind_ = kind;
    holder_ = std::move(holder);
    address_ = address;
    needed_ = needed;
  }
  Ref checked_storage_base() const;
  void check_alias() const;

  Kind kind_ = Kind::kFixed;
  Ref holder_;
  uintptr_t address_ = 0;
  int64_t needed_ = 0;
};

// A native stream handle. CUDA's legacy default stream is always 1, never 0.
using Stream = uintptr_t;
inline constexpr Stream kNoStream = UINTPTR_MAX;

struct Streams {
  Stream ready = kNoStream;     // The data is ready on this one.
  Stream producer = kNoStream;  // The source works on this one, where that is known.
  Ref owners;                   // Keeps both alive.
};

// Copying or destroying one needs the GIL.
struct Array {
  Ref source;  // What the user passed. Null until described, and after release.
  Ref tensor;  // The torch tensor behind the memory, if any.
  Anchor anchor;
  Streams streams;
  const DType* dtype = nullptr;
  bool readonly = false;
  Layout layout;

  void set_dtype(const DType& type) {
    dtype = &type;
    layout.itemsize = type.itemsize;
  }

  // Tells autograd of a write. Runs Python code.
  void mark_modified() const {
    if (const Ref written = tensor) increment_version(written.get());
  }

  // Drops every reference. The layout stays, since borrowers may still point into it.
  void clear();
  int traverse(visitproc visit, void* arg) const;
};

// Runs `body` on a layout that the caller spelled out: a fault in it is a ValueError, where in an
// array's own layout it would be a BufferError.
template <class Body>
auto blaming_arguments(Body&& body) {
  try {
    return body();
  } catch (const LayoutError& error) {
    fail(PyExc_ValueError, "%s", error.what());
  }
}

enum class StrideUnit { kElements, kBytes };

// Reads what torchbridge/_layouts.py calls a Description.
void read_description(PyObject* description, StrideUnit unit, Array& out);

}  // namespace bridge
