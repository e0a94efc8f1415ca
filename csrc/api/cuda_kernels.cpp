// The launches of an operator from CUDA source. torchbridge/_cuda makes the records, and compiles
// each variant when it is first needed. After that, no Python runs between the checks and the
// driver.
#include <algorithm>

#include "api/cuda_arguments.hpp"
#include "api/kernels.hpp"
#include "base/gil.hpp"
#include "base/uncompiled.hpp"
#include "cuda/launch.hpp"

namespace bridge {
namespace {

struct Launch {
  explicit Launch(const Record& record)
      : kernel(record.text("kernel")),
        condition(read_expression(Record(record["condition"]))),
        shared(read_expression(Record(record["shared"]))),
        cooperative(record.flag("cooperative")) {
    const auto read = [&](const char* field, std::vector<Expression>& all) {
      record.for_each(field, [&](const Record& one) { all.push_back(read_expression(one)); });
    };
    read("grid", grid), read("block", block), read("cluster", cluster);
    read("template_values", template_values);
    record.for_each("operands", [&](const Record& one) { operands.emplace_back(one); });
  }

  std::string kernel;
  Expression condition, shared;
  bool cooperative;
  std::vector<Expression> grid, block, cluster, template_values;
  std::vector<Operand> operands;
};

// One launch's instantiation, on one device.
struct Kernel {
  explicit Kernel(const Record& record)
      : name(record.text("name")),
        offsets(record.indices("offsets")),
        fixed_block(record.indices("fixed_block")),
        fixed_cluster(record.indices("fixed_cluster")),
        size(record.number("size")),
        shared(record.number("shared")),
        most_in_cluster(record.number("most_in_cluster")),
        programmatic(record.flag("programmatic")) {
    const Record loaded(record["loaded"]);
    handle = as_address(loaded["handle"].get());
    most_grid = loaded.indices("most_grid");
    most_block = loaded.indices("most_block");
    most_threads = loaded.number("most_threads");
    most_shared = loaded.number("most_shared");
    record.for_each("fields", [&](const Record& one) { fields.emplace_back(one); });
  }

  std::string name;
  std::vector<Field> fields;
  std::vector<int> offsets, fixed_block, fixed_cluster, most_grid, most_block;
  int64_t size, shared, most_in_cluster, most_threads, most_shared;
  bool programmatic;
  uintptr_t handle;
};

// The code for the calls that have one key: the same device, dtypes, launches and template values.
struct Variant {
  Variant(std::vector<int64_t> own_key, const Record& record) : key(std::move(own_key)) {
    record.for_each("kernels", [&](const Record& one) {
      const Kernel& kernel = kernels.emplace_back(one);
      bytes += kernel.size;
      parameters += kernel.offsets.size();
    });
    record.for_each("unwritten", [&](const Record& one) {
      unwritten.emplace_back(one.number("array"), one.text("message"));
    });
  }

  std::vector<int64_t> key;
  std::vector<Kernel> kernels;                             // For the launches that run.
  std::vector<std::pair<int64_t, std::string>> unwritten;  // Arrays that must be empty, and why.
  size_t bytes = 0, parameters = 0;                        // Of all the kernels.
  const Variant* next = nullptr;
};

// As State in torchbridge/_cuda/program.py.
enum State { kNotChosen, kEmpty, kRuns };

// A launch that runs in this call.
struct Planned {
  const Launch* launch;
  int64_t grid[3];
  cuda::Configuration configuration;
  void** parameters;
};

template <class Sizes>
BRIDGE_COLD std::string text_of(const Sizes& sizes) {
  const std::vector<int64_t> all(std::begin(sizes), std::end(sizes));
  return tuple_text(all.data(), static_cast<int>(all.size()));
}

// The functions below throw a Violation that continues a sentence about the kernel.

[[noreturn]] BRIDGE_COLD void refuse_size(const char* what, int axis, const Expression& expression,
                                          int64_t value, int64_t least, int64_t most) {
  const std::string text = std::to_string(value);
  throw Violation("has " + (expression.text == text ? text : expression.text + " = " + text) +
                  " for " + what + (axis == kAny ? "" : std::string("'s ") + "xyz"[axis]) +
                  ", but on this device that must be from " + std::to_string(least) + " to " +
                  std::to_string(most));
}

unsigned within(const char* what, int axis, const Expression& expression, int64_t value,
                int64_t least, int64_t most) {
  if (value < least || value > most) refuse_size(what, axis, expression, value, least, most);
  return static_cast<unsigned>(value);
}

void check_fixed(const char* what, const unsigned (&sizes)[3], const std::vector<int>& fixed) {
  for (size_t axis = 0; axis < 3 && !fixed.empty(); ++axis) {
    if (static_cast<int>(sizes[axis]) == (axis < fixed.size() ? fixed[axis] : 1)) continue;
    throw Violation(std::string("has the ") + what + " " + text_of(sizes) +
                    ", but its source fixes that as " + text_of(fixed));
  }
}

BRIDGE_NOINLINE void plan_cluster(const CallState& call, const Launch& launch, const Kernel& kernel,
                                  cuda::Configuration& wanted) {
  unsigned sizes[3] = {1, 1, 1};
  if (launch.cluster.empty()) {
    std::copy(kernel.fixed_cluster.begin(), kernel.fixed_cluster.end(), sizes);
  }
  for (int axis = 0; axis < static_cast<int>(launch.cluster.size()); ++axis) {
    const Expression& size = launch.cluster[axis];
    wanted.cluster[axis] = sizes[axis] =
        within("the cluster", axis, size, value_of(call, size), 1, kernel.most_in_cluster);
  }
  check_fixed("cluster", sizes, kernel.fixed_cluster);
  if (int64_t{sizes[0]} * sizes[1] * sizes[2] > kernel.most_in_cluster) {
    throw Violation("has the cluster " + text_of(sizes) + ", but it may have at most " +
                    std::to_string(kernel.most_in_cluster) + " blocks");
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (wanted.grid[axis] % sizes[axis] == 0) continue;
    throw Violation("has the grid " + text_of(wanted.grid) +
                    ", which counts blocks, and so must be a multiple of the cluster " +
                    text_of(sizes));
  }
}

BRIDGE_NOINLINE void check_resident(const Kernel& kernel, const cuda::Configuration& wanted,
                                    int threads, int device) {
  int each;
  if (const int status = cuda::resident_blocks(kernel.handle, threads, wanted.shared_bytes, each)) {
    throw Violation("cannot be launched, since the driver gave " + cuda::error_text(status));
  }
  const int64_t most = int64_t{each} * cuda::multiprocessors(device);
  if (int64_t{wanted.grid[0]} * wanted.grid[1] * wanted.grid[2] <= most) return;
  throw Violation("has the grid " + text_of(wanted.grid) + ", but a cooperative launch runs all " +
                  "of its blocks at once, and this device has room for " + std::to_string(most) +
                  "; size the grid by `multiprocessors`");
}

void configure(const CallState& call, const Kernel& kernel, int device, Planned& planned) {
  const Launch& launch = *planned.launch;
  cuda::Configuration& wanted = planned.configuration = {};
  for (int axis = 0; axis < 3; ++axis) {
    const Expression& size = launch.block[axis];
    wanted.grid[axis] =
        within("the grid", axis, launch.grid[axis], planned.grid[axis], 0, kernel.most_grid[axis]);
    wanted.block[axis] =
        within("the block", axis, size, value_of(call, size), 1, kernel.most_block[axis]);
  }
  wanted.shared_bytes =
      within("the bytes of shared memory", kAny, launch.shared,
             value_of(call, launch.shared) + kernel.shared, 0, kernel.most_shared);
  const int64_t threads = int64_t{wanted.block[0]} * wanted.block[1] * wanted.block[2];
  if (threads > kernel.most_threads) {
    throw Violation("has the block " + text_of(wanted.block) +
                    ", but on this device it may have at most " +
                    std::to_string(kernel.most_threads) + " threads");
  }
  check_fixed("block", wanted.block, kernel.fixed_block);
  if (!launch.cluster.empty() || !kernel.fixed_cluster.empty()) {
    plan_cluster(call, launch, kernel, wanted);
  }
  if (launch.cooperative) check_resident(kernel, wanted, static_cast<int>(threads), device);
  wanted.cooperative = launch.cooperative;
  wanted.programmatic = kernel.programmatic;
}

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(const Record& program)
      : Kernels(program.text("name")), program_(program.object()) {
    program.for_each("launches", [&](const Record& one) {
      template_values_ += launches_.emplace_back(one).template_values.size();
      counts_multiprocessors_ |= one.flag("counts_multiprocessors");
    });
  }
  ~CudaKernels() override {
    for (const Variant* one = variants_; one;) delete std::exchange(one, one->next);
  }

  void launch(const CallState& bound, Binding& binding) const override {
    const dl::Device device = compute_device(binding.device());
    if (device.type != dl::kCuda) refuse_device(device);
    const LaunchGuard guard(device);
    CallState call = bound;
    if (counts_multiprocessors_) call.multiprocessors = cuda::multiprocessors(device.id);
    Scratch<Planned, 4> planned(launches_.size());
    const Variant& variant = choose(call, device.id, planned.data());
    for (const auto& [index, message] : variant.unwritten) {
      const Description& array = *call.arrays[index];
      if (array.dtype && array.layout.size()) fail_for(name.c_str(), message);
    }
    Scratch<char, 1024> bytes(variant.bytes);
    Scratch<void*, 32> parameters(variant.parameters);
    std::fill_n(bytes.data(), variant.bytes, 0);
    plan(call, variant, device.id, planned.data(), bytes.data(), parameters.data());

    const Stream stream = binding.commit().stream;
    size_t k = 0;
    int status = 0;
    {
      const WithoutGil others_may_run;  // A launch blocks while the queue is full.
      for (; !status && k < variant.kernels.size(); ++k) {
        status = cuda::launch(variant.kernels[k].handle, planned[k].configuration, stream,
                              planned[k].parameters);
      }
    }
    if (status) fail_launch(variant.kernels[k - 1], planned[k - 1].configuration, status);
  }

 private:
  [[noreturn]] BRIDGE_COLD void refuse_device(dl::Device device) const {
    fail(PyExc_NotImplementedError,
         "%s has no kernel for tensors on %s. Its CUDA source needs them on an NVIDIA GPU, with "
         "its driver and torchbridge's `cuda` extra installed; for another device, register the "
         "name again with that device",
         name.c_str(), device.type == dl::kRocm ? "a ROCm device" : device_name(device).c_str());
  }

  [[noreturn]] BRIDGE_COLD void fail_launch(const Kernel& kernel, const cuda::Configuration& wanted,
                                            int status) const {
    fail(PyExc_RuntimeError, "%s: the launch of %s with grid %s and block %s failed: %s",
         name.c_str(), kernel.name.c_str(), text_of(wanted.grid).c_str(),
         text_of(wanted.block).c_str(), cuda::error_text(status).c_str());
  }

  [[noreturn]] BRIDGE_COLD void refuse(const std::string& kernel, const Violation& fault) const {
    fail_for(name.c_str(), kernel + " " + fault.what());
  }

  // Starts a Planned for each launch that runs.
  const Variant& choose(const CallState& call, int device, Planned* planned) const {
    const Rules& rules = call.rules;
    Scratch<int64_t, 40> key(1 + rules.count() + rules.dimensions.size() + launches_.size() +
                             template_values_);
    int64_t* next = key.data();
    *next++ = device;
    for (int i = 0; i < rules.count(); ++i)
      *next++ = call.arrays[i]->dtype ? call.arrays[i]->dtype->index : kAny;
    for (size_t i = 0; i < rules.dimensions.size(); ++i) {
      const bool has_dtype = rules.dimensions[i].type == Dimension::kDType && call.is_known(i);
      *next++ = has_dtype ? call.values[i].dtype->index : kAny;
    }
    int64_t* state = std::exchange(next, next + launches_.size());
    for (const Launch& launch : launches_) {
      try {
        if ((*state++ = state_of(call, launch, planned->grid)) != kRuns) continue;
        for (const Expression& one : launch.template_values) *next++ = value_of(call, one);
        planned++->launch = &launch;
      } catch (const Violation& fault) {
        refuse(launch.kernel, fault);
      }
    }
    for (const Variant* one = variants_; one; one = one->next) {
      if (std::equal(key.data(), next, one->key.begin(), one->key.end())) return *one;
    }
    return add_variant({key.data(), next});
  }

  static State state_of(const CallState& call, const Launch& launch, int64_t (&grid)[3]) {
    if (!value_of(call, launch.condition)) return kNotChosen;
    for (int axis = 0; axis < 3; ++axis) grid[axis] = value_of(call, launch.grid[axis]);
    return *std::min_element(grid, grid + 3) == 0 ? kEmpty : kRuns;
  }

  // Lets other threads run, which may add the same one.
  BRIDGE_COLD const Variant& add_variant(std::vector<int64_t> key) const {
    const Ref numbers = tuple_of(key.size(), [&](Py_ssize_t i) { return integer(key[i]); });
    const Record record(
        uncompiled([&] { return call(attribute(program_.get(), "prepare").get(), numbers); }));
    cuda::load();
    auto* added = new Variant(std::move(key), record);
    for (added->next = variants_; !variants_.compare_exchange_weak(added->next, added);) {
    }
    return *added;
  }

  void plan(const CallState& call, const Variant& variant, int device, Planned* planned,
            char* bytes, void** parameters) const {
    for (const Kernel& kernel : variant.kernels) {
      try {
        write_arguments(call, planned->launch->operands, kernel.fields, bytes);
        configure(call, kernel, device, *planned);
      } catch (const Violation& fault) {
        refuse(kernel.name, fault);
      }
      planned++->parameters = parameters;
      for (const int offset : kernel.offsets) *parameters++ = bytes + offset;
      bytes += kernel.size;
    }
  }

  Ref program_;
  std::vector<Launch> launches_;
  size_t template_values_ = 0;
  bool counts_multiprocessors_ = false;
  // The list only grows, at its head, so that any thread may read it with no lock.
  mutable std::atomic<const Variant*> variants_{nullptr};
};

}  // namespace

Ref cuda_kernels(PyObject*, PyObject* program) {
  return capsule_of(std::make_unique<CudaKernels>(Record(Ref::share(program))));
}

}  // namespace bridge
