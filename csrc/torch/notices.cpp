#include "torch/notices.hpp"

#include <algorithm>
#include <iterator>

#include "base/upcalls.hpp"
#include "torch/devices.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {
namespace {

PyObject* lasting_streams;  // By device and handle. Entries are never removed.

}  // namespace

void check_markable(const Array& array) {
  const Ref tensor = Ref::share(array.tensor());
  if (!tensor || identity_of(tensor.get()) == array.tensor_identity) return;
  const void* then = array.tensor_identity;
  const uintptr_t data = array.layout.data;
  const int ndim = array.layout.axes.ndim();
  Array now;
  describe_tensor(tensor.get(), {true, false, false}, now);
  if (now.tensor_identity == then) return;
  // A tensor of many axes moves its sizes when they change, so there its memory decides.
  constexpr int kFewAxes = 5;
  if (std::max(ndim, now.layout.axes.ndim()) > kFewAxes && now.layout.data == data) return;
  reject(
      "the tensor was swapped or rebuilt after it was viewed, so autograd cannot be told of a "
      "write; make a new view of the tensor that now has this memory");
}

void mark_modified(PyObject* tensors) { own(pytorch.increment_version(tensors)); }

const LastingStream* stream_for_allocator(dl::Device device, Stream producer) {
  const Ref key = address(producer ^ static_cast<uintptr_t>(device.id) << 56);
  if (const Ref known = dict_item(lasting_streams, key.get())) {
    return reinterpret_cast<const LastingStream*>(as_address(known.get()));
  }
  // Torch gives objects only for its current stream and its default one.
  const bool is_default = producer == normalized(device, 0);
  if (!is_default && producer != current_stream(device)) {
    return stream_for_allocator(device, normalized(device, 0));
  }
  Ref object = upcalls.lasting_stream(torch_device(device), boolean(is_default));
  const LastingStream* stream = nullptr;
  if (!object.is_none()) {
    const Stream handle = as_address(attribute(object.get(), "cuda_stream").get());
    stream = new LastingStream{object.release(), normalized(device, handle)};
  }
  check(PyDict_SetItem(lasting_streams, key.get(),
                       address(reinterpret_cast<uintptr_t>(stream)).get()));
  return stream;
}

void record_stream(const Array& array, PyObject* stream) {
  const Ref tensor = array.origin;
  const Ref memory = storage_or_alias(array);
  if (!memory) return;
  // The tensor itself will do if it still has that memory, and nothing answers in its place.
  if (is_stock_tensor(tensor.get()) && !function_mode_is_on() &&
      pytorch.untyped_storage.or_null(tensor.get()).get() == memory.get()) {
    call(pytorch.record_stream, tensor, stream);
  } else if (array.anchor.token() && !function_mode_is_on()) {
    call(pytorch.record_stream, memory, stream);
  } else {
    upcalls.record_stream(memory, stream);
  }
}

void ask_and_warn_if_traced() {
  // make_fx always has a function mode on, and TorchScript's tracer makes numel() a tensor.
  if (!function_mode_is_on() && PyLong_Check(own(pytorch.numel(pytorch.plain_tensor)).get()))
    return;
  if (!truth(upcalls.is_tracing())) return;
  check(PyErr_WarnEx(PyExc_UserWarning,
                     "torch is tracing, and the graph will leave out whatever is done through this "
                     "tensor's pointer; make the kernel an operator, with Signature.op or "
                     "torch.library.custom_op",
                     1));
}

void init_notices() {
  lasting_streams = own(PyDict_New()).release();
  PyObject* codes = upcalls.TRACERS.object;
  for (; tracer_count < PyTuple_Size(codes) && tracer_count < int{std::size(tracers)};
       ++tracer_count) {
    tracers[tracer_count] = PyTuple_GetItem(codes, tracer_count);
  }
}

}  // namespace bridge
