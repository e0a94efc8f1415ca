// The launches of an operator from CUDA source. torchbridge/_cuda makes the records, and compiles
// each variant when it is first needed. After that, no Python runs between the checks and the
// driver.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "api/kernels.hpp"
#include "base/gil.hpp"
#include "base/uncompiled.hpp"
#include "cuda/launch.hpp"
#include "torchbridge/halves.hpp"

namespace bridge {
namespace {

// What a launch passes for one parameter.
struct Operand {
  explicit Operand(const Record& record)
      : kind(enum_named<Kind>(record.text("kind"), {"array", "real", "number", "null"})),
        index(static_cast<int>(record.number("index"))),
        text(record.text("text")),
        expression(read_expression(Record(record["expression"]))) {}

  enum Kind : uint8_t { kArray, kReal, kNumber, kNull } kind;
  int index;  // Into the specs for an array, and into the dimensions for a real.
  std::string text;
  Expression expression;
};

// The type of one parameter. Python has made sure that the operand's kind fits it.
struct Type {
  explicit Type(const Record& record)
      : kind(enum_named<Kind>(record.text("kind"), {"pointer", "bool", "signed", "unsigned",
                                                    "float16", "bfloat16", "float32", "float64"})),
        bits(8 * static_cast<int>(record.number("size"))),
        name(record.text("name")) {}

  enum Kind : uint8_t {
    kPointer,
    kBool,
    kSigned,
    kUnsigned,
    kFloat16,
    kBFloat16,
    kFloat32,
    kFloat64
  } kind;
  int bits;
  std::string name;
};

// The driver copies a parameter from the start of its slot.
using Slot = uint64_t;

template <class T>
Slot slot_of(T value) {
  Slot slot = 0;
  std::memcpy(&slot, &value, sizeof value);
  return slot;
}

// These two give nothing where the value does not fit.
std::optional<Slot> convert_real(double value, const Type& type) {
  if (type.kind == Type::kFloat64) return slot_of(value);
  const auto checked = [&](auto narrow) {
    return std::isinf(float{narrow}) && !std::isinf(value) ? std::nullopt
                                                           : std::optional(slot_of(narrow));
  };
  // From here on, a double would round to a float's infinity.
  constexpr double kTooLarge = 0x1.ffffffp127;
  if (std::isfinite(value) && std::abs(value) >= kTooLarge) return std::nullopt;
  const auto single = static_cast<float>(value);
  return type.kind == Type::kFloat32   ? slot_of(single)
         : type.kind == Type::kFloat16 ? checked(torchbridge::Float16(single))
                                       : checked(torchbridge::BFloat16(single));
}

std::optional<Slot> convert_integer(int64_t value, const Type& type) {
  if (type.kind >= Type::kFloat16) return convert_real(static_cast<double>(value), type);
  const int value_bits = type.kind == Type::kBool ? 1 : type.bits - (type.kind == Type::kSigned);
  const int64_t above = value >> std::min(value_bits, 63);
  if (above != 0 && !(above == -1 && type.kind == Type::kSigned)) return std::nullopt;
  return static_cast<Slot>(value);  // Every machine that CUDA runs on is little-endian.
}

// One instantiation of a kernel, on one device, for arguments of certain dtypes.
struct Variant {
  Variant(std::vector<int64_t> own_key, const Record& record)
      : key(std::move(own_key)), name(record.text("name")) {
    const Record loaded(record["loaded"]);
    handle = as_address(loaded["handle"].get());
    most_grid = loaded.indices("most_grid");
    most_block = loaded.indices("most_block");
    most_threads = loaded.number("most_threads");
    most_shared = loaded.number("most_shared");
    record.for_each("types", [&](const Record& one) { types.emplace_back(one); });
  }

  std::vector<int64_t> key;
  std::string name;
  uintptr_t handle;
  std::vector<int> most_grid, most_block;
  int64_t most_threads, most_shared;
  std::vector<Type> types;
  const Variant* next = nullptr;
};

struct Launch : Immovable {
  explicit Launch(const Record& record)
      : kernel(record.text("kernel")), shared(read_expression(Record(record["shared"]))) {
    const auto read = [&](const char* field, std::vector<Expression>& all) {
      record.for_each(field, [&](const Record& one) { all.push_back(read_expression(one)); });
    };
    read("grid", grid), read("block", block), read("template_values", template_values);
    record.for_each("arguments", [&](const Record& one) { arguments.emplace_back(one); });
  }
  ~Launch() {
    for (const Variant* one = variants; one;) delete std::exchange(one, one->next);
  }

  std::string kernel;
  std::vector<Expression> grid, block, template_values;
  Expression shared;
  std::vector<Operand> arguments;
  // The list only grows, at its head, so that any thread may read it with no lock.
  mutable std::atomic<const Variant*> variants{nullptr};
};

// One launch of one call. It has no variant where its grid is empty.
struct Planned {
  const Variant* variant = nullptr;
  cuda::Configuration configuration;
  void** parameters;
};

std::string text_of(const unsigned (&sizes)[3]) {
  return "(" + std::to_string(sizes[0]) + ", " + std::to_string(sizes[1]) + ", " +
         std::to_string(sizes[2]) + ")";
}

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(const Record& program)
      : Kernels(program.text("name")), program_(program.object()) {
    program.for_each("launches", [&](const Record& one) {
      slot_count_ += launches_.emplace_back(std::make_unique<Launch>(one))->arguments.size();
    });
  }

  void launch(const CallState& call, Binding& binding) const override {
    const dl::Device device = compute_device(binding.device());
    if (device.type != dl::kCuda) refuse_device(device);
    const LaunchGuard guard(device);
    Scratch<Planned, 4> planned(launches_.size());
    Scratch<Slot, 24> slots(slot_count_);
    Scratch<void*, 24> parameters(slot_count_);
    for (size_t k = 0, first = 0; k < launches_.size(); first += launches_[k++]->arguments.size()) {
      planned[k] = plan(k, call, device.id, slots.data() + first, parameters.data() + first);
    }
    const Stream stream = binding.commit().stream;
    const Planned* failed = nullptr;
    int status = 0;
    {
      const WithoutGil others_may_run;  // A launch blocks while the queue is full.
      for (size_t k = 0; !status && k < launches_.size(); ++k) {
        if (!planned[k].variant) continue;
        failed = &planned[k];
        status = cuda::launch(failed->variant->handle, failed->configuration, stream,
                              failed->parameters);
      }
    }
    if (status) fail_launch(*failed, status);
  }

 private:
  [[noreturn]] BRIDGE_COLD void refuse_device(dl::Device device) const {
    fail(PyExc_NotImplementedError,
         "%s has no kernel for tensors on %s. Its CUDA source needs them on an NVIDIA GPU, with "
         "its driver and torchbridge's `cuda` extra installed; for another device, register the "
         "name again with that device",
         name.c_str(), device.type == dl::kRocm ? "a ROCm device" : device_name(device).c_str());
  }

  [[noreturn]] BRIDGE_COLD void fail_launch(const Planned& one, int status) const {
    fail(PyExc_RuntimeError, "%s: the launch of %s with grid %s and block %s failed: %s",
         name.c_str(), one.variant->name.c_str(), text_of(one.configuration.grid).c_str(),
         text_of(one.configuration.block).c_str(), cuda::error_text(status).c_str());
  }

  [[noreturn]] BRIDGE_COLD void refuse(const std::string& kernel, const std::string& fault) const {
    fail_for(name.c_str(), kernel + " " + fault);
  }

  int64_t value_of(const Launch& launch, const CallState& call,
                   const Expression& expression) const {
    if (expression.root.kind == Node::kNumber) return expression.root.value;
    std::optional<int64_t> value;
    try {
      value = call.evaluate(expression);
    } catch (const Violation& violation) {
      refuse(launch.kernel, std::string("cannot be launched, since ") + violation.what());
    }
    if (value) return *value;
    refuse(launch.kernel, "needs " + expression.text + ", but " + call.explain(expression) +
                              "; choose by 'is None' in the launch");
  }

  [[noreturn]] BRIDGE_COLD void refuse_size(const Launch& launch, const char* what,
                                            const Expression& expression, int64_t value,
                                            int64_t least, int64_t most) const {
    const std::string text = std::to_string(value);
    refuse(launch.kernel, "has " +
                              (expression.text == text ? text : expression.text + " = " + text) +
                              " for " + what + ", but on this device that must be from " +
                              std::to_string(least) + " to " + std::to_string(most));
  }

  unsigned within(const Launch& launch, const char* what, const Expression& expression,
                  int64_t value, int64_t least, int64_t most) const {
    if (value < least || value > most) refuse_size(launch, what, expression, value, least, most);
    return static_cast<unsigned>(value);
  }

  const Variant& variant_for(size_t index, const CallState& call, int device) const {
    const Launch& launch = *launches_[index];
    const Rules& rules = call.rules;
    const size_t size = 1 + rules.count() + rules.dimensions.size() + launch.template_values.size();
    Scratch<int64_t, 32> key(size);
    int64_t* next = key.data();
    *next++ = device;
    for (int i = 0; i < rules.count(); ++i)
      *next++ = call.arrays[i]->dtype ? call.arrays[i]->dtype->index : kAny;
    for (size_t i = 0; i < rules.dimensions.size(); ++i) {
      const bool has_dtype = rules.dimensions[i].type == Dimension::kDType && call.is_known(i);
      *next++ = has_dtype ? call.values[i].dtype->index : kAny;
    }
    for (const Expression& one : launch.template_values) *next++ = value_of(launch, call, one);
    for (const Variant* one = launch.variants; one; one = one->next) {
      if (std::equal(key.data(), next, one->key.begin(), one->key.end())) return *one;
    }
    return add_variant(index, {key.data(), next});
  }

  // Lets other threads run, which may add the same one.
  BRIDGE_COLD const Variant& add_variant(size_t index, std::vector<int64_t> key) const {
    const Ref numbers = tuple_of(key.size(), [&](Py_ssize_t i) { return integer(key[i]); });
    const Record record(uncompiled(
        [&] { return call(attribute(program_.get(), "prepare").get(), integer(index), numbers); }));
    cuda::load();
    auto* added = new Variant(std::move(key), record);
    std::atomic<const Variant*>& head = launches_[index]->variants;
    for (added->next = head; !head.compare_exchange_weak(added->next, added);) {
    }
    return *added;
  }

  // An absent array is a null pointer, and an absent name is zero.
  Slot slot_for(const Launch& launch, const Variant& variant, size_t place,
                const CallState& call) const {
    const Operand& operand = launch.arguments[place];
    const Type& type = variant.types[place];
    if (operand.kind == Operand::kNull) return 0;
    if (operand.kind == Operand::kArray) {
      const Description& array = *call.arrays[operand.index];
      return array.dtype ? array.layout.data : 0;
    }
    std::optional<Slot> slot;
    std::string value;
    if (operand.kind == Operand::kReal) {
      const double real = call.is_known(operand.index) ? call.values[operand.index].real : 0;
      if ((slot = convert_real(real, type))) return *slot;
      value = as_utf8(own(PyObject_Repr(own(PyFloat_FromDouble(real)).get())).get());
    } else {
      const Node& root = operand.expression.root;
      const int64_t number = root.kind != Node::kName ? value_of(launch, call, operand.expression)
                             : call.is_known(root.value) ? call.values[root.value].number
                                                         : 0;
      if ((slot = convert_integer(number, type))) return *slot;
      value = std::to_string(number);
    }
    refuse(variant.name, "takes " + type.name + " for parameter " + std::to_string(place + 1) +
                             ", which cannot hold " + operand.text + " = " + value +
                             "; give that parameter a wider type");
  }

  Planned plan(size_t index, const CallState& call, int device, Slot* slots,
               void** parameters) const {
    constexpr const char* kGrid[] = {"the grid's x", "the grid's y", "the grid's z"};
    constexpr const char* kBlock[] = {"the block's x", "the block's y", "the block's z"};
    const Launch& launch = *launches_[index];
    int64_t grid[3];
    for (int axis = 0; axis < 3; ++axis) grid[axis] = value_of(launch, call, launch.grid[axis]);
    if (*std::min_element(grid, grid + 3) == 0) return {};
    const Variant& variant = variant_for(index, call, device);
    Planned planned{&variant, {}, parameters};
    for (size_t place = 0; place < launch.arguments.size(); ++place) {
      parameters[place] = &(slots[place] = slot_for(launch, variant, place, call));
    }
    auto& [grid_out, block, shared] = planned.configuration;
    for (int axis = 0; axis < 3; ++axis) {
      const Expression& size = launch.block[axis];
      grid_out[axis] =
          within(launch, kGrid[axis], launch.grid[axis], grid[axis], 0, variant.most_grid[axis]);
      block[axis] = within(launch, kBlock[axis], size, value_of(launch, call, size), 1,
                           variant.most_block[axis]);
    }
    shared = within(launch, "the bytes of shared memory", launch.shared,
                    value_of(launch, call, launch.shared), 0, variant.most_shared);
    if (int64_t{block[0]} * block[1] * block[2] > variant.most_threads) {
      refuse(variant.name, "has the block " + text_of(block) +
                               ", but on this device it may have at most " +
                               std::to_string(variant.most_threads) + " threads");
    }
    return planned;
  }

  Ref program_;
  std::vector<std::unique_ptr<Launch>> launches_;
  size_t slot_count_ = 0;
};

}  // namespace

Ref cuda_kernels(PyObject*, PyObject* program) {
  return capsule_of(std::make_unique<CudaKernels>(Record(Ref::share(program))));
}

}  // namespace bridge
