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

// The name is short enough for torch to look it up with no allocation.
constexpr const char* kQuestion = "torchbridge::_q";

// An operator that says whether any of these keys is on. Its libraries are kept for good.
bool define_question() {
  TorchLibraryHandle library;
  const auto implement = [&](const char* key, auto* kernel) {
    return !aoti_torch_library_init_impl("torchbridge", key, "torchbridge", 0, &library) &&
           !torch_library_impl(library, kQuestion, kernel, TORCH_ABI_VERSION);
  };
  bool is_sound = !aoti_torch_library_init_fragment("torchbridge", "torchbridge", 0, &library) &&
                  !aoti_torch_library_def(library, "_q() -> bool") &&
                  implement("CompositeExplicitAutograd", answer<false>);
  for (const char* key : {"PythonDispatcher", "PreDispatch", "PythonTLSSnapshot", "Python",
                          "FuncTorchDynamicLayerFrontMode", "Tracer", "Functionalize"}) {
    is_sound = is_sound && implement(key, answer<true>);
  }
  return is_sound;
}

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
  static const bool can_ask = define_question();
  StableIValue slot = 0;
  return !can_ask || profilers.may_be_open() ||
         torch_call_dispatcher(kQuestion, "", &slot, TORCH_ABI_VERSION) || slot;
}

bool may_be_in_dual_level() { return dual_levels.may_be_open(); }
bool may_be_in_autocast() { return autocasts.may_be_open(); }

}  // namespace bridge
