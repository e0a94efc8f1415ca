// StridedView's DLPack C exchange table.
#include "api/module.hpp"
#include "base/gil.hpp"
#include "core/view_object.hpp"
#include "protocols/exports.hpp"
#include "protocols/sources.hpp"
#include "torch/devices.hpp"
#include "torch/from_tensor.hpp"
#include "torch/to_tensor.hpp"

namespace bridge {
namespace {

// The table reports torch's current stream, so the data is made ready there.
const Array& ready_array(void* object) {
  auto* view = static_cast<PyObject*>(object);
  if (!is_view(view)) {
    fail(PyExc_TypeError, "expected a StridedView, got %U", type_name(view).get());
  }
  order_for_torch(exportable_array(view));
  return live_array(view);  // Another thread may have released it during the wait.
}

void report_pending(void* context, dl::ErrorSetter set_error) {
  const Ref exception = take_exception();
  const auto report = [&] {
    set_error(context, as_utf8(type_name(exception.get()).get()),
              as_utf8(own(PyObject_Str(exception.get())).get()));
  };
  if (status_of(report) == 0) return;
  PyErr_Clear();
  set_error(context, "RuntimeError", "allocation failed");
}

// A kernel may call this without the GIL.
int allocate(dl::Tensor* prototype, dl::Versioned** out, void* context, dl::ErrorSetter set_error) {
  const GilScope gil;
  if (!gil) {
    set_error(context, "RuntimeError", "the Python interpreter is exiting");
    return -1;
  }
  const int status = status_of([&] {
    Array array;
    plan_tensor(require_dlpack_dtype(prototype->dtype), prototype->device, prototype->ndim,
                prototype->shape, array);
    allocate_tensor(array, 1, true);
    *out = export_versioned(array);
  });
  if (status) report_pending(context, set_error);
  return status;
}

void export_owned(void* object, dl::Versioned** out) {
  const Locked lock(static_cast<PyObject*>(object));
  *out = export_versioned(ready_array(object));
}

// After a failure `managed` is still the caller's, as with torch's own table.
void import_owned(dl::Versioned* managed, void** out) {
  Ref view = new_view();
  Array& array = array_of(view.get());
  read_managed(*managed, array);
  if (!is_host(array.layout.device)) StreamRequest().choose(array);
  array.source = holder_of(managed);
  array.anchor.hold(array.source);
  *out = view.release();
}

void export_borrowed(void* object, dl::Tensor* out) {
  const Locked lock(static_cast<PyObject*>(object));
  const Array& array = ready_array(object);
  if (array.readonly) {
    fail(PyExc_BufferError,
         "a borrowed DLTensor cannot mark this view read-only; take the owning export, or make "
         "a writable view");
  }
  *out = dlpack_tensor(array);
}

// Consumers call this with the GIL, but nothing in the standard makes them.
int work_stream(int32_t device_type, int32_t device_id, void** out) {
  const dl::Device device = {device_type, device_id};
  *out = nullptr;
  if (is_host(device)) return 0;
  const GilScope gil;
  if (!gil) return -1;
  return status_of([&] {
    check_device(device);
    *out = reinterpret_cast<void*>(current_stream(device));
  });
}

constexpr dl::ExchangeTable kTable = {
    dl::kVersion,          nullptr,    allocate, edge<export_owned>, edge<import_owned>,
    edge<export_borrowed>, work_stream};

}  // namespace

Ref exchange_table_capsule() {
  return own(PyCapsule_New(const_cast<dl::ExchangeTable*>(&kTable), kTable.kName, nullptr));
}

}  // namespace bridge
