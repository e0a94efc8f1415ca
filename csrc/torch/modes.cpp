#include "torch/modes.hpp"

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
  bool registered = !aoti_torch_library_init_fragment("torchbridge", "torchbridge", 0, &library) &&
                    !aoti_torch_library_def(library, "_q() -> bool") &&
                    implement("CompositeExplicitAutograd", answer<false>);
  for (const char* key : {"PythonDispatcher", "PreDispatch", "PythonTLSSnapshot", "Python",
                          "FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode",
                          "Tracer", "Functionalize"}) {
    registered = registered && implement(key, answer<true>);
  }
  return registered;
}

// A global variable of one of torch's modules.
class Global {
 public:
  explicit Global(const char* name) : name_(name) {}

  void find_in(const char* module) {
    const Ref found = upcalls.find(string(module));
    if (PyModule_Check(found.get())) globals_ = Py_NewRef(PyModule_GetDict(found.get()));
  }
  // Null where torch has none.
  Ref get() const { return globals_ ? dict_item(globals_, name_) : Ref(); }

 private:
  Name name_;
  PyObject* globals_ = nullptr;  // Kept for good.
};

Global is_profiler_enabled("_is_profiler_enabled"), current_level("_current_level"),
    impls("_impls");

}  // namespace

bool mode_or_tracer_active() {
  static const bool can_ask = define_question();
  StableIValue slot = 0;
  return !can_ask || torch_call_dispatcher(kQuestion, "", &slot, TORCH_ABI_VERSION) || slot;
}

bool profiler_active() { return is_profiler_enabled.get().get() != Py_False; }

bool forward_mode_active() {
  const Ref level = current_level.get();
  return !level || as_int64(level.get()) >= 0;
}

std::optional<bool> any_is_registered(PyObject* keys) {
  const Ref all = impls.get();
  if (!all) return std::nullopt;
  bool found = false;
  for (Py_ssize_t i = 0; !found && i < Py_SIZE(keys); ++i) {
    found = check(PySet_Contains(all.get(), PyTuple_GetItem(keys, i)));
  }
  return found;
}

void init_modes() {
  is_profiler_enabled.find_in("autograd.profiler");
  current_level.find_in("autograd.forward_ad");
  impls.find_in("library");
}

}  // namespace bridge
