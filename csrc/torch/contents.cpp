#include "torch/contents.hpp"

#include "torch/routes.hpp"

namespace bridge {
namespace {

// A shim saves a microsecond, but keeps the GIL. Where one fails, the method gives the reason.
bool is_worth_a_shim(const Layout& layout) {
  return has_cheap_handles() && (!is_host(layout.device) || layout.size() < 1 << 14);
}

bool succeeded(AOTITorchError status) {
  if (status && PyErr_Occurred()) throw PythonError{};
  return !status;
}

struct WithoutGrad {
  const bool before = aoti_torch_grad_mode_is_enabled();
  WithoutGrad() { aoti_torch_grad_mode_set_enabled(false); }
  ~WithoutGrad() { aoti_torch_grad_mode_set_enabled(before); }
};

}  // namespace

bool is_ordinary(const Array& array) {
  return is_stock_tensor(array.source.get()) &&
         (!array.dtype->format.empty() || array.dtype->name == "bfloat16");
}

void copy_tensor_into(const Array& target, const Array& source) {
  const WithoutGrad unrecorded;
  PyObject *to = target.source.get(), *from = source.source.get();
  if (!is_worth_a_shim(target.layout) ||
      !succeeded(aoti_torch_copy_(handle_of(to).get(), handle_of(from).get(), false))) {
    call(pytorch.copy_.get(), to, from);
  }
}

void fill_tensor(const Array& target, const Ref& number) {
  PyObject* tensor = target.source.get();
  if (!PyLong_Check(number.get()) || truth(number)) {
    call(pytorch.fill_.get(), tensor, number);
  } else if (!is_worth_a_shim(target.layout) ||
             !succeeded(aoti_torch_zero_(handle_of(tensor).get()))) {
    own(pytorch.zero_(tensor));
  }
}

}  // namespace bridge
