// The only code that talks to the CUDA driver. cuda.bindings finds it on first need, and nothing
// links it. Each call works on any thread, and all but one leave the thread's context as it was.
#pragma once

#include "core/array.hpp"

namespace bridge::cuda {

using ContextId = unsigned long long;

inline constexpr Stream kLegacyDefault = 1, kPerThreadDefault = 2;

// False where cuda.bindings or the driver is missing. All else here raises in that case.
bool is_available();
void load();

// Changes the thread's context until the end of a scope.
class OnDevice : Immovable {
 public:
  OnDevice() = default;
  explicit OnDevice(int device) { enter(device); }
  ~OnDevice();

  // Makes the default streams mean what they mean to torch on a device: those of the thread's
  // context if that is on the device, and else those of the primary context. The driver must be
  // loaded.
  void enter(int device);
  void push(struct ContextOpaque* context);
  bool is_pushed() const { return pushed_; }

 private:
  bool pushed_ = false;
};

// The same, for good.
void make_current(int device);

// Whether the waiting stream will be joined back, as a wait inside a graph capture requires.
enum class Rejoin : bool { kNo, kYes };

// Rejects a wait of `second` for `first` that would spoil a graph capture.
void check_wait(int device, Stream first, Stream second, Rejoin rejoin);

// The same, and then makes `second` wait on the device for the work now on `first`. Lets other
// threads run.
void wait(int device, Stream first, Stream second, Rejoin rejoin);

bool is_capturing(int device, Stream stream);

// A stream of ours, for a scope, that is in no capture. Someone whose stream we do not know can be
// asked to make it wait: that spoils nothing, and shows whether they are in a capture.
class Probe : Immovable {
 public:
  explicit Probe(int device);
  ~Probe();

  Stream stream() const { return stream_; }

 private:
  ContextId context_id_;
  Stream stream_ = 0;
};

// A scope in which this thread may block on `stream`. Rejects one that is capturing, and keeps the
// wait from spoiling any other stream's capture.
class HostWait : Immovable {
 public:
  HostWait(int device, Stream stream);
  ~HostWait();

  // Lets other threads run.
  void synchronize() const;

 private:
  int device_;
  Stream stream_;
  int capture_mode_;
};

int multiprocessors(int device);

struct Configuration {
  unsigned grid[3], block[3], shared_bytes;
  unsigned cluster[3];  // Zeros, if the launch gives none.
  bool cooperative, programmatic;
};

// What the driver makes a TMA descriptor of. The axis that varies fastest comes first.
struct TensorMap {
  static constexpr int kMostAxes = 5, kBytes = 128;

  int data_type, swizzle;  // The driver's enumerators.
  uint32_t rank;
  uintptr_t address;
  uint64_t sizes[kMostAxes], strides[kMostAxes];  // The strides are in bytes.
  uint32_t box[kMostAxes];
};

// These need the driver to be loaded, and no GIL. All but the last give the driver's status.
int launch(uintptr_t kernel, const Configuration& wanted, Stream stream, void** parameters);
int encode(const TensorMap& map, void* out);
// On one multiprocessor of the current context's device.
int resident_blocks(uintptr_t kernel, int threads, unsigned shared_bytes, int& count);
std::string error_text(int status);

struct Place {
  dl::Device device;  // For pinned memory too, the id is that of the GPU that it belongs to.
  uintptr_t data;     // For pinned memory, the host's address of it.
};
Place locate(uintptr_t pointer);

}  // namespace bridge::cuda
