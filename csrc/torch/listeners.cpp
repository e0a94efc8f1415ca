#include "torch/listeners.hpp"

#include <array>

#include "base/upcalls.hpp"
#include "torch/shims.hpp"

namespace bridge {
namespace {

template <bool Answer>
void answer(StableIValue* stack, uint64_t, uint64_t) {
  stack[0] = Answer;
}

// An operator that says whether one of these keys is on. It is kept for good.
class Question {
 public:
  Question(const char* name, std::initializer_list<const char*> keys) : name_(name) {
    const char* bare = name + sizeof "torchbridge:";
    TorchLibraryHandle library;
    const auto implement = [&](const char* key, auto* kernel) {
      return aoti_torch_library_init_impl("torchbridge", key, "torchbridge", 0, &library) ||
             torch_library_impl(library, bare, kernel, TORCH_ABI_VERSION);
    };
    is_sound_ = !aoti_torch_library_init_fragment("torchbridge", "torchbridge", 0, &library) &&
                !aoti_torch_library_def(library, (bare + std::string("() -> bool")).c_str()) &&
                !implement("CompositeExplicitAutograd", answer<false>);
    for (const char* key : keys) is_sound_ = is_sound_ && !implement(key, answer<true>);
  }

  // True where torch cannot say.
  bool ask() const {
    StableIValue slot = 0;
    return !is_sound_ || torch_call_dispatcher(name_, "", &slot, TORCH_ABI_VERSION) || slot;
  }

 private:
  const char* name_;
  bool is_sound_;
};

constexpr const char* kTransformKey = "FuncTorchDynamicLayerFrontMode";

// The __exit__ functions of some classes, kept for good.
class Blocks {
 public:
  explicit constexpr Blocks(const char* use) : use_(use) {}

  bool may_be_open() {
    if (!kHasGil) return true;  // A count then says nothing.
    if (count_ < 0) find();
    bool is_open = count_ == 0;
    // Only its class and this table hold one that is not in use.
    for (int i = 0; i < count_; ++i) is_open |= Py_REFCNT(exits_[i]) > 2;
    return is_open;
  }

 private:
  BRIDGE_COLD void find() {
    const Record found(upcalls.exits_for(string(use_)));
    if (count_ >= 0) return;  // Another thread was first.
    count_ = 0;
    found.for_each([&](const Record& one) { exits_.at(count_++) = Ref(one.object()).release(); });
  }

  const char* use_;
  std::array<PyObject*, 4> exits_{};
  int count_ = -1;
};

Blocks profilers("noticing a profiler"), dual_levels("noticing forward mode"),
    autocasts("noticing autocast");

}  // namespace

bool python_listens() {
  // The name is short enough for torch to look it up with no allocation.
  static const Question question("torchbridge::_q",
                                 {"PythonDispatcher", "PreDispatch", "PythonTLSSnapshot", "Python",
                                  kTransformKey, "Tracer", "Functionalize"});
  return profilers.may_be_open() || question.ask();
}

bool is_transformed() {
  static const Question question("torchbridge::_transformed", {kTransformKey});
  return question.ask();
}

bool may_be_in_dual_level() { return dual_levels.may_be_open(); }
bool may_be_in_autocast() { return autocasts.may_be_open(); }

}  // namespace bridge
