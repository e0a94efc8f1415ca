// The objects behind CUDA's handles. Everything here is used under the lock.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "calls.hpp"

namespace stand_in {

constexpr int kDevices = 2;
constexpr int kDriverVersion = 13020;
constexpr size_t kDeviceBytes = size_t{1} << 34;
// The two devices are of different kinds.
constexpr int kMajors[kDevices] = {9, 8}, kMostShared[kDevices] = {227 * 1024, 163 * 1024};
constexpr int kMultiprocessors[kDevices] = {6, 4};
constexpr int kMostThreads = 1024, kMostBlock[] = {1024, 1024, 64},
              kMostGrid[] = {INT32_MAX, 65535, 65535};

// Handles are addresses in a pool, so that a wild or dead one is found without following it.
template <class Object, size_t kSize>
class Pool {
 public:
  // Goes round the pool, so that a dead handle stays dead for as long as it can.
  Object& create() {
    if (objects_.size() < kSize) return revive(objects_.emplace_back());
    for (size_t tried = 0; tried < kSize; ++tried) {
      if (Object& object = objects_[next_++ % kSize]; !object.alive) return revive(object = {});
    }
    throw kOutOfMemory;
  }

  Object& at(void* handle) {
    const size_t offset = uintptr_t(handle) - uintptr_t(objects_.data());
    const bool is_ours = offset < objects_.size() * sizeof(Object) && offset % sizeof(Object) == 0;
    if (!is_ours || !static_cast<Object*>(handle)->alive) misuse(kInvalidHandle);
    return *static_cast<Object*>(handle);
  }

  std::vector<Object>& all() { return objects_; }
  Pool() { objects_.reserve(kSize); }

 private:
  static Object& revive(Object& object) { return object.alive = true, object; }
  std::vector<Object> objects_;
  size_t next_ = 0;
};

struct Stream;
enum CaptureMode { kGlobal, kThreadLocal, kRelaxed };

struct Context {
  uint64_t id = 0;  // Zero while the slot is free, or the primary context is not yet active.
  int device = 0;
  Stream* legacy = nullptr;
  std::map<uint64_t, Stream*> per_thread;
};

struct Thread {
  uint64_t id;
  Context* stack[32];
  int depth;
  int capture_mode;
};

// What a stream is asked to do. A stall holds up all that follows it, until the host waits for it.
struct Task {
  std::function<void()> run;
  bool stalls = false;
};

// A task that could not run at once. A null WorkRef stands for finished work.
struct Work;
using WorkRef = std::shared_ptr<Work>;
struct Work {
  Task task;
  std::vector<WorkRef> after;
  Context* context;
  bool done = false;
};

struct Step {
  Task task;
  std::vector<size_t> after;  // Earlier steps of the same graph.
};
using Graph = std::vector<Step>;

struct Capture {
  uint64_t id, thread;
  int mode;
  Stream* origin;
  std::vector<Stream*> members;
  Graph graph;
  bool invalidated = false, ended = false;
};

// The end of a stream at some moment: its last work or, in a capture, its last step.
struct Position {
  WorkRef work;
  std::shared_ptr<Capture> capture;
  size_t step = 0;
};

struct Stream {
  bool alive = false, blocking = false;
  int priority = 0;
  Context* context = nullptr;
  Position end;
  bool is_legacy() const { return this == context->legacy; }
};

struct Event {
  bool alive = false, recorded = false;
  Context* context = nullptr;
  Position position;
};

inline auto& streams = *new Pool<Stream, 1 << 14>;
inline auto& events = *new Pool<Event, 1 << 14>;
inline auto& captures = *new std::vector<std::shared_ptr<Capture>>;  // Those in progress.
inline thread_local Thread thread = {};

inline uint64_t new_id() {
  static uint64_t last = 0;
  return ++last;
}

inline uint64_t thread_id() { return thread.id ? thread.id : thread.id = new_id(); }

// contexts.cpp
Context* current_or_null();
Context& current_context();
Context& primary_context(int device);
void set_current(Context* context);

// work.cpp
bool is_done(const WorkRef& work);
WorkRef schedule(Task task, std::vector<WorkRef> after, Context* context);
void submit(Stream& stream, Task task, const WorkRef& also_after = nullptr);
WorkRef end_of(Stream& stream);
void finish(const WorkRef& work);
void finish_context(Context& context);

// streams.cpp
Stream& new_stream(Context& context, bool blocking);
Stream& stream_at(void* handle);

// capture.cpp
[[noreturn]] void invalidate(Capture& capture, Error error);
void add_step(Stream& stream, Task task, std::vector<size_t> also_after = {});
void wait_in_capture(Stream& stream, const Event& event);
void check_legacy_use(Stream& stream);
void check_unsafe_call();

// memory.cpp
enum class Kind { kDevice, kManaged, kPinned, kRegistered };
struct Block {
  Kind kind;
  char *host, *device;  // The same, except for registered memory.
  size_t size;
  Context* context;
};
const Block* block_at(const void* address);
size_t free_bytes(int device);
void free_memory_of(Context& context);

}  // namespace stand_in
