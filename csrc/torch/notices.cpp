#include "torch/notices.hpp"

#include "base/upcalls.hpp"
#include "torch/devices.hpp"
#include "torch/from_tensor.hpp"

namespace bridge {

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
  const bool direct = pytorch.record_stream && !function_mode_is_on();
  // The tensor itself will do if it still has that memory, and nothing answers in its place.
  if (direct && array.anchor.token()) {
    call(pytorch.record_stream.get(), memory, stream);
  } else if (direct && is_stock_tensor(tensor.get()) &&
             pytorch.untyped_storage.or_null(tensor.get()).get() == memory.get()) {
    call(pytorch.record_stream.get(), tensor, stream);
  } else {
    upcalls.record_stream(memory, stream);
  }
}

}  // namespace bridge
