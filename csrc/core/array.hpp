// An array as every source fills it and every consumer reads it: its description, and its owner.
#pragma once

#include "core/anchor.hpp"
#include "core/dtype.hpp"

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

// What keeps an array's memory alive and ready. Copying or destroying one needs the GIL.
struct Owner {
  // What the user passed. Null until described, and after release.
  Ref source;
  // Who has a say when a write is declared: the tensor, which autograd must be told of, or a
  // producer whose capsule had no room for a read-only flag.
  Ref origin;
  const void* tensor_identity = nullptr;  // See torch/identity.hpp.
  Anchor anchor;
  Streams streams;

  BRIDGE_INLINE void clear() {
    // The source is taken first, so that a finalizer finds the array released.
    Ref last = std::move(source);
    streams.producer = kNoStream;  // Nothing is left to hand back, and the streams may die.
    anchor.clear();
    drop(std::move(origin));
    drop(std::move(streams.owners));
    drop(std::move(last));
  }

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(source.get());
    Py_VISIT(origin.get());
    Py_VISIT(anchor.holder_if_made());
    Py_VISIT(streams.owners.get());
    return 0;
  }
};

// The description outlasts clear(), since borrowers may still point into it.
struct Array : Owner, Description {
  PyObject* tensor() const { return is_tensor ? origin.get() : nullptr; }
};

}  // namespace bridge
