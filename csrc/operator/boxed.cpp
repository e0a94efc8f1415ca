// The kernel that torch's dispatcher calls, and our own call of that dispatcher.
#include <algorithm>
#include <array>

#include "base/gil.hpp"
#include "operator/operator.hpp"
#include "torch/routes.hpp"

namespace bridge {
namespace {

// Torch gives a kernel no context, so each operator needs a function of its own. Further operators
// get a kernel that is registered from Python.
constexpr size_t kMostBoxed = 1024;
std::array<std::atomic<const Operator*>, kMostBoxed> installed;

// Where a kernel leaves its exception for dispatch(), since the shim in between would lose it.
thread_local Ref* failure_for_caller = nullptr;

void run_on_stack(const Operator& op, StableIValue* stack) {
  Scratch<Ref> values(op.count());
  {
    const OwnedSlots arguments(op.inputs, stack);
    for (int i = 0; i < op.count(); ++i) values[i] = unbox(op.inputs[i], stack[i], true);
  }
  bool began;
  const Ref result = op.run(values.data(), true, began);
  const size_t count = op.outputs.size();
  std::fill_n(stack, count, 0);
  OwnedSlots results(op.outputs, stack);
  for (size_t k = 0; k < count; ++k) {
    box(op.outputs[k], count > 1 ? PyTuple_GetItem(result.get(), k) : result.get(), stack[k]);
  }
  results.release();
}

BRIDGE_NOINLINE void run_boxed(size_t number, StableIValue* stack) {
  const WithGil gil;
  const Operator* op = installed[number];
  if (!op) throw std::runtime_error("this operator's registration has failed");
  const Ref keeps_operator = Ref::share(op->self);
  Ref* for_caller = std::exchange(failure_for_caller, nullptr);
  if (!status_of([&] { run_on_stack(*op, stack); })) return;
  const Ref exception = take_exception();
  if (for_caller) *for_caller = exception;
  std::string message = "an operator's function has failed";
  if (status_of([&] { message = as_utf8(upcalls.carry(exception, boolean(!for_caller)).get()); })) {
    PyErr_Clear();
  }
  throw std::runtime_error(message);
}

template <size_t Number>
void kernel(StableIValue* stack, uint64_t, uint64_t) {
  run_boxed(Number, stack);
}

template <size_t... Numbers>
constexpr auto kernels_for(std::index_sequence<Numbers...>) {
  return std::array<void (*)(StableIValue*, uint64_t, uint64_t), kMostBoxed>{kernel<Numbers>...};
}
constexpr auto kKernels = kernels_for(std::make_index_sequence<kMostBoxed>());

}  // namespace

bool Operator::install() {
  const auto is_other = [](SlotType type) { return type.kind == SlotType::kOther; };
  if (std::any_of(inputs.begin(), inputs.end(), is_other)) return false;
  for (size_t number = 0; number < kMostBoxed; ++number) {
    if (const Operator* free = nullptr; !installed[number].compare_exchange_strong(free, this))
      continue;
    const std::string space = name.substr(0, name.find(':'));
    if (aoti_torch_library_init_impl(space.c_str(), "CompositeExplicitAutograd", "torchbridge", 0,
                                     &library_) ||
        torch_library_impl(library_, name.c_str(), kKernels[number], TORCH_ABI_VERSION)) {
      fail(PyExc_RuntimeError, "torch refused the kernel of %s", name.c_str());
    }
    return true;
  }
  return false;
}

void Operator::withdraw() {
  if (library_) aoti_torch_delete_library_object(std::exchange(library_, nullptr));
  for (auto& entry : installed) {
    if (entry == this) entry = nullptr;
  }
}

Ref Operator::dispatch(const Ref* values) const {
  const size_t room = std::max(inputs.size(), outputs.size());
  Scratch<StableIValue> stack(room);
  std::fill_n(stack.data(), room, 0);
  OwnedSlots arguments(inputs, stack.data());
  for (int i = 0; i < count(); ++i) box(inputs[i], values[i].get(), stack[i]);
  arguments.release();
  Ref failure;
  failure_for_caller = &failure;
  const bool failed = torch_call_dispatcher(name.c_str(), "", stack.data(), TORCH_ABI_VERSION);
  failure_for_caller = nullptr;
  if (failed) {
    if (failure) raise(std::move(failure));
    if (PyErr_Occurred()) throw PythonError{};
    return Ref();
  }
  const OwnedSlots results(outputs, stack.data());
  const auto result = [&](size_t k) { return unbox(outputs[k], stack[k], false); };
  return outputs.size() > 1 ? tuple_of(outputs.size(), result)
         : outputs.empty()  ? none()
                            : result(0);
}

}  // namespace bridge
