#include "torch/contents.hpp"

#include <cstring>

#include "base/gil.hpp"
#include "torch/notices.hpp"
#include "torch/routes.hpp"

namespace bridge {
namespace {

// Work on the host that is too short for letting go of the GIL to pay.
bool is_small(const Layout& layout) {
  return is_host(layout.device) && layout.measure().high < 1 << 16;
}

// A shim saves a microsecond. Where one fails, the method gives the reason.
bool is_worth_a_shim(const Layout& layout) {
  return has_cheap_handles() && (!is_host(layout.device) || is_small(layout));
}

// A launch on a device can block, so it lets go of the GIL.
template <class Shim>
bool succeeds(const Layout& layout, Shim shim) {
  const AOTITorchError status = is_host(layout.device) ? shim() : (WithoutGil(), shim());
  if (status && PyErr_Occurred()) throw PythonError{};
  return !status;
}

}  // namespace

bool is_ordinary(const Array& array) {
  return is_stock_tensor(array.source.get()) &&
         (!array.dtype->format.empty() || array.dtype->name == "bfloat16");
}

void copy_tensor_into(const Array& target, const Array& source, bool for_autograd) {
  const GradMode mode(for_autograd);
  PyObject *to = target.source.get(), *from = source.source.get();
  if (is_worth_a_shim(target.layout)) {
    const Handle into = handle_of(to), out_of = handle_of(from);
    if (succeeds(target.layout, [&] { return aoti_torch_copy_(into.get(), out_of.get(), false); }))
      return;
  }
  call(pytorch.copy_.get(), to, from);
}

void fill_tensor(const Array& target, const Ref& number) {
  PyObject* tensor = target.source.get();
  const Layout& layout = target.layout;
  if (!PyLong_Check(number.get()) || truth(number)) {
    call(pytorch.fill_.get(), tensor, number);
  } else if (is_small(layout)) {
    std::memset(host_address(layout.data), 0, layout.measure().high);
  } else {
    const Handle handle = is_worth_a_shim(layout) ? handle_of(tensor) : nullptr;
    if (handle && succeeds(layout, [&] { return aoti_torch_zero_(handle.get()); })) return;
    own(pytorch.zero_(tensor));
  }
}

}  // namespace bridge
