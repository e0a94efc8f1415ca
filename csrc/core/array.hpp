// The one description of an array that every source fills and every consumer reads.
#pragma once

#include "core/anchor.hpp"
#include "core/dtype.hpp"
#include "core/layout.hpp"

namespace bridge {

// A native stream handle. CUDA's legacy default stream is always 1, never 0.
using Stream = uintptr_t;
inline constexpr Stream kNoStream = UINTPTR_MAX;

inline Ref stream_object(Stream stream) { return stream == kNoStream ? none() : address(stream); }

// A stream that is never destroyed. The record and its object are kept for good too.
struct LastingStream {
  PyObject* object;
  Stream handle;
};

struct Streams {
  Stream ready = kNoStream;     // The data is ready on this one.
  Stream producer = kNoStream;  // The source works on this one, where that is known.
  Ref owners;                   // Keeps both alive.
  // The one that the memory's allocator must hear of at the hand-back, if any.
  const LastingStream* for_allocator = nullptr;
};

// Who has a say when a write is declared.
struct Origin {
  Ref object;
  // For a tensor, which autograd must be told of: a value that tells it from one swapped in later.
  // Null for a producer whose capsule had no room for a read-only flag.
  const void* tensor_identity = nullptr;

  PyObject* tensor() const { return tensor_identity ? object.get() : nullptr; }
};

// Copying or destroying one needs the GIL.
struct Array {
  Ref source;  // What the user passed. Null until described, and after release.
  Origin origin;
  Anchor anchor;
  Streams streams;
  const DType* dtype = nullptr;
  bool readonly = false;
  bool is_new = false;  // An output that the bind allocated, which autograd has not seen yet.
  Layout layout;

  void set_dtype(const DType& type) {
    dtype = &type;
    layout.itemsize = type.itemsize;
  }

  // Drops every reference. The layout stays, since borrowers may still point into it.
  BRIDGE_INLINE void clear() {
    // The source is taken first, so that a finalizer finds the array released.
    Ref last = std::move(source);
    streams.producer = kNoStream;  // Nothing is left to hand back, and the streams may die.
    anchor.clear();
    drop(std::move(origin.object));
    drop(std::move(streams.owners));
    drop(std::move(last));
  }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(source.get());
    Py_VISIT(origin.object.get());
    Py_VISIT(anchor.holder_if_made());
    Py_VISIT(streams.owners.get());
    return 0;
  }
};

}  // namespace bridge
