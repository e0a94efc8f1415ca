// What every entry point shares: the lock, the counters, and the faults that a test can arrange.
#pragma once

#include <cstdint>
#include <mutex>

#define API extern "C" __attribute__((visibility("default"))) int

namespace stand_in {

// The driver and the runtime give these the same numbers.
enum Error {
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kNoBinary = 209,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotReady = 600,
  kContextIsDestroyed = 709,
  kAlreadyRegistered = 712,
  kNotRegistered = 713,
  kCooperativeTooLarge = 720,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureMerge = 902,
  kCaptureUnmatched = 903,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kCapturedEvent = 907,
  kCaptureWrongThread = 908,
  kInvalidClusterSize = 912,
};

struct Entry {
  bool is_driver = false;
  int64_t calls = 0;
  int64_t faulty_call = 0;  // The value of `calls` at which `error` or `signal` strikes.
  int error = 0, signal = 0;
};

inline std::mutex lock;
inline bool initialized = false;
inline thread_local bool inside_call = false;

// All versions of a function share one entry. The caller holds the lock.
Entry& entry_named(const char* name);
int strike(const Entry& entry);

// For what the documentation leaves undefined. A real driver might crash, so tests check the count.
[[noreturn]] void misuse(Error error);

inline void require(bool condition, Error error) {
  if (!condition) throw error;
}

template <class Value>
void put(Value* optional, Value value) {
  if (optional) *optional = value;
}

// Runs the body of an entry point, which fails by throwing an Error. Where one entry point is
// built on another, only the outer one is counted.
template <class Body>
int call(Body body, const char* name = __builtin_FUNCTION()) {
  if (inside_call) return body(), 0;
  const std::lock_guard<std::mutex> held(lock);
  static Entry& entry = entry_named(name);
  int result = ++entry.calls == entry.faulty_call ? strike(entry) : 0;
  inside_call = true;
  try {
    if (!result) body();
  } catch (Error error) {
    result = error;
  }
  inside_call = false;
  return result;
}

template <class Body>
int driver(Body body, const char* name = __builtin_FUNCTION()) {
  return call([&] { require(initialized, kNotInitialized), body(); }, name);
}

}  // namespace stand_in
